"""The true value of each parameter that a candidate hidden Markov model estimates."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from zinflate.engines.hmm.design import Layout, is_persistence, read_cells
from zinflate.engines.hmm.parameters import names_of, quantity_of
from zinflate.engines.hmm.specification import PREVIOUS
from zinflate.engines.matching import Columns, Predictor, mixed_parts, true_coefficients, unlike_parts
from zinflate.formula.design import INTERCEPT
from zinflate.formula.rows import Rows

_PREFIXES = {"mean": "mean", "zero": "zero", "transition": "trans"}
# The part whose scale each other quantity is on, and those that are its level where all covariates are 0.
_PARTS = {
    "mean": r"(mu|sd)_.*",
    "zero": r"zero_.*",
    "transition": r"trans_.*|persistence2?",
    "dispersion": r"log_dispersion",
}
_LEVELS = r"mu_low|zero_intercept|trans_intercept|persistence"


def true_values(
    truth: Layout, values: Mapping[str, float], candidate: Layout, data: pd.DataFrame, randomised: Collection[str]
) -> dict[str, float]:
    """NaN where a parameter has no counterpart in the truth."""
    true, own = truth.specification, candidate.specification
    found = dict.fromkeys(names_of(candidate), np.nan)
    if own.model != "hmm":
        return found
    unlike, mixed = unlike_parts(true.distribution, own.distribution), mixed_parts(true.distribution, own.distribution)
    same_states = true.states == own.states
    for name in found if same_states else ():
        if not any(re.fullmatch(_PARTS[part], quantity_of(name)) for part in unlike):
            found[name] = values.get(name, np.nan)
    unlike |= set() if same_states else {"transition"}
    true_rows, own_rows = _rows(truth, candidate, data)
    predictors: dict[str, Predictor] = {}
    for key, (part, names) in _coefficients(truth).items():
        predictors[key] = Columns.of(truth.parts[part].design, true_rows), np.array([values.get(n, 0.0) for n in names])
    for key, (part, names) in _coefficients(candidate).items():
        design = candidate.parts[part].design
        stands_for = None if part in unlike else key
        solved = true_coefficients(predictors, stands_for, Columns.of(design, own_rows), part in mixed, randomised)
        found |= {name: float(value) for name, value in zip(names, solved, strict=True) if name in found}
        # Terms with another origin or reference level move the part's level, which then has no true value.
        shifts = (
            value for term, value in zip(design.names, solved, strict=True) if term == INTERCEPT or is_persistence(term)
        )
        if part not in mixed and any(shifts):
            levels = [name for name in found if re.fullmatch(_LEVELS, quantity_of(name))]
            found |= {name: np.nan for name in levels if re.fullmatch(_PARTS[part], quantity_of(name))}
    return found


def _coefficients(layout: Layout) -> dict[str, tuple[str, list[str]]]:
    """Each linear predictor's part, and the name that each of its columns would have as a coefficient."""
    states, found = layout.specification.states, {}
    for part, prefix in _PREFIXES.items():
        for to in [f",{state}" for state in range(1, states)] if part == "transition" and states > 2 else [""]:
            found[part + to] = part, [f"{prefix}_coef[{name}{to}]" for name in layout.parts[part].design.names]
    return found


def _rows(truth: Layout, candidate: Layout, data: pd.DataFrame) -> list[Rows]:
    """The same complete cells as each model sees them, with previous states drawn at random."""
    each, complete = [], np.array(True)
    for layout in (truth, candidate):
        # A change point that is estimated is taken to be found.
        known = [time for time in truth.candidates if time in layout.candidates] or list(layout.candidates)
        rows, states = read_cells(data, layout).under(known[0] if known else None), layout.specification.states
        previous = (np.random.default_rng(0).random(len(rows)) * states).astype(int)
        each.append(rows.replace(PREVIOUS, previous * 1.0 if states == 2 else pd.Categorical(previous, range(states))))
        for part in layout.parts.values():
            complete = complete & ~each[-1].missing(part.design.readers)
    return [rows.where(complete) for rows in each]
