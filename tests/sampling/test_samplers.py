from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from zinflate import storage
from zinflate.sampling import Settings, sample_hamiltonian, sample_importance
from zinflate_kernels.sampling.blocks import run_block

SHAPES = np.array([3.0, 5.0, 10.0, 40.0])


def log_gamma(position, shapes):
    """Logs of gamma variables, whitened at their mode."""
    value = natural(position, shapes)["value"]
    return jnp.sum(shapes * value - jnp.exp(value))


def natural(position, shapes):
    return {"value": jnp.log(shapes) + position / jnp.sqrt(shapes)}


def log_gammas(points, shapes):
    return (np.asarray(shapes) * points - np.exp(points)).sum(axis=1)


def assert_exact_moments(posterior, shapes=SHAPES):
    assert posterior.converged, posterior.reason
    table, sd = posterior.table(), np.sqrt(special.polygamma(1, shapes))
    assert (np.abs(table["mean"] - special.digamma(shapes)) < 4 * sd / np.sqrt(table.ess)).all()
    np.testing.assert_allclose(table.sd, sd, rtol=0.05)


@pytest.mark.parametrize("options", [{}, {"trajectory": 2.0, "adapt_mass": True}])
def test_hamiltonian_samplers_match_closed_forms_without_recompiling(options):
    settings = Settings(draws=2500)
    assert_exact_moments(sample_hamiltonian(log_gamma, 4, SHAPES, settings, natural, **options))
    compiled = run_block._cache_size()
    assert_exact_moments(sample_hamiltonian(log_gamma, 4, SHAPES + 1, settings, natural, **options), SHAPES + 1)
    assert run_block._cache_size() == compiled


def test_nuts_resumes_from_a_checkpoint(tmp_path):
    settings = Settings(checkpoint=tmp_path / "run", max_draws=50)
    assert not sample_hamiltonian(log_gamma, 4, SHAPES, settings, natural).converged
    resumed = sample_hamiltonian(log_gamma, 4, SHAPES, replace(settings, max_draws=5000), natural)
    alone = sample_hamiltonian(log_gamma, 4, SHAPES, Settings(), natural)
    np.testing.assert_array_equal(resumed.draws["value"], alone.draws["value"])


def wall(position, data):
    return jnp.where(position[0] > 1, jnp.nan, -jnp.sum(position**2) / 2)


def test_divergences_that_shorter_steps_do_not_cure_are_reported():
    posterior = sample_hamiltonian(wall, 2, (), Settings(), trajectory=2.0)
    assert not posterior.converged and posterior.divergences > 0
    assert "diverged" in posterior.reason


def test_importance_sampling_matches_closed_forms_from_a_poor_start():
    start = np.log(SHAPES) + 1 / np.sqrt(SHAPES), np.diag(0.5 / SHAPES)
    assert_exact_moments(sample_importance(log_gammas, *start, SHAPES, Settings(draws=2500)))
    default = sample_importance(log_gammas, *start, SHAPES, Settings())
    assert default.converged and default.pareto_k < 0.7 and default.weights_ess > 400
    assert default.warmup + default.iterations <= 2000


@pytest.mark.parametrize(
    "density",
    [lambda points, _: -0.6 * np.log1p(points**2).sum(axis=1), lambda points, _: points[:, 0] * np.nan],
)
def test_importance_sampling_gives_up_at_its_cap(density):
    posterior = sample_importance(density, np.zeros(10), np.eye(10), (), Settings(max_draws=1500))
    assert not posterior.converged and "Pareto k" in posterior.reason
    assert posterior.warmup + posterior.iterations == 6000


def test_importance_sampling_resumes_without_repeating_its_work(tmp_path):
    start, rounds = (np.log(SHAPES), np.diag(1 / SHAPES), SHAPES), []

    def interrupted_once(points, shapes):
        # The search for tails, which is repeated, asks for fewer points at a time.
        if len(points) == 200:
            rounds.append(points)
            if len(rounds) == 4:
                raise KeyboardInterrupt
        return log_gammas(points, shapes)

    settings = Settings(block=200, checkpoint=tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        sample_importance(interrupted_once, *start, settings)
    resumed = sample_importance(interrupted_once, *start, settings)
    alone = sample_importance(log_gammas, *start, Settings(block=200))
    np.testing.assert_array_equal(resumed.draws["position"], alone.draws["position"])
    assert 200 * len(rounds) == alone.warmup + alone.iterations + 200


def two_lobes(points, _):
    """Seven parts standard normal, and three parts half as wide around 4.5 on the first axis."""
    first = np.logaddexp(
        np.log(0.7) - points[:, 0] ** 2 / 2, np.log(0.3) - (points[:, 0] - 4.5) ** 2 / 2 * 4 + np.log(2)
    )
    return first - (points[:, 1:] ** 2).sum(axis=1) / 2


def test_importance_sampling_gives_a_second_lobe_its_share():
    posterior = sample_importance(two_lobes, np.zeros(11), np.eye(11), (), Settings(max_draws=1500))
    assert posterior.converged
    share = 0.3 + 0.7 * special.ndtr(-3) - 0.3 * special.ndtr(-3)
    assert (posterior.flat("position")[:, 0] > 3).mean() == pytest.approx(share, abs=4 * 0.46 / np.sqrt(400))


def test_a_first_versions_checkpoint_keeps_the_proposals_that_still_hold(tmp_path):
    shapes = np.full(40, 20.0)
    run = log_gammas, np.log(shapes), np.diag(1 / shapes), shapes, Settings(checkpoint=tmp_path / "run")
    alone, kept = sample_importance(*run), storage.load(tmp_path / "run")
    assert len(kept.content) > 6
    storage.save(replace(kept, content=[*kept.content[:6], np.zeros(200)]), tmp_path / "run")
    np.testing.assert_array_equal(sample_importance(*run).flat("position"), alone.flat("position"))
