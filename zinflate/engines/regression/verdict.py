"""Read the end of a search: the estimates, whether they can be trusted, and what is special about them."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from zinflate.engines.regression.aliasing import aliases
from zinflate.engines.regression.climbs import Accuracy, Optimum
from zinflate.engines.regression.estimates import Estimates
from zinflate.engines.regression.quantities import quantities, values_of
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.sandwich import sandwich
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.newton import Status

# A predictor this far out on every row has reached its limit.
_LIMIT = 12.0

_FAILURES = {
    Status.OUT_OF_STEPS: "The likelihood was still rising when the search ran out of steps",
    Status.STALLED: "The search stalled before it reached a maximum",
    Status.NOT_FINITE: "The likelihood could not be computed where the search led",
}


@dataclass(frozen=True, eq=False)
class Verdict:
    """`failure` is empty if the fit converged. `flags` maps each flag to what it means for the user."""

    estimates: Estimates
    failure: str
    flags: dict[str, str]


def judge(sample: Sample, scaling: Scaling, optimum: Optimum, errors: bool = True) -> Verdict:
    """Without `errors` the estimates have the model's covariance only, which is all that a bootstrap needs."""
    peak, failure = optimum.peak, _failure(sample, scaling, optimum)
    curvatures, vectors = peak.axes
    flat = peak.flat(scaling) | bool(failure)
    sds = 1 / np.sqrt(np.where(flat, np.inf, curvatures))
    position = peak.position + vectors @ (sds**2 * (peak.gradient @ vectors)) if not failure else peak.position.copy()
    for where in scaling.roots:
        entries = where[where >= 0]
        # An entry at 0 that costs the likelihood nothing is on the boundary.
        idle = (np.abs(position[entries]) < 0.01) & (position[entries] ** 2 * -np.diag(peak.hessian)[entries] < 1e-4)
        collapsed = np.isin(np.diag(where), entries[idle])
        position[np.intersect1d(where[collapsed], entries[idle])] = 0.0
    axes = scaling.to_user @ vectors, np.where(flat, np.inf, sds)
    singular = _singular_blocks(sample, scaling, position)
    estimates = Estimates(
        scaling.to_user @ position, *axes, scaling.aliased, singular, aliases=aliases(sample, scaling)
    )
    if errors and not flat.all():
        penalty = optimum.pull.precision if optimum.pull else None
        covariance, plain = sandwich(sample, scaling, peak, (vectors * sds)[:, ~flat], penalty, scaling.to_user)
        by_model = sample.terms.model.errors == "model"
        estimates = dataclasses.replace(estimates, robust=vectors.T @ plain, covariance=covariance, by_model=by_model)
    flags = {} if failure else _limits(sample, scaling, estimates, position, vectors[:, flat])
    if optimum.pull and not failure:
        flags["penalised"] = _penalty_message(sample)
    if singular and not failure:
        flags["boundary_variance"] = _variance_message(sample, estimates)
    if optimum.accuracy == Accuracy.ROUGH and not failure:
        flags["rough_quadrature"] = (
            f"With the most nodes allowed, the log-likelihood is known to about {optimum.loglik_error:.2f} and the "
            f"estimates to {optimum.shift:.2f} standard errors. Fewer random effects would be integrated better."
        )
    return Verdict(estimates, failure, flags | data_flags(sample, scaling))


def _failure(sample: Sample, scaling: Scaling, optimum: Optimum) -> str:
    if optimum.peak.status != Status.CONVERGED:
        positive = int(sample.weights[sample.y > 0].sum())
        cause = f" Only {positive} rows are above 0, for {scaling.size} parameters." * (positive < 2 * scaling.size)
        other = "integration auto, " * (sample.terms.model.integration == "laplace")
        return f"{_FAILURES[optimum.peak.status]}.{cause} Try {other}fewer terms or fewer random effects."
    if optimum.accuracy == Accuracy.POOR:
        return (
            "The quadrature did not reach its accuracy with the most nodes allowed. That happens when a random "
            "effect's SD grows without limit, as when nearly every subject is all zeros or never zero, and with "
            "random slopes in an inflated model's zero part. Give the zero part fewer random effects, or use a hurdle."
        )
    return ""


def _quoted(labels: list[tuple[str, str]]) -> str:
    shown = ", ".join(f"'{term}' ({part} part)" for part, term in labels[:12])
    return shown + (f" and {len(labels) - 12} more" if len(labels) > 12 else "")


def data_flags(sample: Sample, scaling: Scaling) -> dict[str, str]:
    flags = {}
    if aliased := [label for label, out in zip(sample.terms.labels, scaling.aliased, strict=True) if out]:
        flags["aliased"] = (
            f"Left out as exact combinations of earlier columns: {_quoted(aliased)}. The earlier columns' "
            "coefficients include their effects."
        )
    if sample.dropped:
        reasons = "; ".join(f"{count:,} with {reason}" for reason, count in sample.dropped.items())
        flags["dropped_rows"] = f"Rows left out of every part: {reasons}."
    return flags


def _limits(
    sample: Sample, scaling: Scaling, estimates: Estimates, position: np.ndarray, flat: np.ndarray
) -> dict[str, str]:
    """Flags for the coefficients that have no finite estimate."""
    if not flat.size:
        return {}
    terms, flags, explained = sample.terms, {}, 0
    unknown = estimates.undetermined(np.eye(len(terms.labels), terms.size))
    labels = [label for label, absent in zip(terms.labels, unknown, strict=True) if absent]
    for part in ("zero", "dispersion"):
        if part not in scaling.fixed or not unknown[terms.coefficients[part]].any():
            continue
        where = scaling.coefficients[part]
        predictor = position[where] @ scaling.fixed[part].columns + sample.covariates.offsets.get(part, 0.0)
        if (predictor.max() if part == "zero" else -np.abs(predictor).min()) < -_LIMIT:
            flags[f"boundary_{part}"] = (
                _zero_message(sample) if part == "zero" else _dispersion_message(sample, predictor)
            )
            explained, labels = explained + len(where), [label for label in labels if label[0] != part]
    if (np.linalg.svd(flat[: scaling.coefficient_count], compute_uv=False) > 0.05).sum() > explained:
        flags["separation"] = (
            f"No finite estimate exists for {_quoted(labels)}. Either these terms separate the outcomes "
            "perfectly, as a level with only zeros does, or the rows say nothing about them. The other estimates "
            "stand. To estimate these, merge sparse levels, remove the term, or use method bayes."
        )
    elif labels and flags:
        flags[next(reversed(flags))] += f" So {_quoted(labels)} also has no finite estimate."
    elif not flags and not estimates.singular:
        flags["separation"] = (
            "The data do not determine some random effects' SDs or correlations, which are shown without "
            "intervals. A random slope needs a term that varies within groups."
        )
    return flags


def _penalty_message(sample: Sample) -> str:
    model = sample.terms.model
    why = "" if model.penalty == "weak" else "The likelihood has no finite maximum as good as this fit. "
    return (
        f"{why}The coefficients of the {' and '.join(model.distribution.class_parts)} part are held by a weak penalty, "
        "the default Bayesian priors, which draws them towards 0 where the data say little."
    )


def _zero_message(sample: Sample) -> str:
    why = "the data have no zeros" if sample.y.all() else "the count part already accounts for every zero"
    return (
        f"The zero part's probability goes to 0 on every row, because {why}. Its coefficients have no finite "
        "estimate; the other parts' estimates stand."
    )


def _dispersion_message(sample: Sample, predictor: np.ndarray) -> str:
    distribution = sample.terms.model.distribution
    simple = "binomial" if distribution.bounded else "Poisson"
    vanishes = (predictor < 0 if distribution.family == "negbin1" else predictor > 0).all()
    meaning = (
        f"the counts vary no more than {simple} counts, and this is the {simple} fit"
        if vanishes
        else ("the counts are more spread out than this family can describe short of its limit")
    )
    return f"The dispersion goes to its limit on every row: {meaning}. It has no finite estimate."


def _singular_blocks(sample: Sample, scaling: Scaling, position: np.ndarray) -> tuple[tuple[str, str], ...]:
    found = []
    for grouping, effects, where in zip(sample.terms.groupings, scaling.random, scaling.roots, strict=True):
        touched = effects.transform[:, position[np.diag(where)] == 0].any(axis=1)
        found += [(grouping.name, grouping.effects[j].block) for j in np.flatnonzero(touched)]
    return tuple(dict.fromkeys(found))


def _variance_message(sample: Sample, estimates: Estimates) -> str:
    listed = list(zip(quantities(sample.terms), values_of(sample.terms, estimates.values), strict=True))
    findings = []
    for block in estimates.singular:
        sds = {quantity.term: value for quantity, value in listed if (quantity.block, quantity.kind) == (block, "sd")}
        if still := [label for label, sd in sds.items() if sd == 0]:
            findings.append(f"the SD of {', '.join(still)} across '{block[0]}' is 0")
        else:
            findings.append(f"{', '.join(sds)} of '{block[0]}' are perfectly correlated")
    return (
        f"On the boundary, {'; '.join(findings)}. The data support fewer random effects than the model has. "
        "The coefficients stand, but such an SD or correlation has no interval."
    )
