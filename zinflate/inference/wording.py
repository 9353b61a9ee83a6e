"""What summaries and methods paragraphs say about a fit's standard errors."""

import numpy as np

from zinflate.inference.covariance import FEW_UNITS, Covariance

# Errors this many times the model's deserve a sentence.
_MUCH = 1.3


def _units(covariance: Covariance) -> str:
    *above, own = covariance.components
    levels = "".join(
        f", and over the {level.count:,} {level.name} for terms that vary only between those"
        for level in reversed(above)
        if level.count > 1
    )
    return f"{own.count:,} {own.name}{levels}"


def caption(errors: str, covariance: Covariance | None) -> str:
    """What follows "Standard errors:" in a summary."""
    if covariance is None or covariance.components[-1].count < 2:
        return "from the model"
    return f"{errors} over {_units(covariance)}"


def methods_sentence(errors: str, covariance: Covariance | None) -> str:
    """For a maximum-likelihood fit."""
    if covariance is None or covariance.components[-1].count < 2:
        return "Standard errors came from the observed information, with 95% Wald intervals."
    if errors == "sandwich":
        return f"Standard errors came from the sandwich over {_units(covariance)}, with normal 95% intervals."
    return (
        f"Standard errors came from a one-step jackknife (a leverage-corrected sandwich) over {_units(covariance)}. "
        "Tests and 95% intervals used t distributions with the effective degrees of freedom of each estimate."
    )


def few_units(errors: str, covariance: Covariance) -> str:
    """A sentence for the summary where there are too few units to check the model, or nothing."""
    for level in reversed(covariance.components):
        if level.count == 1:
            return (
                f"There is only one of the {level.name}, so nothing can check the model's standard errors. They "
                "are shown, and hold only as far as the model describes the dependence in the data."
            )
        if 1 < level.count < FEW_UNITS:
            what = (
                "so errors are the larger of the jackknife's and the model's, and intervals that rest on them are wide"
                if errors == "jackknife"
                else "for which the plain sandwich is far too narrow. Use errors jackknife"
            )
            return f"There are only {level.count} {level.name}, {what}."
    return ""


def extra_dependence(errors: str, covariance: Covariance, ratios: np.ndarray, remedy: str) -> str:
    """A sentence for the summary of a maximum-likelihood fit, or nothing.

    `ratios` are the coefficients' standard errors by `covariance` over the model's, and `remedy` names what to try.
    """
    if not covariance.extra_dependence or _largest(ratios) < _MUCH:
        return ""
    times = f"up to {_largest(ratios):.1f} times"
    if errors == "model":
        return f"{_finding(covariance)}, so its standard errors are {times} too small; use errors jackknife."
    return (
        f"{_finding(covariance)}, so the standard errors, which allow for that, are {times} the model's own; "
        f"{remedy} may fit better."
    )


def widened_posterior(covariance: Covariance, ratios: np.ndarray, remedy: str) -> str:
    """The text of a Bayesian fit's flag `extra_dependence`. `ratios` are the SDs after widening over those before."""
    return (
        f"{_finding(covariance)}, so the posterior was widened up to {_largest(ratios):.1f} times, to the spread of "
        f"a sandwich estimator at its mode; {remedy} may fit better."
    )


def _finding(covariance: Covariance) -> str:
    name = next(level.name for level in reversed(covariance.components) if level.extra_dependence)
    return f"The data of the {name} vary more than the model allows"


def _largest(ratios: np.ndarray) -> float:
    return float(np.fmax.reduce(ratios, initial=1.0))
