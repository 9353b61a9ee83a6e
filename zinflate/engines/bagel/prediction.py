"""What a fit expects of given visits, for people it has seen and for new ones."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from zinflate.data.columns import positions
from zinflate.engines.bagel import likelihood, partition
from zinflate.engines.bagel.design import Layout, Visits
from zinflate.engines.bagel.outcomes import thresholds
from zinflate.engines.bagel.simulation import TRUE_CLUSTER
from zinflate.engines.bagel.snapshots import Snapshots
from zinflate.errors import InputError, check_choice, check_whole, suggestion
from zinflate.sampling.posterior import summarised
lazy from zinflate.engines.bagel.result import BagelFit

KINDS = ("p_symptom", "mean")
PEOPLE_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Placed:
    """Visits, with the slot (draws, subjects) of each of their subjects in each snapshot."""

    visits: Visits
    slots: np.ndarray
    new: np.ndarray  # the subjects whom the fit has not seen


def place(fit: BagelFit, visits: Visits) -> Placed:
    """Known subjects keep their clusters and their first visit's time; others are placed by their scores."""
    slots = np.empty((len(fit.snapshots), len(visits.subjects)), np.int8)
    known, origins = np.full(len(visits.subjects), -1), visits.origins.copy()
    if fit.data is not None and fit.snapshots.labels is not None:
        known = positions(visits.subjects, fit.visits.subjects)
        slots[:, known >= 0] = fit.snapshots.labels[:, known[known >= 0]]
        origins[known >= 0] = fit.visits.origins[known[known >= 0]]
    visits, new = replace(visits, origins=origins), np.intersect1d(np.flatnonzero(known < 0), visits.person)
    for first in range(0, len(new), PEOPLE_AT_ONCE):
        people = new[first : first + PEOPLE_AT_ONCE]
        slots[:, people] = likelihood.draw_slots(fit.layout, fit.snapshots, visits, people)
    return Placed(visits, slots, new)


def visits_of(visits: Visits, subject: Any) -> Visits:
    (person,) = positions(pd.Index([subject], tupleize_cols=False), visits.subjects)
    if person < 0:
        hint = suggestion(subject, visits.subjects) if isinstance(subject, str) else ""
        raise InputError(f"No complete visit has {visits.subjects.name} {subject!r}.{hint}")
    return visits.take(visits.person == person)


def expected(fit: BagelFit, means: np.ndarray, kind: str) -> np.ndarray:
    """The chance of any symptom, or the mean score, from latent means (draws, items, visits)."""
    outcomes = fit.layout.outcomes
    if outcomes.continuous:
        return outcomes.centre[:, None] + fit.units[:, :, None] * means
    if kind == "p_symptom":
        return ndtr(means / math.sqrt(2))
    steps = zip(np.diff(outcomes.values), thresholds(fit.snapshots.log_gaps).T, strict=True)
    return outcomes.values[0] + sum(rise * ndtr((means - cut[:, None, None]) / math.sqrt(2)) for rise, cut in steps)


def predict(fit: BagelFit, table: pd.DataFrame, kind: str | None) -> pd.DataFrame:
    layout, kinds = fit.layout, KINDS[fit.layout.outcomes.continuous :]
    check_choice("kind", kind := kind or kinds[0], kinds)
    placed = place(fit, layout.visits(table))

    def for_part(part: Visits) -> np.ndarray:
        values = expected(fit, fit.snapshots.means(layout.design(part), placed.slots[:, part.person]), kind)
        return np.column_stack(list(summarised(values.mT).values())).reshape(len(part), -1, 3)

    found = np.full((len(table), len(layout.items), 3), np.nan)
    if len(placed.visits):
        found[placed.visits.rows] = np.concatenate(likelihood.in_parts(for_part, placed.visits))
    rows = table[[layout.subject, layout.time]].take(np.arange(len(table)).repeat(len(layout.items)))
    values = pd.DataFrame(found.reshape(-1, 3), columns=["estimate", "lower", "upper"])
    values.insert(0, "item", layout.items * len(table))
    return pd.concat([rows.reset_index(drop=True), values], axis=1)


def drug_effects(fit: BagelFit, visits: Visits, subject: Any) -> pd.DataFrame:
    layout, placed = fit.layout, place(fit, visits_of(visits, subject))
    own, snapshots = placed.visits, fit.snapshots
    coefficients = partition.by_cluster(snapshots.coefficients, placed.slots[:, own.person[:1]])[:, 0]
    blocks = layout.blocks(coefficients * fit.units[:, :, None]).swapaxes(1, 2)
    columns = layout.effect_columns(own.modifiers, own.elapsed)
    index = pd.MultiIndex.from_product([layout.drugs, layout.items, own.time], names=["drug", "item", "time"])
    each = [pd.DataFrame(summarised(block @ columns.T)) for block in blocks.swapaxes(0, 1)]
    table = pd.concat([index.to_frame(index=False), pd.concat(each, ignore_index=True)], axis=1)
    table.insert(3, "taken", np.repeat(own.drugs.T[:, None], len(layout.items), axis=1).ravel())
    table["probability"] = blocks.any(axis=3).mean(axis=0).repeat(len(own))
    return table


def scored(
    layout: Layout,
    snapshot: Snapshots,
    table: pd.DataFrame,
    visits: Visits,
    slots: np.ndarray,
    random: np.random.Generator,
) -> pd.DataFrame:
    """The rows of `visits` with scores drawn under one snapshot, for people in `slots` (1, subjects)."""
    slots = slots[:, visits.person]
    latent = snapshot.means(layout.design(visits), slots) + snapshot.noise(random, len(visits))
    scores = dict(zip(layout.items, layout.outcomes.written(latent[0].T, snapshot.log_gaps[0]), strict=True))
    clusters = partition.clusters_of_slots(snapshot.matched, snapshot.weights.shape[1])[0, slots[0]]
    return table.take(visits.rows).assign(**scores | {TRUE_CLUSTER: clusters}).take(visits.rows.argsort())


def simulate(fit: BagelFit, table: pd.DataFrame, seed: int) -> pd.DataFrame:
    check_whole("seed", seed, 0)
    layout, random = fit.layout, np.random.default_rng(seed)
    placed = place(fit, layout.visits(table.assign(**dict.fromkeys(layout.items, np.nan))))
    draw = random.integers(len(fit.snapshots), size=1)
    snapshot, slots = fit.snapshots.take(draw), placed.slots[draw]
    slots[0, placed.new] = random.choice(snapshot.weights.shape[1], len(placed.new), p=snapshot.weights[0])
    simulated = scored(layout, snapshot, table, placed.visits, slots, random)
    # pandas cannot group or sort by a name that is both a column and a level of the index.
    return simulated.drop(columns=[name for name in table.index.names if name in table.columns])
