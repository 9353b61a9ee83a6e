"""A cohort spread over devices or processes gives the answer of one device."""

import json
import os
import socket
import subprocess
import sys

import pytest

FITS = """
import json, sys, pandas as pd, zinflate as zi
if sys.argv[1:]:
    zi.join_cluster(sys.argv[1], 2, int(sys.argv[2]))
zi.use_compile_cache()
weekly = zi.read("example:weekly")
cohort = pd.concat([weekly.assign(id=weekly.id + 100 * copy, age=weekly.age + copy / 9) for copy in range(4)])
plain, mixed = (zi.fit(f"use_days ~ age{u}", cohort, family="poisson", device="all") for u in ("", "+ (1 | id)"))
found = [[fit.device, fit.loglik, *fit.coefficients.robust_se] for fit in (plain, mixed)]
print(json.dumps([found[0], found[1] + list(mixed.subject_loglik[::50])]))
"""


def start(*arguments, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(
        [sys.executable, "-c", FITS, *arguments], env=environment, stdout=subprocess.PIPE, text=True
    )


def finish(process):
    try:
        return json.loads(process.communicate(timeout=240)[0].splitlines()[-1])
    finally:
        process.kill()


@pytest.fixture(scope="module")
def alone():
    return finish(start())


def assert_same(found, alone, device):
    for ours, want in zip(found, alone, strict=True):
        assert ours[0] == device
        assert ours[1:] == pytest.approx(want[1:], rel=1e-8)


def test_on_four_devices(alone):
    assert_same(finish(start(devices=4)), alone, "4 x cpu")


def test_on_two_processes(alone):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [start(address, str(index)) for index in range(2)]
    try:
        for process in processes:
            assert_same(finish(process), alone, "2 x cpu")
    finally:
        for process in processes:
            process.kill()
