"""A cohort spread over devices or processes gives the answer of one device."""

import json
import os
import socket
import subprocess
import sys

import pytest

from zinflate.runtime import cache_folder

FITS = """
import json, sys, pandas as pd, zinflate as zi
if sys.argv[2:]:
    zi.join_cluster(sys.argv[2], 2, int(sys.argv[3]))
zi.use_compile_cache()
# Each leapfrog is several exchanges between the processes, which are slow where they share cores.
from zinflate_kernels.bagel import noise
noise.MAX_LEAPFROGS = 2

def cohort(name, subject, copies):
    rows = zi.read(name)
    return pd.concat([rows.assign(**{subject: rows[subject] + 100 * copy}, copy=copy) for copy in range(copies)])

weekly = cohort("example:weekly", "id", 4).eval("age = age + copy / 9")
plain, mixed = (zi.fit(f"use_days ~ age{u}", weekly, family="poisson", device="all") for u in ("", "+ (1 | id)"))
# These subjects fill a block and a half.
states = zi.hmm(
    "count ~ 1", cohort("example:states", "subject", 14), subject="subject", time="week", family="poisson",
    transition="~ male", subject_effects=False, method="ml", device="all",
)
graph = zi.bagel(
    "example:symptoms", subject="id", time="years", items=["mood", "appetite"], drugs=["efv"], covariates="~ smoker",
    time_effect="none", chains=1, warmup=0, draws=25, checkpoint=sys.argv[1], device="all",
)
print(json.dumps([
    [plain.device, plain.loglik, *plain.coefficients.robust_se],
    [mixed.device, mixed.loglik, *mixed.coefficients.robust_se, *mixed.subject_loglik[::50]],
    [states.overview.device, *states.parameters.estimate],
    [graph.device, *graph.parameters.estimate, *graph.clusters],
]))
"""


def start(folder, *arguments, devices=1):
    environment = os.environ | {
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
        "JAX_DEFAULT_DEVICE": "cpu",
    }
    # Nearly all the time goes to compiling, and programs for several devices are never kept.
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    command = [sys.executable, "-c", FITS, folder / "checkpoint", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        return json.loads(process.communicate(timeout=400)[0].splitlines()[-1])
    finally:
        process.kill()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return finish(start(tmp_path_factory.mktemp("alone")))


def assert_same(found, alone, device):
    for ours, want in zip(found, alone, strict=True):
        assert ours[0] == device
        assert ours[1:] == pytest.approx(want[1:], rel=1e-8)


def test_on_four_devices(alone, tmp_path):
    assert_same(finish(start(tmp_path, devices=4)), alone, "4 x cpu")
    # Loaded from disk, a program for several devices can hang.
    assert not list(cache_folder().rglob("*on_device*"))


def test_on_two_processes(alone, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [start(tmp_path, address, str(index)) for index in range(2)]
    try:
        for process in processes:
            assert_same(finish(process), alone, "2 x cpu")
    finally:
        for process in processes:
            process.kill()
