"""A Bayesian fit, from a sample to its result."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from zinflate.engines.regression.aliasing import aliases
from zinflate.engines.regression.bayes import samplers
from zinflate.engines.regression.bayes.mode import find_mode
from zinflate.engines.regression.bayes.priors import Priors
from zinflate.engines.regression.bayes.record import BayesRecord
from zinflate.engines.regression.bayes.widening import widen
from zinflate.engines.regression.climbs import FINE, Climb
from zinflate.engines.regression.estimates import Estimates
from zinflate.engines.regression.likelihood_fit import integration_of, marginal, sample_fields
from zinflate.engines.regression.quantities import quantities, values_of
from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.sandwich import own_level
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.verdict import data_flags
from zinflate.engines.regression.wording import remedy
from zinflate.errors import InputError
from zinflate.inference.wording import widened_posterior
from zinflate.sampling import Settings, loo, waic
from zinflate_kernels.regression.priors import Laws, Prior, slab_logits

MOST_UNITS = 2_000_000
_PRIOR_DRAWS = 500
# A second mode this close in log density holds a share of the posterior that no sampler here would find.
_RIVAL_GAP = 3.0


def fit_posterior(
    sample: Sample,
    given: Mapping[str, str],
    seed: int,
    draws: int | None,
    checkpoint: str | os.PathLike[str] | None,
) -> RegressionFit:
    terms, scaling = sample.terms, Scaling.of(sample)
    if terms.model.integration == "laplace":
        raise InputError("Method bayes is exact and does not use Laplace's approximation. Use integration auto.")
    if (terms.groupings[0].count if terms.groupings else sample.n_obs) > MOST_UNITS:
        raise InputError(f"Method bayes takes up to {MOST_UNITS:,} subjects or rows. At this size use method ml.")
    # A cluster that cannot be used is refused before the wait.
    own_level(sample)
    priors, settings = Priors(sample, scaling, given), Settings(seed=seed, draws=draws, checkpoint=checkpoint)
    prior = priors.arrays()
    likelihood = samplers.likelihood_for(sample, scaling)
    mode = find_mode(sample, scaling, likelihood, prior, seed)
    drawn = samplers.draw(sample, scaling, likelihood, prior, mode, settings)
    coordinates, flags = drawn.posterior.flat("position"), data_flags(sample, scaling)
    pure, log_prior, _ = samplers.prior_terms(prior, coordinates)
    positions, widening = pure, widen(sample, scaling, likelihood, mode, coordinates)
    if widening.coordinates is not None:
        positions, log_prior, _ = samplers.prior_terms(prior, widening.coordinates)
        before, after = (values_of(terms, scaling.to_user @ own.T).std(axis=1) for own in (pure, positions))
        ratios = after[before > 0] / before[before > 0]
        flags["extra_dependence"] = widened_posterior(widening.covariance, ratios, remedy(terms))
    centre = positions.mean(axis=0)
    sizes, vectors = np.linalg.eigh(np.atleast_2d(np.cov(positions.T)))
    axes = scaling.to_user @ vectors, np.sqrt(np.maximum(sizes, 0))
    found: dict[str, Any] = {
        "draws": positions @ scaling.to_user.T,
        "covariance": widening.covariance,
        "aliases": aliases(sample, scaling),
    }
    estimates = Estimates(scaling.to_user @ centre, *axes, scaling.aliased, **found)
    (at_centre,) = likelihood.climb([(0, Climb(centre, mode.optimum.peak.rungs, FINE, 1))])
    failure = drawn.posterior.reason
    if mode.optimum.rivals and mode.optimum.rivals[0] > -_RIVAL_GAP:
        failure = (
            "The posterior has a second mode of similar height, which the draws may miss. "
            "Simplify the zero part or strengthen its priors."
        )
    record = BayesRecord(
        **_named_draws(sample, drawn, estimates),
        **_criteria(sample, drawn),
        priors=priors.described(),
        inclusion=_inclusion(priors, prior, pure),
        prior_draws=priors.draw(_PRIOR_DRAWS, np.random.default_rng(seed)),
        log_prior=log_prior,
        given_priors=dict(given),
    )
    return RegressionFit(
        estimates=estimates,
        converged=not failure,
        failure=failure,
        flags=flags,
        loglik=at_centre.value + float(sample.constants.sum()),
        marginal=marginal(sample, estimates.values),
        integration=integration_of(sample, scaling, mode.optimum) if likelihood.axes else None,
        starts=mode.optimum.starts,
        rivals=mode.optimum.rivals,
        bayes=record,
        **sample_fields(sample, scaling),
    )


def _named_draws(sample: Sample, drawn: samplers.Drawn, estimates: Estimates) -> dict[str, Any]:
    """The posterior by part, with `sd` and `corr`, and the labels of each."""
    assert estimates.draws is not None
    values, shape = values_of(sample.terms, estimates.draws.T), drawn.posterior.draws["position"].shape[:2]
    columns: dict[str, dict[str, np.ndarray]] = {}
    for index, (kind, part, term, block) in enumerate(quantities(sample.terms)):
        if block or not estimates.aliased[index]:
            columns.setdefault(kind if block else part, {})[f"{block[0]}:{term}" if block else term] = values[index]
    draws = {name: np.array(list(own.values())).T.reshape(*shape, -1) for name, own in columns.items()}
    labels = {name: list(own) for name, own in columns.items()}
    return {"posterior": dataclasses.replace(drawn.posterior, draws=draws), "labels": labels}


def _criteria(sample: Sample, drawn: samplers.Drawn) -> dict[str, Any]:
    if sample.groups:
        units, unit = (
            drawn.units + np.bincount(sample.groups[0], sample.constants),
            f"groups of {sample.terms.groupings[0].name}",
        )
    else:
        units, unit = (
            np.repeat((drawn.units + sample.constants) / sample.weights, sample.weights.astype(int), axis=1),
            "rows",
        )
    left_out = loo(units)
    found = {"elpd_loo": left_out.elpd, "elpd_loo_se": left_out.se, "p_loo": left_out.effective_parameters}
    found |= {"waic": waic(units).deviance, "unreliable": left_out.unreliable}
    kept = units.astype(np.float32) if drawn.stride == 1 else None
    return {"criteria": found, "unit": unit, "unit_loo": left_out.pointwise, "unit_loglik": kept}


def _inclusion(priors: Priors, prior: Prior, positions: np.ndarray) -> dict[str, float]:
    """The posterior probability of the slab, for each coefficient with a spike-and-slab prior."""
    found = {}
    for index, (name, law) in enumerate(priors.laws.items()):
        if law.slab_share < 1:
            slab, spike = slab_logits(Laws(*(x[index] for x in prior.laws)), positions @ prior.combinations[index])
            found[name] = float(expit(np.asarray(slab - spike)).mean())
    return found
