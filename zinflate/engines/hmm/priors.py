"""The priors, which under the default set do not depend on the units of a covariate, an offset or an amount."""

import numpy as np
from scipy.special import logsumexp

from zinflate.engines.hmm.design import Series
from zinflate.engines.hmm.parameters import by_parameter, names_of, quantity_of
from zinflate_kernels.hmm.parameters import Prior

# Standard deviations of the normal priors, as (default, paper). A spread's is half-normal.
_SCALES = {
    "trans_intercept": (5.0, 10.0),
    "persistence": (5.0, 10.0),
    "persistence2": (5.0, 10.0),
    "trans_coef": (2.5, 10.0),
    "zero_intercept": (5.0, 10.0),
    "mean_coef": (2.5, 10.0),
    "log_dispersion": (2.5, 2.5),
    "mu_low": (1.5, np.inf),
    "mu_log_gap": (0.5, np.inf),
    "sd_low": (0.5, 0.5),
    "sd_log_gap": (0.5, 0.5),
    "log_amount": (10.0, 10.0),
    "log_amount_spread": (1.5, 1.5),
    "mean_intercept": (10.0, 10.0),
    "sd_error": (1.0, 1.0),
}


def prior_of(series: Series) -> Prior:
    layout = series.layout
    given, quantities = layout.specification, [quantity_of(name) for name in names_of(layout)]
    paper = given.prior == "paper"
    scales = {quantity: pair[paper] for quantity, pair in _SCALES.items()}
    if given.model != "hmm":
        scales["mean_coef"] = 10.0
    sd = given.prior_scale * np.array([scales.get(quantity, np.inf) for quantity in quantities])
    rate = given.lasso * (np.array(quantities) == "zero_coef")
    centres = {} if paper else _centres(series)
    return Prior(
        np.eye(len(sd)) if paper else by_parameter(layout, "standardising"),
        np.array([centres.get(quantity, 0.0) for quantity in quantities]),
        sd**-2.0,
        rate,
        np.array(float(given.method == "bayes")),
        # The search for a mode rounds the lasso's corner; sampling sets the rounding to nearly 0.
        np.array(0.5 / given.lasso),
    )


def _centres(series: Series) -> dict[str, float]:
    """The log of the overall rate (for a bounded count, even odds at the mean offset), and of the typical amount."""
    panel = series.panel
    offset = np.broadcast_to(panel.offset, panel.counts.shape)[panel.observed]
    bounded = series.layout.specification.distribution.bounded
    level = -offset.mean() if bounded else np.log(panel.counts.sum()) - logsumexp(offset)
    amount = 0.0 if panel.has_amount is None else panel.log_amount[panel.has_amount & panel.observed].mean()
    return {"mu_low": level, "mean_intercept": level, "log_amount": amount}
