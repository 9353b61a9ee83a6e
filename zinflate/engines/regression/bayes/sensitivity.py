"""Prior sensitivity by power scaling: reweight the draws as if the prior counted half, or double."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from zinflate.engines.regression.prediction import require_converged
from zinflate.engines.regression.quantities import quantities, values_of
from zinflate.errors import InputError
lazy from zinflate.engines.regression.result import RegressionFit

POWERS = {"weaker": 0.5, "stronger": 2.0}


def sensitivity(fit: RegressionFit) -> pd.DataFrame:
    """`shift` is the larger of the two moves, in posterior SDs; `ess` is the lesser effective sample size."""
    require_converged(fit)
    if fit.bayes is None or fit.estimates.draws is None:
        raise InputError("Prior sensitivity needs a fit with method bayes.")
    values, listed = values_of(fit.terms, fit.estimates.draws.T), quantities(fit.terms)
    weights = {name: softmax((power - 1) * fit.bayes.log_prior) for name, power in POWERS.items()}
    table = pd.DataFrame(
        {"part": [q.part for q in listed], "term": [q.term for q in listed], "estimate": values.mean(axis=1)}
    )
    table = table.assign(**{name: values @ own for name, own in weights.items()})
    table["shift"] = table[list(POWERS)].sub(table.estimate, axis=0).abs().max(axis=1) / values.std(axis=1)
    table["ess"] = min(1 / (own @ own) for own in weights.values())
    return table.drop(np.flatnonzero(fit.estimates.aliased)).reset_index(drop=True)
