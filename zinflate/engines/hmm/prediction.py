"""Each row's expected count, or its chance of zero, given the subject's earlier counts."""

import jax
import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from zinflate.device import compiled, side_by_side
from zinflate.engines.hmm.integration import Anchors
from zinflate.engines.hmm.intervals import blank_where_undetermined, described
from zinflate.engines.hmm.lattice import SPREAD_EVENLY
from zinflate.engines.hmm.subjects import SCENARIOS, Subjects
from zinflate.errors import InputError
from zinflate.sampling.posterior import summarised
from zinflate_kernels.hmm import paths
from zinflate_kernels.hmm.prediction import Points, predict

_BATCHES, _POINTS, _DRAWS = 64, 128, 8
# The points spread this much wider than the effects, to reach unusual subjects.
_WIDTH = 1.5
# The effective points for each of many draws of the parameters, and for each of a few sums at one estimate.
_ENOUGH, _PLENTY, _REPEATS = 12.0, 100.0, 8


def prediction_table(subjects: Subjects, kind: str) -> pd.DataFrame:
    series, estimate, model = subjects.series, subjects.estimate, subjects.integrator.model
    if model.subject_effects and "spread" not in model.groups:
        raise InputError("The paper's prior pools nothing, so it cannot predict first counts. Use forecast.")
    timeline, cells = series.timeline, series.timeline.row_cell
    count = SCENARIOS // (1 if series.subjects <= 200 else 4 if series.subjects <= 10_000 else 8)
    share = kind == "p_zero" or model.distribution.bounded
    most = 1.0 if kind == "p_zero" else timeline.cells(np.broadcast_to(series.panel.trials, timeline.shape))[cells]

    def linked(anchors: Anchors) -> np.ndarray:
        values = _of_typical_subject(subjects, kind, anchors).clip(1e-300)
        return logit((values / most).clip(max=1 - 1e-16)) if share else np.log(values)

    if model.subject_effects:
        means, draws = _over_effects(subjects, kind, estimate.uncertain.spaced(count // 2))
        if not estimate.pure_posterior:
            means = _over_effects(subjects, kind, estimate.anchors.spaced(count // 2))[0]
        found = summarised(draws) | {"estimate": means.mean(0)}
        if estimate.boundaries:
            found = blank_where_undetermined(found, linked(estimate.along_flat))
    else:
        found = described(estimate, linked, lambda x: most * expit(x) if share else np.exp(x), count)
    known = {name: np.where(series.usable[cells], values, np.nan) for name, values in found.items()}
    return pd.DataFrame(known, series.cells.frame.index)


def _of_typical_subject(subjects: Subjects, kind: str, anchors: Anchors) -> np.ndarray:
    """The value (anchors, rows) with any effects at their means."""
    timeline, model, panel = subjects.series.timeline, subjects.integrator.model, subjects.integrator.panel

    def at(anchor: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        found = paths.expect(model, paths.Scenario(*anchor, np.zeros((2, panel.subjects))), panel)
        return timeline.cells(getattr(found, kind))[timeline.row_cell]

    return np.stack(side_by_side(at, zip(*anchors, strict=True)))


def _over_effects(subjects: Subjects, kind: str, anchors: Anchors) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the effects (anchors, rows), and draws of the value (draws, rows)."""
    series, timeline, integrator = subjects.series, subjects.series.timeline, subjects.integrator
    program, alone = compiled(predict, integrator.model, kind), len(anchors.values) == 1
    wanted = jax.device_put(timeline.grid(series.usable & (timeline.row >= 0)))
    calls = list(zip(*anchors, strict=True)) * (_REPEATS if alone else 1)

    def at(number: int) -> list[np.ndarray]:
        random = np.random.default_rng([series.layout.specification.seed, number])
        shares = (np.outer(SPREAD_EVENLY, np.arange(_BATCHES * _POINTS)) + random.uniform(size=(2, 1))) % 1
        normal = ndtri(shares).reshape(2, _BATCHES, _POINTS).swapaxes(0, 1)
        noise = random.gumbel(size=(_BATCHES, _DRAWS, _POINTS))
        log_weight = (1 - _WIDTH**2) * (normal**2).sum(1) / 2
        points = Points(_WIDTH * normal, log_weight, noise, np.array(_PLENTY if alone else _ENOUGH))
        found = program(*calls[number], integrator.panel, wanted, points)
        return [timeline.cells(part)[timeline.row_cell].T for part in found]

    means, draws = zip(*side_by_side(at, range(len(calls))), strict=True)
    return np.stack(means), np.concatenate(draws)
