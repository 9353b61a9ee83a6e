"""Rank candidate regimens for one person."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.bagel import partition, prediction
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.sampling.posterior import summarised
lazy from zinflate.engines.bagel.result import BagelFit

MAX_REGIMENS = 5_000
REGIMENS_AT_ONCE = 256
# A drug taken at fewer of a cluster's visits has effects that rest mostly on the prior.
RARE_VISITS = 20
NO_DRUG = "none"

Regimen = str | Iterable[str]
type Regimens = Sequence[Regimen] | Mapping[str, Regimen] | pd.DataFrame
Choices = Sequence[tuple[int, Sequence[str]]]
Weights = Mapping[str, float] | Sequence[str]


def _drugs(regimen: Any, known: list[str]) -> list[str]:
    if isinstance(regimen, str):
        parts = [regimen] if regimen in known else [part.strip() for part in regimen.split("+")]
        regimen = [] if regimen not in known and parts in ([""], [NO_DRUG]) else parts
    if isinstance(regimen, Mapping | pd.Series):
        if any(value not in (0, 1) for _, value in regimen.items()):
            raise InputError(f"A regimen must give each drug 0 or 1, not {dict(regimen)}.")
        _drugs(list(regimen.keys()), known)
        regimen = [drug for drug, taken in regimen.items() if taken]
    listed = list(regimen) if isinstance(regimen, Iterable) else [regimen]
    for drug in listed:
        check_choice("A regimen's drug", drug, known)
    return [drug for drug in known if drug in listed]


def _combined(choose: Choices, known: list[str]) -> list[list[str]]:
    if not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in choose):
        raise InputError('choose takes pairs of a number and drugs, as in [(2, ["a", "b", "c"]), (1, ["d", "e"])].')
    groups = [(count, _drugs(drugs, known)) for count, drugs in choose]
    for count, drugs in groups:
        check_whole(f"The number to choose from {', '.join(drugs)}", count, 0, len(drugs))
    _check_count(math.prod(math.comb(len(drugs), count) for count, drugs in groups))
    picks = itertools.product(*(itertools.combinations(drugs, count) for count, drugs in groups))
    return [joined for pick in picks if len(set(joined := list(itertools.chain(*pick)))) == len(joined)]


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_REGIMENS:
        raise InputError(f"There are {count:,} regimens to rank; there must be from 1 to {MAX_REGIMENS:,}.")


def candidates(known: list[str], regimens: Regimens | None, choose: Choices | None) -> dict[str, list[str]]:
    """Each regimen's drugs, by its name."""
    if (regimens is None) == (choose is None):
        raise InputError("Give either regimens, a list of them, or choose, such as two of these and one of those.")
    given: Any = _combined(choose, known) if choose is not None else regimens
    if isinstance(given, pd.DataFrame):
        given = given.to_dict("records") if isinstance(given.index, pd.RangeIndex) else dict(given.iterrows())
    if isinstance(given, Mapping):
        named = {str(name): _drugs(regimen, known) for name, regimen in given.items()}
    else:
        lists = [_drugs(regimen, known) for regimen in ([given] if isinstance(given, str) else given)]
        named = {" + ".join(drugs) or NO_DRUG: drugs for drugs in lists}
    _check_count(len(named))
    return named


def item_weights(items: list[str], weights: Weights | None) -> np.ndarray:
    if not isinstance(weights, Mapping):
        weights = dict.fromkeys(items if weights is None else [weights] if isinstance(weights, str) else weights, 1.0)
    for item in weights:
        check_choice("A weighted item", item, items)
    values = pd.to_numeric(pd.Series([weights.get(item, 0.0) for item in items]), errors="coerce").to_numpy(float)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise InputError(f"The items' weights must be numbers of 0 or more, not all 0, but are {dict(weights)}.")
    return values


def recommend(
    fit: BagelFit,
    table: pd.DataFrame,
    subject: Any,
    named: dict[str, list[str]],
    weights: np.ndarray,
    time: float | None,
) -> pd.DataFrame:
    layout, snapshots = fit.layout, fit.snapshots
    # A row without scores may be the visit to plan for, whose drugs are not yet known.
    unscored = np.isnan(layout.outcomes.read(table)).all(axis=1)
    drugs = {drug: columns.numbers(table, drug) for drug in layout.drugs}
    table = table.assign(**{drug: np.where(unscored & np.isnan(taken), 0, taken) for drug, taken in drugs.items()})
    placed = prediction.place(fit, prediction.visits_of(layout.visits(table), subject))
    last = placed.visits.take([-1])
    if time is None:
        time = last.time[0] + layout.gap * np.isfinite(last.scores).any()
    elif not isinstance(time, int | float | np.number) or not last.origins[last.person[0]] <= time < math.inf:
        raise InputError(f"time must be a number, no earlier than the subject's first visit, not {time!r}.")
    # Through the table, so that a covariate which is a function of time moves with it.
    planned = layout.visits(table.take(last.rows).assign(**{layout.time: time}))
    planned = replace(planned, origins=last.origins[last.person])
    taken = np.array([[drug in regimen for drug in layout.drugs] for regimen in named.values()])
    slots, risks, by_item = placed.slots[:, last.person], [], []
    for part in np.split(taken, range(REGIMENS_AT_ONCE, len(taken), REGIMENS_AT_ONCE)):
        design = layout.design(replace(planned.take([0] * len(part)), drugs=part))
        values = prediction.expected(fit, snapshots.means(design, slots.repeat(len(part), axis=1)), "p_symptom")
        risks.append(weights @ values)
        by_item.append(values.mean(axis=0))
    risk = np.hstack(risks)
    # Regimens that differ only in drugs without edges tie, and share the draw.
    best = risk <= risk.min(axis=1, keepdims=True) + 1e-6 * np.ptp(risk, axis=1, keepdims=True)
    clusters = partition.by_cluster(partition.clusters_of_slots(snapshots.matched, snapshots.weights.shape[1]), slots)
    exposure = np.vstack([np.zeros(len(layout.drugs)), fit.exposure])[np.bincount(clusters.ravel()).argmax()]
    rare = [drug for drug, visits in zip(layout.drugs, exposure, strict=True) if visits < RARE_VISITS]
    ranking = pd.DataFrame({"regimen": list(named), **summarised(risk)}).rename(columns={"estimate": "risk"})
    ranking["p_best"] = (best / best.sum(axis=1, keepdims=True)).mean(axis=0)
    ranking["rarely_taken"] = [", ".join(drug for drug in regimen if drug in rare) for regimen in named.values()]
    each = pd.DataFrame(np.hstack(by_item).T, columns=[f"risk[{item}]" for item in layout.items])
    return pd.concat([ranking, each], axis=1).sort_values("risk", kind="stable", ignore_index=True)
