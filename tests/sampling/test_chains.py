import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zinflate as zi
from zinflate import storage
from zinflate.sampling import Settings, chains, plot_autocorrelation, plot_trace, run_chains
from zinflate_kernels.sampling.blocks import run_block

STARTS = [np.full(2, value) for value in (-3.0, -1.0, 1.0, 3.0)]


def autoregression(key, state, memory, iteration):
    state = memory * state + jnp.sqrt(1 - memory**2) * jax.random.normal(key, state.shape)
    return state, {"x": state, "iteration": iteration}


def run(memory=0.5, settings=None, **options):
    options.setdefault("watch", ["x"])
    return run_chains(autoregression, STARTS, np.float64(memory), settings or Settings(), sampler="AR", **options)


def test_runs_until_converged_and_longer_for_a_slower_chain():
    quick, slow = run(0.2), run(0.9)
    assert quick.converged and slow.converged
    assert slow.iterations > 4 * quick.iterations
    table = slow.table({"x": ["a", "b"]})
    assert list(table.parameter) == ["a", "b"]
    assert (table.ess > 400).all() and (table.rhat < 1.01).all()
    assert (table["mean"].abs() < 4 / np.sqrt(table.ess)).all()
    assert slow.draws["x"].dtype == np.float64


def test_the_cap_is_reported_as_not_converged():
    posterior = run(0.999, Settings(max_draws=300))
    assert not posterior.converged
    assert posterior.iterations == 300
    assert "R-hat of x[" in posterior.reason and "effective sample size" in posterior.reason


def test_chains_that_never_move_are_not_converged():
    assert "R-hat" in run(1.0, Settings(max_draws=50)).reason
    still = run_chains(autoregression, STARTS[:1], np.float64(1), Settings(max_draws=50), sampler="", watch=["x"])
    assert "never moved" in still.reason


def test_new_data_and_seeds_do_not_recompile():
    run()
    compiled = run_block._cache_size()
    other = run(0.3, Settings(seed=5, warmup=20))
    assert run_block._cache_size() == compiled
    assert not np.array_equal(other.draws["x"][0, :8], other.draws["x"][1, :8])


def test_batched_chains_equal_threaded_ones():
    np.testing.assert_allclose(run(batched=True).draws["x"], run(batched=False).draws["x"], atol=1e-12)


def test_long_runs_are_thinned_evenly(monkeypatch):
    monkeypatch.setattr(chains, "MAX_KEPT", 400)
    posterior = run(settings=Settings(draws=1000, warmup=100))
    np.testing.assert_array_equal(posterior.draws["iteration"][0], np.arange(100, 1100, 16))


def test_bulky_draws_are_thinned_apart_from_the_rest():
    draws = run(settings=Settings(draws=1000, warmup=100), bulky=["iteration"]).draws
    np.testing.assert_array_equal(draws["iteration"][0], np.arange(100, 1100, 4))
    assert draws["x"].shape == (4, 1000, 2)


def test_a_long_run_drops_its_earliest_draws():
    posterior = run(settings=Settings(draws=400, warmup=100), patience=100)
    assert (posterior.warmup, posterior.iterations) == (200, 300)
    np.testing.assert_array_equal(posterior.draws["iteration"][0], np.arange(200, 500))


def test_states_may_grow_between_blocks():
    def grow(states, done):
        return [np.append(state, 0.0) for state in states] if done == 200 else states

    draws = run(settings=Settings(draws=100), between=grow).draws["x"]
    assert draws.shape == (4, 100, 3)
    assert (draws[:, :50, 2] == 0).all() and (draws[:, 50:, 2] != 0).all()


@pytest.mark.parametrize("stop", [100, 450])
def test_an_interrupted_run_resumes_to_the_same_draws(tmp_path, stop):
    settings, seen = Settings(checkpoint=tmp_path / "run"), []

    def interrupt(states, done):
        if done == stop:
            raise KeyboardInterrupt
        return states

    with pytest.raises(KeyboardInterrupt):
        run(0.8, settings, between=interrupt)
    resumed = run(0.8, settings, between=lambda states, done: seen.append(done) or states)
    assert seen[0] == stop
    np.testing.assert_array_equal(resumed.draws["x"], run(0.8).draws["x"])
    np.testing.assert_array_equal(run(0.8, settings).draws["x"], resumed.draws["x"])


def test_a_killed_run_resumes_to_the_same_draws(tmp_path):
    script = f"""
import os, runpy
module = runpy.run_path({__file__!r})
settings = module["Settings"](checkpoint={str(tmp_path / "run")!r})
module["run"](0.8, settings, between=lambda states, done: os._exit(9) if done == 500 else states)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert (tmp_path / "run").exists()
    resumed = run(0.8, Settings(checkpoint=tmp_path / "run"))
    np.testing.assert_array_equal(resumed.draws["x"], run(0.8).draws["x"])


def test_a_run_that_met_its_cap_can_be_taken_further(tmp_path):
    settings = Settings(checkpoint=tmp_path / "run", max_draws=300)
    assert not run(0.9, settings).converged
    np.testing.assert_array_equal(run(0.9, replace(settings, max_draws=10_000)).draws["x"], run(0.9).draws["x"])


def test_another_runs_checkpoint_is_refused_and_left_alone(tmp_path):
    settings = Settings(checkpoint=tmp_path / "run")
    posterior = run(0.5, settings)
    before = settings.checkpoint.read_bytes()
    for memory, changed in [(0.4, settings), (0.5, replace(settings, seed=1))]:
        with pytest.raises(zi.InputError, match="other data"):
            run(memory, changed)
    assert settings.checkpoint.read_bytes() == before
    storage.save(posterior, settings.checkpoint)
    with pytest.raises(zi.InputError, match="not a checkpoint"):
        run(0.5, settings)


def test_another_versions_checkpoint_is_resumed_if_it_fits_and_else_left_alone(tmp_path):
    settings = Settings(checkpoint=tmp_path / "run")
    posterior, kept = run(0.5, settings), storage.load(settings.checkpoint)
    storage.save(replace(kept, fingerprint=kept.fingerprint.split()[1]), settings.checkpoint)
    before = settings.checkpoint.read_bytes()
    np.testing.assert_array_equal(run(0.5, settings).draws["x"], posterior.draws["x"])
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    np.testing.assert_array_equal(run(0.4, settings).draws["x"], run(0.4).draws["x"])
    assert settings.checkpoint.read_bytes() == before and (tmp_path / f"run.{zi.__version__}").exists()


@pytest.mark.parametrize("bad", [{"chains": 0}, {"seed": -1}, {"draws": 2}, {"warmup": 1.5}])
def test_bad_settings_are_named(bad):
    with pytest.raises(zi.InputError, match=next(iter(bad))):
        Settings(**bad)


def test_a_posterior_saves_and_plots(tmp_path):
    posterior = run()
    storage.save(posterior, tmp_path / "saved")
    loaded = zi.load(tmp_path / "saved")
    assert loaded.table().equals(posterior.table()) and loaded.describe() == posterior.describe()
    for plot in (plot_trace, plot_autocorrelation):
        figure = plot(loaded, {"x": ["a", "b"]})
        assert [panel.get_title() for panel in figure.axes] == ["a", "b"]
