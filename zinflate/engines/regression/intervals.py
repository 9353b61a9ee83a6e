"""Intervals by profile likelihood and by bootstrap."""

import dataclasses
import warnings

import numpy as np
import pandas as pd

from zinflate.engines.regression import fitter
from zinflate.engines.regression.climbs import FINE, Climb, Peak, Pull, Stages, pulled
from zinflate.engines.regression.estimates import Link
from zinflate.engines.regression.finite import weak_penalty
from zinflate.engines.regression.prediction import require_converged
from zinflate.engines.regression.quantities import LINKS, infer_all, quantities, values_of
from zinflate.engines.regression.replicates import independent_units, refit_all, resample
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.sandwich import own_level
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.scores import holds
from zinflate.engines.regression.simulation import replicate_streams, simulated_sample
from zinflate.engines.regression.terms import Terms
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.inference.student import critical_values
from zinflate.progress import progress
from zinflate_kernels.newton import Status
lazy from zinflate.engines.regression.result import RegressionFit

MOST_REPLICATES = 1_000_000
# How much stiffer than the likelihood the constraint is.
_STIFFNESS = 30.0
# A profile that is still level this many times as far out as a Wald limit never reaches the limit.
_FARTHEST = 100.0


def intervals(fit: RegressionFit, method: str, replicates: int, seed: int) -> pd.DataFrame:
    check_choice("method", method, ("profile", "parametric", "subjects"))
    check_whole("replicates", replicates, 40, MOST_REPLICATES)
    require_converged(fit)
    if fit.bayes:
        raise InputError("A Bayesian fit has its posterior intervals in coefficients and random.")
    listed, wald = quantities(fit.terms), infer_all(fit.terms, fit.estimates)
    table = pd.DataFrame(
        {"part": [q.part for q in listed], "term": [q.term for q in listed], "estimate": wald.estimate}
    )
    found = _profile(fit) if method == "profile" else _bootstrap(fit, method, replicates, seed)
    table = table.assign(**found)
    table.loc[np.isnan(wald.se), ["lower", "upper"]] = np.nan
    return table.drop(np.flatnonzero(fit.estimates.aliased)).reset_index(drop=True)


def _bootstrap(fit: RegressionFit, method: str, replicates: int, seed: int) -> dict[str, np.ndarray]:
    sample, streams = fit.sample.unweighted(), replicate_streams(seed, replicates)
    if method == "parametric":
        samples = (simulated_sample(sample, fit.estimates.values, rng) for rng in streams)
    elif (units := _resampled_units(sample)) is not None:
        samples = (resample(sample, units, units.max() + 1, rng) for rng in streams)
    else:
        raise InputError("Crossed factors leave no independent subjects to resample. Use method parametric.")
    values = np.full((replicates, len(quantities(fit.terms))), np.nan)
    with progress("Bootstrap", replicates) as update:
        for index, (_, verdict, _, _) in enumerate(refit_all(samples, seed, errors=False)):
            if not verdict.failure:
                values[index] = values_of(fit.terms, verdict.estimates.values)
                values[index, np.flatnonzero(verdict.estimates.aliased)] = np.nan
            update(completed=index + 1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        lower, upper = np.nanquantile(values, [0.025, 0.975], axis=0)
        return {
            "se": np.nanstd(values, axis=0, ddof=1),
            "lower": lower,
            "upper": upper,
            "failed": np.isnan(values).sum(axis=0),
        }


def _resampled_units(sample: Sample) -> np.ndarray | None:
    """The clusters, unless a random effect's groups span them."""
    clusters = own_level(sample).codes if sample.terms.model.cluster else None
    if clusters is not None and all(holds(clusters, groups) for groups in sample.groups):
        return clusters
    return independent_units(sample)


def _profile(fit: RegressionFit) -> dict[str, np.ndarray]:
    scaling, wald = Scaling.of(fit.sample), infer_all(fit.terms, fit.estimates)
    likelihood = fitter.likelihood_of(fit.sample, scaling)
    rungs = likelihood.rungs_for(fit.integration.nodes if fit.integration else ())
    penalty = weak_penalty(fit.sample, scaling) if "penalised" in fit.flags else None
    (top,) = likelihood.climb([(0, Climb(scaling.position_of(fit.estimates.values), rungs, FINE, pull=penalty))])
    links = [LINKS[quantity.kind] for quantity in quantities(fit.terms)]
    wanted = np.flatnonzero(wald.se > 0).tolist()
    modelled = infer_all(fit.terms, dataclasses.replace(fit.estimates, by_model=True))
    # The likelihood ratio is rescaled by the fit's errors over the model's (Rao and Scott 1984).
    reach = critical_values(wald.df[wanted]) * wald.se[wanted] / modelled.se[wanted]
    jobs = [
        _limit(fit.terms, scaling, top, index, links[index], sign, cutoff)
        for index, cutoff in zip(wanted, reach.tolist(), strict=True)
        for sign in (-1, 1)
    ]
    limits = np.full((len(links), 2), np.nan)
    with progress("Profiling"):
        found = fitter.run_stages(likelihood, [(0, pulled(job, penalty) if penalty else job) for job in jobs])
    limits[wanted] = np.reshape(found, (-1, 2))
    return {"lower": limits[:, 0], "upper": limits[:, 1]}


def _limit(
    terms: Terms, scaling: Scaling, top: Peak, index: int, link: Link, sign: int, cutoff: float
) -> Stages[float]:
    """Follow one quantity's profile until the likelihood has fallen by half of `cutoff` squared.

    A stiff spring holds the quantity, linearised on its `link` scale. Wherever the climb then ends is on
    the profile, and the spring's force is the profile's slope there.
    """

    def linearised(position: np.ndarray) -> tuple[float, np.ndarray]:
        stepped = values_of(terms, (scaling.to_user @ position)[:, None] + 1e-30j * scaling.to_user)[index]
        value = stepped.real[0]
        return sign * float(link.forward(value)), sign * link.slope(value) * stepped.imag * 1e30

    curvatures, vectors = top.axes
    (centre, gradient), position = linearised(top.position), top.position
    se = float(np.linalg.norm(gradient @ vectors / np.sqrt(np.where(top.flat(scaling), np.inf, curvatures))))
    here, inside, outside = 0.0, 0.0, np.inf
    goal, force, stiffness = cutoff * se, cutoff / se, _STIFFNESS / se**2
    for _ in range(60):
        # An SD or a correlation bends, so its linearisation holds only for a short step.
        step = goal - here if link is LINKS["coef"] else float(np.clip(goal - here, -0.5, 0.5))
        anchor = position + gradient * (step + force / stiffness) / (gradient @ gradient)
        pull = Pull(stiffness * np.outer(gradient, gradient), anchor)
        (peak,) = yield [Climb(position, top.rungs, FINE, 60, pull=pull)]
        if peak.status != Status.CONVERGED:
            return np.nan
        position, force = peak.position, stiffness * float(gradient @ (anchor - peak.position))
        root = np.sqrt(2 * max(top.value - peak.value - pull.cost(position), 0.0))
        value, moved = linearised(position)
        aligned = moved @ gradient > (1 - 1e-5) * np.linalg.norm(moved) * np.linalg.norm(gradient)
        here, gradient = value - centre, moved
        if root < cutoff and (here > _FARTHEST * se * cutoff or (link is not LINKS["coef"] and here > 6)):
            return float(link.backward(np.array(sign * np.inf)))
        goal = here + (cutoff - root) * root / force if force > 0 else np.inf
        if aligned and abs(root - cutoff) < 0.005:
            return float(link.backward(np.array(sign * (centre + goal))))
        if aligned:
            inside, outside = (here, outside) if root < cutoff else (inside, here)
        if not inside < goal < min(outside, 3 * here):
            goal = min((inside + outside) / 2, 3 * here)
    return np.nan
