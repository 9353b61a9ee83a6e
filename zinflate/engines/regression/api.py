"""`zinflate.fit`."""

import os
from collections.abc import Mapping
from typing import Any

from zinflate import device as devices
from zinflate.data.files import read
from zinflate.engines.regression.likelihood_fit import fit_sample
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.sample import select
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.progress import progress
from zinflate.runtime import float64
lazy from zinflate.engines.regression.bayes.fit import fit_posterior

# About what one core spends on a row of a model with one grouping factor, the kind that a GPU speeds up.
_SECONDS_A_ROW = 2e-5


@float64
def fit(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    zero: str = "none",
    zero_formula: str | None = "~ .",
    dispersion_formula: str | None = "~ 1",
    ceiling_formula: str | None = None,
    trials: str | float | None = None,
    weights: str | None = None,
    integration: str | None = "auto",
    errors: str = "jackknife",
    cluster: str | None = None,
    penalty: str = "auto",
    method: str = "ml",
    priors: Mapping[str, str] | None = None,
    draws: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str = "auto",
) -> RegressionFit:
    """Fit a count regression, with or without a zero part and random effects.

    Args:
        formula: The outcome and the mean's terms, such as `"days ~ arm * week + (1 | id)"`. R's
            `cbind(y, days - y) ~ x` gives the trials too, and pscl's `y ~ x | z` the zero part.
        data: A DataFrame, a path, or `"example:NAME"`.
        family: `poisson`, `negbin`, `negbin1`, `binomial` or `betabinomial`, or glmmTMB's name for one. By
            default `betabinomial` with `trials`, `binomial` for a logical outcome, else `negbin`.
        zero: `none`, `inflated` or `hurdle`.
        zero_formula: The terms of the log odds of a zero. A `.` stands for the mean's terms without its
            offset, with random effects that are correlated with the mean's.
        dispersion_formula: The terms of the log dispersion.
        ceiling_formula: The terms of the log odds that the outcome equals `trials`; by default no such part.
        trials: A column or a number: the most that the outcome could have been. A binomial outcome of 0 and 1
            needs none.
        weights: A column of frequency weights.
        integration: `auto` (as exact as the structure allows), `quadrature`, or `laplace` (as glmmTMB).
        errors: `jackknife` (a corrected sandwich with t intervals, which holds where people depart from the
            model), `sandwich` (the plain one, with normal intervals), or `model` (as R).
        cluster: The column that names independent units. By default they are the subjects, or else the rows.
        penalty: `auto` (the highest finite maximum, else a weak penalty on the zero part), `weak` (always that
            penalty), or `none` (the highest likelihood, finite or not).
        method: `ml` or `bayes`.
        priors: Under `bayes`, priors by term, such as `{"zero:post": "normal(0, 1)"}`.
        draws: Under `bayes`, the draws of each chain. By default it runs until converged.
        checkpoint: Under `bayes`, a file that the sampler keeps up to date and resumes from.
        seed: Seeds the sampler, and under `penalty="none"` the random starts. Other fits have one answer.
        device: `auto`, `cpu`, `gpu`, or `all` to spread the subjects over every device.
    """
    check_choice("method", method, ("ml", "bayes"))
    check_whole("seed", seed, 0)
    if method == "ml" and (priors or draws or checkpoint):
        raise InputError("priors, draws and checkpoint need method bayes.")
    if method == "bayes" and penalty != "auto":
        raise InputError("penalty needs method ml. Under bayes, the priors hold the zero part.")
    if method == "bayes" and device == "all":
        raise InputError("device all needs method ml.")
    arguments = {
        "formula": formula, "family": family, "zero": zero, "zero_formula": zero_formula,
        "dispersion_formula": dispersion_formula, "ceiling_formula": ceiling_formula, "trials": trials,
        "weights": weights, "integration": integration or "auto", "errors": errors, "cluster": cluster,
        "penalty": penalty,
    }  # fmt: skip
    with progress("Fitting"):
        frame = read(data)
        sample = select(Model.stated(arguments, frame), frame)
        suits_gpu = method == "ml" and len(sample.groups) == 1
        with devices.using(device, suits_gpu * _SECONDS_A_ROW * len(sample.y)):
            if method == "ml":
                return fit_sample(sample, seed)
            return fit_posterior(sample, priors or {}, seed, draws, checkpoint)
