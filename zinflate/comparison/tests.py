"""Tests between two maximum-likelihood regressions of the same rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, stdtr

from zinflate.comparison.constraints import scale_of
from zinflate.comparison.nesting import Nesting
from zinflate.engines.regression.averaging import average
from zinflate.engines.regression.replicates import refit_all
from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.sandwich import own_level
from zinflate.engines.regression.scores import holds, unit_of
from zinflate.engines.regression.simulation import replicate_streams, simulated_sample
from zinflate.progress import progress

BOOTSTRAP_REPLICATES = 199
_NAMES: dict[tuple[str, ...], str] = {("dispersion",): "overdispersion", ("zero",): "zero inflation"}


class Test(NamedTuple):
    """A small `p` favours the second model, or for Vuong's test the one that the sign points to."""

    test: str
    method: str
    statistic: float
    p: float


def likelihood_ratio(small: RegressionFit, large: RegressionFit, nested: Nesting, seed: int | None) -> Test:
    """Several boundaries need a bootstrap. Without a `seed` for one, they get a cautious chi-square."""
    name, degrees = _NAMES.get(nested.added, "likelihood ratio"), large.n_params - small.n_params
    statistic, by_model = _ratio(small.loglik, large.loglik), large.estimates.by_model
    if not nested.boundaries:
        if by_model:
            return Test(name, f"chi-square, {degrees} df", statistic, float(chdtrc(degrees, statistic)))
        p = scale_of(small, large).p_value(statistic, degrees)
        return Test(name, f"Rao-Scott F, {degrees} df", statistic, p)
    # Near a boundary the sandwich is unsteady, so it is used only where it is needed, and only to weaken the evidence.
    effect = max(scale_of(small, large).effect, 1.0) if large.extra_dependence and not by_model and statistic else 1.0
    scaled, how = statistic / effect, "rescaled " * (effect > 1)
    if nested.boundaries == 1:
        fewer = chdtrc(degrees - 1, scaled) if degrees > 1 else float(scaled == 0)
        p = float(fewer + chdtrc(degrees, scaled)) / 2
        return Test(name, f"{how}chi-square mixture, {degrees - 1} and {degrees} df", statistic, p)
    if seed is None:
        p = float(chdtrc(2 * degrees, scaled))
        return Test(name, f"{how}chi-square with twice the {degrees} df", statistic, p)
    return Test(name, f"{how}parametric bootstrap", statistic, _bootstrap_p(small, large, scaled, seed))


def _ratio(small: float, large: float) -> float:
    """On a boundary the two maxima agree to rounding, which must not count as evidence."""
    return 2 * (large - small) if large - small > 1e-5 else 0.0


def _bootstrap_p(small: RegressionFit, large: RegressionFit, statistic: float, seed: int) -> float:
    """Stops at the tenth replicate that is as extreme, which keeps the p-value exact (Besag and Clifford)."""
    null, wider = small.sample.unweighted(), large.sample.unweighted()
    streams, extreme, done = list(replicate_streams(seed, BOOTSTRAP_REPLICATES)), 0, 0
    with progress("Bootstrap test", BOOTSTRAP_REPLICATES) as update:
        for start in range(0, BOOTSTRAP_REPLICATES, 20):
            samples = [simulated_sample(null, small.estimates.values, rng) for rng in streams[start : start + 20]]
            both = (
                refit_all(samples, seed, errors=False),
                refit_all((wider.with_outcome(sample.y) for sample in samples), seed, errors=False),
            )
            for inner, outer in zip(*both, strict=True):
                # A replicate whose fit fails counts against rejecting.
                failed = inner.verdict.failure or outer.verdict.failure
                extreme, done = (
                    extreme + bool(failed or _ratio(inner.loglik, outer.loglik) >= statistic),
                    done + 1,
                )
                if extreme == 10:
                    return extreme / done
            update(completed=done)
    return (extreme + 1) / (done + 1)


class Contributions(NamedTuple):
    """A fit's log-likelihood by independent unit, and each row's unit if the units are subjects."""

    values: np.ndarray
    subjects: np.ndarray | None


def contributions(fit: RegressionFit) -> Contributions | None:
    """None where several grouping factors leave the subjects dependent."""
    sample = fit.sample
    if sample.groups:
        return None if fit.subject_loglik is None else Contributions(fit.subject_loglik, sample.groups[0])
    return Contributions(
        average(fit.terms, sample.covariates, fit.estimates.values, ("logpmf",), y=sample.y).values[0], None
    )


def vuong(first: RegressionFit, second: RegressionFit, own: tuple[Contributions, Contributions]) -> Test | None:
    """Positive where the first fits better. None if the two have different subjects."""
    weights, grouped = first.sample.weights, [entry.subjects for entry in own if entry.subjects is not None]
    if len(grouped) == 2 and not np.array_equal(grouped[0], grouped[1]):
        return None
    values = [np.bincount(grouped[0], weights * e.values) if grouped and e.subjects is None else e.values for e in own]
    weights = np.ones(len(values[0])) if grouped else weights
    difference, unit = values[0] - values[1], "subject" if grouped else "row"
    by_model = first.estimates.by_model and second.estimates.by_model
    if not by_model and (named := next((fit for fit in (first, second) if fit.model.cluster), None)):
        clusters, unit = own_level(named.sample).codes, str(named.model.cluster)
        assert clusters is not None
        if grouped and not holds(clusters, grouped[0]):
            return None
        difference = np.bincount(unit_of(grouped[0], clusters) if grouped else clusters, weights * difference)
        weights = np.ones(len(difference))
    count = weights.sum()
    squares = weights @ (difference - weights @ difference / count) ** 2
    total, squares = weights @ difference, max(squares * count / (count - 1), 1e-6)
    # Where both models hold the truth, the larger one gains half a unit for each extra parameter and the
    # spread shrinks to nothing. Allowing for both changes nothing in large samples.
    extra = first.n_params - second.n_params
    statistic, allowed = total / np.sqrt(squares), (total - extra / 2) / np.sqrt(squares + abs(extra))
    p = (
        2 * stdtr(np.inf if by_model else count - 1, -min(abs(statistic), abs(allowed)))
        if statistic * allowed > 0
        else 1.0
    )
    return Test("Vuong", f"by {unit}", float(statistic), float(p))
