"""New subjects' counts on the times and covariates of a table."""

import numpy as np
import pandas as pd

from zinflate.engines.hmm.design import Series
from zinflate.engines.hmm.estimate import Estimate
from zinflate.errors import InputError
from zinflate.formula.expressions import expression
from zinflate_kernels.hmm import paths


def simulate(series: Series, estimate: Estimate, seed: int) -> pd.DataFrame:
    """The series' table with new counts, drawn at the point estimate, and a column `true_state`."""
    given, model, timeline = series.layout.specification, series.layout.model, series.timeline
    response = expression(given.formulas["mean"].response or "")
    if response.column is None:
        raise InputError(f"To simulate, the count must be a column, not the expression '{response.text}'.")
    if given.prior == "paper" and given.subject_effects:
        raise InputError("The paper's prior pools nothing, so it has no population to draw new subjects from.")
    random = np.random.default_rng(seed)
    scenario = paths.Scenario(estimate.point, estimate.change.argmax(), random.standard_normal((2, timeline.shape[1])))
    unseen = series.panel._replace(observed=np.zeros(timeline.shape, bool))
    new = paths.replicate(model, scenario, unseen, random.integers(2**62))
    cell = timeline.starts[timeline.row_subject] + timeline.row_position
    drawn = (series.observed if series.observed.any() else series.usable)[cell]
    count = np.where(drawn, timeline.cells(new.counts)[cell], np.nan)
    frame = series.cells.frame.copy()
    frame[response.column] = count.astype(np.int64) if drawn.all() else count
    if new.amount is not None:
        frame[given.amount] = np.where(count > 0, timeline.cells(new.amount)[cell], np.nan)
    return frame.assign(true_state=timeline.cells(new.path)[cell])
