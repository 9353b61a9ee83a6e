"""Estimates and 95% intervals of smooth functions of the parameters."""

from collections.abc import Callable

import numpy as np

from zinflate.engines.hmm.estimate import FLAT_STEP, STEP, Estimate
from zinflate.engines.hmm.integration import Anchors
from zinflate.inference.covariance import Covariance
from zinflate.inference.student import critical_values
from zinflate.sampling.posterior import summarised

Function = Callable[[Anchors], np.ndarray]
# An interval allows for the likeliest change points, up to this much probability.
_CHANGE_POINTS = 0.99


def described(
    estimate: Estimate, linked: Function, unlink: Callable[[np.ndarray], np.ndarray], draws: int
) -> dict[str, np.ndarray]:
    """Of the quantities `unlink(linked(anchors))`, each (anchors, quantities), where the link is a log or a logit.

    A maximum's jackknife gives t intervals on the scale of the link. Any other fit takes at most `draws` draws.
    """
    if estimate.covariance is None or estimate.moved is None:
        mean, lower, upper = summarised(unlink(linked(estimate.uncertain.spaced(draws)))).values()
    else:
        lower, upper = unlink(_wald_ends(estimate, estimate.covariance, estimate.moved, linked))
    if not estimate.pure_posterior:
        mean = unlink(linked(estimate.anchors.spaced(draws))).mean(0)
    found = {"estimate": mean, "lower": lower, "upper": upper}
    return blank_where_undetermined(found, linked(estimate.along_flat)) if estimate.boundaries else found


def _wald_ends(estimate: Estimate, covariance: Covariance, moved: np.ndarray, linked: Function) -> np.ndarray:
    """(2, quantities), by the delta method."""
    values, order, ends = np.vstack([estimate.point, moved]), np.argsort(-estimate.change), []
    for candidate in order[: 1 + np.searchsorted(estimate.change[order].cumsum(), _CHANGE_POINTS)]:
        at = linked(Anchors(values, np.full(len(values), candidate)))
        with np.errstate(invalid="ignore"):
            se, df = covariance.errors((at[1:] - at[0]).T / STEP)
        ends.append(at[0] + critical_values(df) * se * np.array([[-1], [1]]))
    return np.stack([np.min(ends, 0)[0], np.max(ends, 0)[1]])


def blank_where_undetermined(found: dict[str, np.ndarray], linked: np.ndarray) -> dict[str, np.ndarray]:
    """`found` without the intervals of quantities whose logs or logits, `linked`, move `along_flat`.

    Draws and standard errors hold those directions fixed, so such an interval would be far too narrow.
    """
    with np.errstate(invalid="ignore"):
        fixed = (np.abs(linked - linked[0]) < FLAT_STEP / 20).all(0).ravel()
    return found | {end: np.where(fixed, found[end], np.nan) for end in ("lower", "upper")}
