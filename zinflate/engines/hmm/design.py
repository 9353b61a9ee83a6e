"""From formulas and cells to the arrays that the kernels take."""

import itertools
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.hmm.cells import Cells, readers_of, replaced_columns
from zinflate.engines.hmm.specification import CHANGE_SHAPES, LAGS, PREVIOUS, Specification
from zinflate.engines.hmm.timeline import Timeline, change_candidates, read_timeline
from zinflate.errors import InputError
from zinflate.formula.design import INTERCEPT, Design, columns_of
from zinflate.formula.rows import Rows
from zinflate.formula.whitening import whiten
from zinflate.storage import stored
from zinflate_kernels.distributions import Distribution
from zinflate_kernels.hmm.autoregression import Autoregression
from zinflate_kernels.hmm.markov import HiddenMarkov
from zinflate_kernels.hmm.panel import Columns, Panel
from zinflate_kernels.hmm.parameters import Model

MAX_PARAMETERS = 400
MAX_NUMBERS = 1_000_000_000
_log_constant = jax.jit(Distribution.log_constant, static_argnums=0)


@stored("hmm.part")
@dataclass(frozen=True, eq=False)
class Part:
    """One linear predictor, with the intercept first.

    Column j is the design's column `kept[j]`, times `origins[h, j]` after the history of states h.
    `transform` turns coefficients of uncorrelated, standardised columns into those of these.
    `standardising` turns those of these into the ones that the default priors are for; old files have none.
    """

    design: Design
    kept: np.ndarray
    names: tuple[str, ...]
    origins: np.ndarray
    transform: np.ndarray
    aliased: tuple[str, ...]
    standardising: np.ndarray | None = None


@stored("hmm.layout")
@dataclass(frozen=True, eq=False)
class Layout:
    """What a fit learnt about the data's form. `points` and `band` are those of an `Autoregression`.

    `replaced` names the data's columns that gave way to the model's own; old files do not say.
    """

    specification: Specification
    step: float
    candidates: tuple[float, ...]
    parts: dict[str, Part]
    points: int = 24
    band: int | None = None
    replaced: tuple[str, ...] | None = None

    @property
    def model(self) -> Model:
        given = self.specification
        widths = len(self.parts["mean"].names) - 1, len(self.parts["zero"].names) - 1
        if given.model != "hmm":
            order = given.order * (given.model == "ar_error")
            return Autoregression(given.distribution, order, widths, self.points, self.band or self.points)
        return HiddenMarkov(
            given.distribution,
            given.states,
            given.order,
            tuple(map(tuple, self.parts["transition"].origins.tolist())),
            widths,
            given.subject_effects,
            given.emission_lag,
            given.amount_family if given.amount is not None else None,
            given.prior == "paper",
        )


@dataclass(frozen=True, eq=False)
class Series:
    """One data set, laid out. Of its cells, the `usable` have all that a count's law needs."""

    layout: Layout
    cells: Cells
    panel: Panel
    usable: np.ndarray
    # The cells whose count is left out for a missing covariate or no exposure.
    dropped: np.ndarray

    @property
    def timeline(self) -> Timeline:
        return self.cells.timeline

    @property
    def subjects(self) -> int:
        return len(self.timeline.labels)

    @property
    def observed(self) -> np.ndarray:
        return self.usable & ~np.isnan(self.cells.count)


def learn(frame: pd.DataFrame, specification: Specification, stated: bool = False) -> Series:
    """With `stated` parameters, a transition term is kept though no count could inform it."""
    timeline = read_timeline(frame, specification, specification.step)
    cells, candidates = Cells(frame, specification, timeline), change_candidates(timeline, specification)
    usable = _usable(cells)[2]
    observed = usable & ~np.isnan(cells.count)
    # Without any count, the data are a design to simulate on.
    needed, informative = _needed(cells, usable), observed if observed.any() else usable
    if not informative.any():
        raise InputError("No row has a count and all that the model needs beside it.")
    # A move after a subject's last count says nothing about the transitions.
    last = np.maximum.reduceat(np.where(informative, timeline.position, 0), timeline.starts)[timeline.subject]
    moves = stated | (timeline.position + specification.emission_lag <= last)
    rows = cells.under(candidates[len(candidates) // 2] if candidates else None)
    parts = {
        part: _learn_part(part, cells, rows, needed[part], moves if part == "transition" else informative)
        for part in specification.terms
    }
    layout = Layout(specification, timeline.step, candidates, parts, replaced=replaced_columns(cells, candidates))
    if layout.model.size > MAX_PARAMETERS:
        raise InputError(f"The model has {layout.model.size:,} parameters, past the limit of {MAX_PARAMETERS}.")
    return lay_out(layout, cells)


def read_cells(frame: pd.DataFrame, layout: Layout) -> Cells:
    cells = Cells(frame, layout.specification, read_timeline(frame, layout.specification, layout.step))
    if layout.replaced is not None:
        replaced_columns(cells, layout.candidates, layout.replaced)
    return cells


def lay_out(layout: Layout, cells: Cells) -> Series:
    specification, timeline = layout.specification, cells.timeline
    trials, offset, usable, unlagged = _usable(cells)
    counted = ~np.isnan(cells.count)
    needed = _needed(cells, usable)
    built = {part: _columns(part, layout, cells, needed[part]) for part in layout.parts}
    count = timeline.grid(np.where(usable & counted, cells.count, 0.0))
    trials, offset = (_by_time(timeline, values, usable, fill) for values, fill in ((trials, 1), (offset, 0)))
    log_amount = has_amount = None
    if specification.amount is not None:
        has_amount = timeline.grid(~np.isnan(cells.amount))
        log_amount = timeline.grid(np.nan_to_num(np.log(cells.amount)))
    constant = np.asarray(_log_constant(specification.distribution, count, trials))
    panel = Panel(
        count, timeline.grid(usable & counted), trials, offset, constant, log_amount, has_amount,
        built["mean"], built["zero"], built.get("transition", built["zero"]),
    )  # fmt: skip
    return Series(layout, cells, panel, usable, counted & ~unlagged)


def lay_out_ahead(layout: Layout, cells: Cells, steps: int) -> tuple[Series, np.ndarray]:
    """The series with `steps` times after each subject's last count, and which cells those are."""
    timeline = cells.timeline
    known = np.maximum.reduceat(np.where(np.isnan(cells.count), 0, timeline.position + 1), timeline.starts)
    timeline = timeline.lengthened(known + steps)
    cells, past = (
        Cells(cells.frame, cells.specification, timeline),
        timeline.position - known[timeline.subject],
    )
    ahead = (past >= 0) & (past < steps)
    for part in ("mean", "zero"):
        cells.require(readers_of(cells.specification, part), ahead, "and the forecast needs it")
    series = lay_out(layout, cells)
    if (unexposed := ahead & ~series.usable).any():
        raise InputError(f"There is no exposure to forecast for {timeline.describe(int(unexposed.argmax()))}.")
    return series, ahead


def _usable(cells: Cells) -> tuple[np.ndarray, ...]:
    """Trials, offsets, the usable cells, and those that would be but for a missing earlier count."""
    specification = cells.specification
    missing = cells.rows.missing(readers_of(specification, "mean") | readers_of(specification, "zero"))
    trials, offset, exposed = cells.exposure(~missing)
    lags = LAGS[: specification.order] if specification.model == "lagged" else ()
    return trials, offset, exposed & ~cells.rows.missing(dict.fromkeys(lags, columns.numbers)), exposed


def _needed(cells: Cells, counted: np.ndarray) -> dict[str, np.ndarray]:
    """The cells at which each part is evaluated."""
    arrivals = cells.timeline.position > 0
    if cells.specification.model == "hmm":
        cells.require(readers_of(cells.specification, "transition"), arrivals, "and every transition needs it")
    return {"mean": counted, "zero": counted, "transition": arrivals}


def _with_previous(rows: Rows, states: int, previous: np.ndarray | int) -> Rows:
    codes = np.broadcast_to(previous, len(rows))
    return rows.replace(PREVIOUS, codes * 1.0 if states == 2 else pd.Categorical.from_codes(codes, range(states)))


def _matrices(design: Design, rows: Rows, states: int) -> np.ndarray:
    """(previous states, columns, rows); one previous state for a part that has no use for it."""
    if PREVIOUS not in design.readers or not states:
        return design.matrix(rows)[None]
    return np.stack([design.matrix(_with_previous(rows, states, state)) for state in range(states)])


def _learn_part(part: str, cells: Cells, rows: Rows, needed: np.ndarray, counted: np.ndarray) -> Part:
    specification, rows = cells.specification, rows.where(needed)
    states = specification.states if part == "transition" else 0
    if (moves := counted[needed].sum()) < states:
        raise InputError(f"The data hold {moves} transitions, too few for {states} states.")
    sample = _with_previous(rows, states, np.arange(len(rows)) % states) if states else rows
    design = Design.learn(specification.terms[part], sample, Rows(cells.frame))[0]
    if design.names[:1] != (INTERCEPT,):
        raise InputError(f"The {part} formula must keep its intercept.")
    names, matrices = list(design.names), _matrices(design, rows, states)
    base = matrices[np.abs(matrices).sum(2).argmax(0), np.arange(len(names))]
    origins = np.round((matrices * base).sum(2) / np.maximum((base * base).sum(1), 1e-300), 12)
    if (tangled := ~np.isclose(origins[..., None] * base, matrices).all((0, 2))).any():
        raise InputError(f"The term '{names[tangled.argmax()]}' must be a product with '{PREVIOUS}', as in x:previous.")
    source = np.arange(len(names))
    if states and specification.order == 2:
        older, newer = np.array(list(itertools.product(range(states), repeat=2))).T
        own = [index for index, name in enumerate(names) if is_persistence(name)]
        names += [names[index].replace(PREVIOUS, PREVIOUS + "2") for index in own]
        source, origins = np.append(source, own), np.hstack([origins[newer], origins[older][:, own]])
    # Columns that are constant within a subject go first, where they cost the least.
    changing = _changes(base, cells.timeline.subject[needed])[source]
    order = np.argsort(
        [
            2 * changes + (name != INTERCEPT and not is_persistence(name))
            for name, changes in zip(names, changing, strict=True)
        ],
        kind="stable",
    )
    base = base[:, counted[needed]]
    whitening = whiten(np.hstack([origin[order, None] * base[source[order]] for origin in origins]))
    kept, left_out = order[~whitening.aliased], order[whitening.aliased]
    kept_names = tuple(names[index] for index in kept)
    return Part(
        design,
        source[kept],
        kept_names,
        origins[:, kept],
        whitening.transform[~whitening.aliased],
        tuple(names[index] for index in left_out),
        _standardising(specification, kept_names, base[source[kept]], origins[:, kept]),
    )


def _standardising(
    specification: Specification, names: tuple[str, ...], values: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """To coefficients of a step between a column's two values, or of one SD, and intercepts at the columns' means."""
    matrix, intercepts = np.eye(len(names)), [name == INTERCEPT or is_persistence(name) for name in names]
    # The terms of a change point are in steps of time, whatever the data's units.
    made = CHANGE_SHAPES["quadratic"] if specification.change_point is not None else []
    for index, (name, column) in enumerate(zip(names, values, strict=True)):
        if intercepts[index] or all(is_persistence(factor) or factor in made for factor in name.split(":")):
            continue
        ends = column.min(), column.max()
        two = ((column == ends[0]) | (column == ends[1])).all()
        centre, unit = (min(ends, key=abs), ends[1] - ends[0]) if two else (column.mean(), column.std())
        matrix[index, index] = unit or abs(centre)
        matrix[intercepts, index] = centre * np.linalg.lstsq(origins[:, intercepts], origins[:, index])[0]
    return matrix


def is_persistence(name: str) -> bool:
    """Whether a column is the main effect of an earlier state."""
    return name.partition("[")[0] in (PREVIOUS, PREVIOUS + "2") and ":" not in name


def _changes(matrix: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Which columns (..., cells) change within any subject."""
    return ((matrix[..., 1:] != matrix[..., :-1]) & (subject[1:] == subject[:-1])).any(-1)


def _by_time(timeline: Timeline, values: np.ndarray, needed: np.ndarray, fill: float) -> np.ndarray:
    """(T, N), or (1, N) if `values` are constant within each subject."""
    if _changes(values[needed], timeline.subject[needed]):
        return timeline.grid(values, fill)
    constant = np.full((1, timeline.shape[1]), float(fill))
    constant[0, timeline.subject[needed]] = values[needed]
    return constant


def _columns(name: str, layout: Layout, cells: Cells, needed: np.ndarray) -> Columns:
    part, timeline, specification = layout.parts[name], cells.timeline, layout.specification
    states = specification.states if name == "transition" else 0
    shifts = layout.candidates and not {"post", "post_weeks"}.isdisjoint(columns_of(specification.terms[name]))
    candidates = layout.candidates if shifts else (None,)
    if len(candidates) * len(part.kept) * np.prod(timeline.shape) > MAX_NUMBERS:
        raise InputError(
            f"The {name} part needs more than the limit of {MAX_NUMBERS:,} numbers. Use fewer terms or fewer "
            "candidates for the change_point."
        )
    # The kernels hold the intercepts of the mean and the zero part apart from the columns.
    kept, subject = part.kept[0 if states else 1 :], timeline.subject[needed]

    def matrix(candidate: float | None) -> np.ndarray:
        matrices = _matrices(part.design, cells.under(candidate).where(needed), states)
        return matrices[np.abs(matrices).sum(2).argmax(0)[kept], kept]

    values = np.stack([matrix(candidate) for candidate in candidates])
    changing = _changes(values, subject).any(0) | (values != values[0]).any((0, 2))
    split = int(np.append(changing, True).argmax())
    fixed = np.zeros((split, timeline.shape[1]))
    varying = np.zeros((len(candidates), len(kept) - split, *timeline.shape))
    fixed[:, subject] = values[0, :split]
    varying[:, :, timeline.position[needed], subject] = values[:, split:]
    return Columns(fixed, varying)
