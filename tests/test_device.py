"""A GPU's sizes give a CPU's answers, and `auto` chooses between the two."""

from functools import partial
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zinflate as zi
from zinflate import device
from zinflate.engines.regression.likelihoods import packing
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.sample import select
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels import sizing
from zinflate_kernels.regression.layout import WEIGHT, Y

WEEKLY = zi.read("example:weekly")


@pytest.fixture
def gpu_sizes(monkeypatch):
    """A function that makes this device take the blocks and batches of a small GPU."""

    def switch():
        monkeypatch.setattr(sizing, "block_scale", lambda: 8)
        monkeypatch.setattr(device, "on_cpu", lambda: False)
        monkeypatch.setattr(device, "memory_limit", lambda: 2**30)

    return switch


@given(st.integers(0, 10**6), st.sampled_from([1, 4, 512]), st.sampled_from([7, 100, 10**5]))
def test_each_lane_holds_its_own_subjects_rows(seed, scale, rows_at_once):
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(rng.uniform(0.05, 0.5), rng.integers(20, 150))
    data = pd.DataFrame({"id": rng.permutation(np.arange(len(lengths)).repeat(lengths))})
    data[["x", "y", "w"]] = rng.integers((0, 0, 1), (2, 4, 4), (len(data), 3))
    sample = select(Model("y ~ x + (1 | id)", "poisson", "hurdle", weights="w"), data)
    scaling = Scaling.of(sample)
    layout = packing.layout_of(sample, [scaling])
    with mock.patch.object(packing, "_ROWS_AT_ONCE", rows_at_once):
        arrangement = packing.arrange(sample, scaling, layout, packing.strip_shape(sample, scale), 50)
        tables = packing.pack(layout, [(sample, scaling, arrangement)])
    # The first segment counts zeros, and the second adds up the positive outcomes.
    for table, bounds, term in zip(*tables, (lambda y: y == 0, lambda y: y**2), strict=True):
        by_strip = (table[:, WEIGHT] * term(table[:, Y])).sum(1)
        by_block = np.array([by_strip[bounds[b] : bounds[b + 1]].sum(0) for b in range(arrangement.levels[-1])])
        want = np.bincount(sample.groups[0], data.w * term(data.y))
        np.testing.assert_array_equal(arrangement.by_subject(by_block), want)


def test_one_long_subject_does_not_pad_all_the_others():
    data = pd.DataFrame({"id": np.arange(20_000).repeat([2000] + [3] * 19_999)}).eval("y = id % 3")
    _, lanes = packing.strip_shape(select(Model("y ~ 1 + (1 | id)", "poisson"), data), 512)
    assert lanes > 32 and lanes * 2000 < 10 * len(data)


@pytest.mark.parametrize("formula", ["use_days ~ post + age", "use_days ~ post + age + (1 | id)"])
def test_a_regression_in_a_gpus_blocks_is_the_same_fit(formula, gpu_sizes):
    data = pd.concat([WEEKLY.assign(id=WEEKLY.id + 100 * copy, age=WEEKLY.age + copy / 9) for copy in range(7)])
    narrow = zi.fit(formula, data, family="poisson", zero="none")
    gpu_sizes()
    wide = zi.fit(formula, data, family="poisson", zero="none")
    assert wide.converged and wide.loglik == pytest.approx(narrow.loglik, abs=1e-6)
    pd.testing.assert_frame_equal(wide.parameters, narrow.parameters, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("gigabytes", "scale"), [(0.1, 1), (6, 64), (60, 512), (140, 512)])
def test_a_gpus_blocks_follow_its_memory(gigabytes, scale, monkeypatch):
    card = mock.Mock(platform="gpu", memory_stats=lambda: {"bytes_limit": int(gigabytes * 1e9)})
    monkeypatch.setattr(sizing, "current_device", lambda: card)
    assert sizing.block_scale() == scale


@pytest.mark.parametrize(
    ("kind", "core_seconds", "platforms", "want"),
    [
        ("auto", 1, None, "cpu"),
        ("auto", 1e6, None, "gpu"),
        ("auto", 1, "cuda", "gpu"),
        ("cpu", 1e6, None, "cpu"),
        ("gpu", 1, None, "gpu"),
        ("all", 1, None, "gpu"),
    ],
)
def test_auto_gives_a_gpu_only_the_long_jobs(kind, core_seconds, platforms, want, monkeypatch, request):
    # Platforms' names stand in for the devices of a machine with a GPU.
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [backend or "gpu"])
    jax.devices()
    request.addfinalizer(partial(jax.config.update, "jax_platforms", jax.config.jax_platforms))
    jax.config.update("jax_platforms", platforms)
    with jax.default_device(None), device.using(kind, core_seconds):
        assert device.current() == want
        # The fits within a study or a comparison stay where that runs.
        with device.using("auto", 1e6 - core_seconds):
            assert device.current() == want
