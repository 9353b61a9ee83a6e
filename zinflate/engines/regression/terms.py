"""A model's terms as learnt from data: they turn any table's rows into arrays, and name the parameters."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.regression.model import Model
from zinflate.errors import InputError
from zinflate.formula.design import Design, Variable
from zinflate.formula.expressions import expression, quantity
from zinflate.formula.rows import Reader, Rows
from zinflate.formula.settings import settings_of
from zinflate.storage import stored

MAX_EFFECTS = 12


@stored("regression.effect")
@dataclass(frozen=True)
class Effect:
    """One random effect. Effects of one grouping with the same `block` are correlated."""

    part: str
    term: str
    block: str

    @property
    def label(self) -> str:
        return f"{self.part}:{self.term}"


@stored("regression.grouping")
@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor. The columns of `designs`, in order, are the slopes of its `effects`."""

    columns: tuple[str, ...]
    count: int
    effects: tuple[Effect, ...]
    designs: tuple[Design, ...]

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def blocks(self) -> list[list[int]]:
        names = dict.fromkeys(effect.block for effect in self.effects)
        return [[j for j, effect in enumerate(self.effects) if effect.block == name] for name in names]


@dataclass(frozen=True, eq=False)
class Covariates:
    """What the terms make of some rows. Matrices are (columns, rows); `slopes` has one for each grouping."""

    fixed: dict[str, np.ndarray]
    offsets: dict[str, np.ndarray]
    slopes: tuple[np.ndarray, ...]
    trials: np.ndarray

    def joined(self, other: Covariates) -> Covariates:
        """These rows and then the other's."""
        return Covariates(**jax.tree.map(lambda *both: np.concatenate(both, axis=-1), vars(self), vars(other)))

    def take(self, rows: np.ndarray | slice) -> Covariates:
        return Covariates(**jax.tree.map(lambda values: values[..., rows], vars(self)))


@stored("regression.terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """The parameters are each part's coefficients, then for each grouping, finest first, the entries
    of a square `root` whose product `root @ root.T` is the covariance of its effects."""

    model: Model
    designs: dict[str, Design]
    groupings: tuple[Grouping, ...]

    @classmethod
    def learn(
        cls, model: Model, rows: Rows, table: Rows | None = None
    ) -> tuple[Terms, Covariates, tuple[np.ndarray, ...]]:
        """The terms, the covariates of `rows`, and each row's group in each grouping. Knots come from `table`."""
        formulas = model.formulas
        texts = [text for f in formulas.values() for text in (f.fixed, *(term.terms for term in f.random))]
        learnt = {text: Design.learn(text, rows, table) for text in dict.fromkeys(texts)}
        groups: dict[frozenset[str], tuple[str, ...]] = {}
        for formula in formulas.values():
            groups |= {frozenset(term.group): term.group for term in formula.random}
        found = [_learn_grouping(model, rows, group, learnt) for group in groups.values()]
        found.sort(key=lambda entry: -entry[0].count)
        terms = cls(model, {part: learnt[f.fixed][0] for part, f in formulas.items()}, tuple(g for g, _, _ in found))
        fixed = {part: learnt[formula.fixed][1] for part, formula in formulas.items()}
        covariates = Covariates(fixed, offsets(model, rows), tuple(s for _, s, _ in found), trials(model, rows))
        return terms, covariates, tuple(codes for _, _, codes in found)

    def applied(self, rows: Rows) -> tuple[Terms, Covariates, tuple[np.ndarray, ...]]:
        """What `learn` returns, for other rows but with these levels and knots."""
        groups = tuple(group_codes(rows, grouping.columns)[0] for grouping in self.groupings)
        return self.with_groups(groups), self.covariates(rows), groups

    def with_groups(self, groups: tuple[np.ndarray, ...]) -> Terms:
        pairs = zip(self.groupings, groups, strict=True)
        groupings = tuple(dataclasses.replace(grouping, count=int(codes.max()) + 1) for grouping, codes in pairs)
        return dataclasses.replace(self, groupings=groupings)

    @cached_property
    def readers(self) -> dict[str, Reader]:
        """The columns that a prediction needs, and how each is read."""
        designs = [*self.designs.values(), *(d for grouping in self.groupings for d in grouping.designs)]
        return exposure_readers(self.model) | {name: read for d in designs for name, read in d.readers.items()}

    def variables_of(self, name: str) -> list[Variable]:
        """The variables of the fixed terms that use a column."""
        return [variable for d in self.designs.values() for variable in d.variables if name in variable.readers]

    def is_stepwise(self, name: str) -> bool:
        """Whether the column enters through a threshold or a rounding, where a slope means nothing."""
        jumps = (v.levels or (v.width is None and expression(v.text).jumps) for v in self.variables_of(name))
        return name == self.model.trials or any(jumps)

    def settings(self, name: str, rows: Rows) -> list[tuple[str, Any]]:
        """The values to compare a column at, each with a label, the reference first. A measurement has none."""
        return settings_of(name, self.variables_of(name), rows, rows.get(name, self.readers[name]))

    def covariates(self, rows: Rows) -> Covariates:
        matrices = {design: design.matrix(rows) for design in set(self.designs.values())}
        fixed = {part: matrices[design] for part, design in self.designs.items()}
        slopes = tuple(np.vstack([d.matrix(rows) for d in grouping.designs]) for grouping in self.groupings)
        return Covariates(fixed, offsets(self.model, rows), slopes, trials(self.model, rows))

    @cached_property
    def coefficients(self) -> dict[str, slice]:
        return dict(zip(self.designs, _runs(0, [len(d.names) for d in self.designs.values()]), strict=True))

    @cached_property
    def roots(self) -> list[np.ndarray]:
        """For each grouping, the positions (effects, effects) of its root among the parameters."""
        sizes = [len(grouping.effects) for grouping in self.groupings]
        runs = _runs(len(self.labels), [size * size for size in sizes])
        return [np.arange(run.start, run.stop).reshape(size, size) for run, size in zip(runs, sizes, strict=True)]

    @cached_property
    def labels(self) -> list[tuple[str, str]]:
        """The part and term of each coefficient."""
        return [(part, name) for part, design in self.designs.items() for name in design.names]

    @property
    def size(self) -> int:
        return len(self.labels) + sum(root.size for root in self.roots)


def _runs(start: int, lengths: list[int]) -> Iterator[slice]:
    for length in lengths:
        yield slice(start, start := start + length)


def exposure_readers(model: Model) -> dict[str, Reader]:
    """The columns of the offsets and the trials."""
    texts = [text for formula in model.formulas.values() for text in formula.offsets]
    names = [name for text in texts for name in expression(text).readers]
    return dict.fromkeys([*names, model.trials] if isinstance(model.trials, str) else names, quantity)


def offsets(model: Model, rows: Rows) -> dict[str, np.ndarray]:
    return {
        part: np.sum([expression(text).numbers(rows) for text in formula.offsets], axis=0)
        for part, formula in model.formulas.items()
        if formula.offsets
    }


def trials(model: Model, rows: Rows) -> np.ndarray:
    if isinstance(model.trials, str):
        return rows.get(model.trials, quantity)
    return np.broadcast_to(float(model.trials or 1), len(rows))


def group_codes(rows: Rows, names: tuple[str, ...]) -> tuple[np.ndarray, int]:
    """Each row's group, numbered from 0 in the order of the labels, and the number of groups."""
    codes, count = np.zeros(len(rows), np.intp), 1
    for name in names:
        labels = rows.get(name, columns.labels)
        codes, seen = pd.factorize(codes * len(labels.categories) + labels.codes, sort=True)
        count = len(seen)
    return codes, count


def _learn_grouping(
    model: Model, rows: Rows, group: tuple[str, ...], learnt: dict[str, tuple[Design, np.ndarray]]
) -> tuple[Grouping, np.ndarray, np.ndarray]:
    members = [(part, t) for part, f in model.formulas.items() for t in f.random if set(t.group) == set(group)]
    effects = tuple(
        Effect(part, name, str(term.tag) if term.correlated else f"{term.tag} {name}")
        for part, term in members
        for name in learnt[term.terms][0].names
    )
    codes, count = group_codes(rows, group)
    grouping = Grouping(group, count, effects, tuple(learnt[term.terms][0] for _, term in members))
    labels = [effect.label for effect in effects]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"The random effect '{repeated[0]}' of '{grouping.name}' is in the model twice.")
    if not 1 <= len(effects) <= MAX_EFFECTS:
        raise InputError(f"'{grouping.name}' has {len(effects)} random effects; it needs from 1 to {MAX_EFFECTS}.")
    if count < 2:
        raise InputError(f"'{grouping.name}' has one group in the rows used; a random effect needs several.")
    return grouping, np.vstack([learnt[term.terms][1] for _, term in members]), codes
