"""`zinflate.bagel`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zinflate import device as devices
from zinflate.data.files import Source, read
from zinflate.engines.bagel import likelihood, partition, sampler
from zinflate.engines.bagel.design import Layout, Visits
from zinflate.engines.bagel.priors import Priors, refuse_unused
from zinflate.engines.bagel.regimens import RARE_VISITS
from zinflate.engines.bagel.result import BagelFit
from zinflate.engines.bagel.snapshots import Snapshots
from zinflate.engines.bagel.summary import LEAST_DESCRIBED
from zinflate.engines.bagel.timing import TIME_EFFECTS
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.progress import progress
from zinflate.runtime import float64
from zinflate.sampling import Posterior, Settings

MAX_ITEMS = 100
# About what one core spends on each score of a run to convergence.
_SECONDS_A_SCORE = 2.5e-3


@float64
@progress("Fitting")
def bagel(
    data: Source,
    *,
    subject: str,
    time: str,
    items: Sequence[str],
    drugs: Sequence[str],
    covariates: str = "~ 1",
    modifiers: str = "~ .",
    time_effect: str = "spline",
    outcome: str = "ordinal",
    categories: Sequence[Any] | None = None,
    max_clusters: int | None = None,
    sparse: bool = True,
    priors: Mapping[str, Any] | None = None,
    chains: int = 4,
    warmup: int = sampler.WARMUP,
    draws: int | None = None,
    max_draws: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str = "auto",
) -> BagelFit:
    """Cluster people, and learn in each cluster which drug affects which item, for whom and when.

    Args:
        data: A row for each visit.
        items: The columns of scores, which may have empty cells.
        drugs: The columns that are 1 where a drug is taken and 0 where it is not.
        covariates: The terms that shift each item, such as "~ age + smoker".
        modifiers: The terms that change the drugs' effects; "." stands for the covariates.
        time_effect: How effects change with the time since a first visit: `spline`, `linear` or `none`.
        outcome: `ordinal` or `continuous`.
        categories: The scores from lowest to highest. By default, an unbroken run of whole numbers.
        max_clusters: At most this many; 1 is the homogeneous model. By default the data decide.
        sparse: If false, every drug affects every item.
        priors: Changes to the fields of `Priors`, such as `{"edge_rate": (1, 4)}`.
        draws: Iterations of each chain after the `warmup`. By default, until converged or `max_draws` (4,000).
        checkpoint: A file that the run keeps up to date, and resumes from if it exists.
        device: `auto`, `cpu`, `gpu`, or `all` to spread the visits over every device.
    """
    check_choice("time_effect", time_effect, TIME_EFFECTS)
    check_choice("outcome", outcome, ("ordinal", "continuous"))
    if sparse not in (True, False):
        raise InputError(f"sparse must be True or False, not {sparse!r}.")
    if max_clusters is not None:
        check_whole("max_clusters", max_clusters, 1, sampler.MAX_SLOTS)
    limit = sampler.MAX_DRAWS if max_draws is None else max_draws
    settings = Settings(seed, chains, warmup, draws, max_draws=limit, checkpoint=checkpoint)
    if draws and max_draws and draws > max_draws:
        raise InputError(f"draws ({draws:,}) is more than max_draws ({max_draws:,}). Give only one of them.")
    chosen = Priors.changed(priors)
    refuse_unused(priors or {}, outcome, time_effect, sparse, max_clusters)
    frame, names = read(data), (_names("items", items), _names("drugs", drugs))
    if len(names[0]) > MAX_ITEMS:
        raise InputError(f"There are {len(names[0]):,} items, past the limit of {MAX_ITEMS}.")
    layout = Layout.learn(
        frame, subject, time, *names, covariates, modifiers, time_effect, outcome == "continuous", categories
    )
    table = layout.table(frame).set_axis(frame.index)
    visits = layout.visits(table)
    flags = _data_flags(layout, visits, len(table))
    with devices.using(device, _SECONDS_A_SCORE * visits.scores.size):
        raw = sampler.sample(layout, visits, chosen, bool(sparse), max_clusters, settings)
        people = len(visits.subjects)
        labels = raw.flat("labels")[:, :people]
        point = partition.point_partition(labels)
        matched = partition.matches(labels, point)
        snapshots = Snapshots.of(raw, people, matched, chosen.concentration)
        waic = likelihood.visit_waic(layout, snapshots, visits)
        posterior, parameter_names = _reported(layout, raw, matched, sparse)
        exposure, typical_columns = _exposure(layout, visits, point)
        probabilities = partition.by_cluster(raw.flat("edges"), matched).mean(axis=0).mT
        if ((probabilities > 0.5) & (exposure < RARE_VISITS)[:, :, None]).any() and sparse:
            flags["rare_drug"] = f"Some selected edges rest on fewer than {RARE_VISITS} visits with the drug."
        return BagelFit(
            arguments={
                "subject": subject,
                "time": time,
                "items": layout.items,
                "drugs": layout.drugs,
                "covariates": covariates,
                "modifiers": modifiers,
                "time_effect": time_effect,
                "outcome": outcome,
                "categories": layout.outcomes.categories,
                "max_clusters": max_clusters,
                "sparse": bool(sparse),
                "priors": dict(vars(chosen)),
            },
            layout=layout,
            priors=chosen,
            posterior=posterior,
            parameter_names=parameter_names,
            snapshots=snapshots,
            sizes=np.bincount(point),
            n_visits=len(visits),
            edge_probabilities=probabilities,
            exposure=exposure,
            typical_columns=typical_columns,
            criteria={"waic": waic.deviance, "waic_se": 2 * waic.se, "p_waic": waic.effective_parameters},
            flags=flags,
            device=devices.name(),
            point_partition=point,
            data=table,
        )


def _names(argument: str, given: Any) -> list[str]:
    names = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else []
    if not names:
        raise InputError(f"{argument} must name at least one column.")
    return names


def _data_flags(layout: Layout, visits: Visits, rows: int) -> dict[str, str]:
    flags, drugs = {}, np.array(layout.drugs)
    taken = visits.drugs[np.isfinite(visits.scores).any(axis=1)]
    if len(unused := drugs[~taken.any(axis=0)]):
        raise InputError(f"The drug '{unused[0]}' is not taken at any visit with a score. Leave it out.")
    if rows > len(visits):
        first = np.setdiff1d(np.arange(rows), visits.rows)[0] + 1
        flags["dropped_rows"] = (
            f"{rows - len(visits):,} of {rows:,} rows lack a subject, time, drug or covariate and were left "
            f"out; the first is row {first}."
        )
    if len(always := drugs[taken.all(axis=0)]):
        flags["drug_always_taken"] = (
            f"Taken at every visit, so that only the prior tells its effect from the covariates': {', '.join(always)}."
        )
    _, first, kind = np.unique(np.packbits(taken, axis=0), axis=1, return_index=True, return_inverse=True)
    if twins := [
        f"{drugs[original]} and {drug}"
        for original, drug in zip(first[kind.ravel()], drugs, strict=True)
        if drugs[original] != drug
    ]:
        flags["drugs_always_together"] = (
            f"Never taken apart, so that their edges cannot be told apart: {'; '.join(twins)}. Keep one of each pair."
        )
    return flags


def _reported(layout: Layout, raw: Posterior, matched: np.ndarray, sparse: bool) -> tuple[Posterior, dict[str, Any]]:
    """The draws that a result keeps, none of which is about a participant."""
    shared, names = sampler.shared_draws(layout, raw.draws)
    effects = partition.by_cluster(raw.flat("covariate_effects"), matched).astype(float)
    effects = layout.covariates.in_own_units(effects * layout.outcomes.units(raw.flat("log_gaps"))[:, None, :, None])
    effects[..., 0] += layout.outcomes.centre
    effects = effects.reshape(*raw.draws["clusters"].shape, *effects.shape[1:]).astype(np.float32)
    names = {name: labels for name, labels in names.items() if labels and (sparse or name != "edge_rate")}
    draws = {name: shared[name] for name in names} | {
        "clusters": raw.draws["clusters"],
        "covariate_effects": effects,
    }
    return replace(raw, draws=draws), names


def _exposure(layout: Layout, visits: Visits, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cluster and drug, the visits with it and their mean effect columns, or everyone's."""
    columns, clusters = layout.effect_columns(visits.modifiers, visits.elapsed), point[visits.person]
    members = [clusters == cluster for cluster in range(point.max() + 1)]
    counts = np.array([visits.drugs[own].sum(axis=0) for own in members])
    sums = np.array([visits.drugs[own].T @ columns[own] for own in members])
    described = (counts > 0) & (np.bincount(point) >= LEAST_DESCRIBED)[:, None]
    means = sums / np.maximum(counts, 1)[:, :, None]
    return counts, np.where(described[:, :, None], means, columns.mean(axis=0))
