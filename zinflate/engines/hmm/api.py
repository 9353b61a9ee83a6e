"""`zinflate.hmm`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from zinflate.data.files import Source, read
from zinflate.engines.hmm import fitting
from zinflate.engines.hmm.cells import outcome_columns, subjects_counted, used_columns
from zinflate.engines.hmm.result import HmmFit
from zinflate.engines.hmm.settings import settled
from zinflate.engines.hmm.specification import Specification
from zinflate.errors import InputError
from zinflate.formula.spellings import respelled
from zinflate.progress import progress


@progress("Fitting")
def hmm(
    formula: str,
    data: Source,
    *,
    subject: str,
    time: str,
    family: str | None = None,
    zero: str = "none",
    zero_formula: str | None = None,
    trials: str | float | None = None,
    transition: str = "~ 1",
    change_point: float | str | Sequence[float] | None = None,
    change_shape: str = "linear",
    states: int = 2,
    order: int = 1,
    subject_effects: bool | None = None,
    emission_lag: int = 0,
    amount: str | None = None,
    amount_family: str = "lognormal",
    model: str = "hmm",
    log_lags: bool = False,
    step: float | None = None,
    errors: str = "jackknife",
    cluster: str | None = None,
    method: str = "bayes",
    prior: str = "default",
    prior_scale: float = 1.0,
    lasso: float = 1.0,
    seed: int = 0,
    chains: int = 4,
    draws: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str = "auto",
    parameters: Mapping[str, float] | None = None,
) -> HmmFit:
    """Fit a hidden Markov model to counts with one row for each subject and time.

    Args:
        formula: The count and the terms that shift every state's level, as in `"count ~ offset(log(days))"`.
        subject, time: Columns. A series runs from its first row to its last; an absent time is missing.
        family: `poisson`, `negbin`, `negbin1`, `binomial` or `betabinomial`. The default is `betabinomial`
            with `trials` (a column or a number) and `negbin` without.
        zero: `none`, `inflated` or `hurdle`. `zero_formula` defaults to the terms of `formula`.
        transition: The terms of a move's logit, taken at the time of arrival. `previous` is the state left.
        change_point: The first time after the change, a list of candidates, or `"unknown"`. It adds the
            transition term `post`; `change_shape` `linear` adds `post_weeks`, and `quadratic` its square.
        order: 1 or 2: how many earlier states a move depends on.
        subject_effects: Give each subject its own low level and gap between levels. By default they have,
            unless there is only one.
        emission_lag: 1 lets a count depend on the previous state.
        amount: A column with the amount used per counted unit, of `amount_family` `lognormal` or `gamma`.
        model: `hmm`, or a regression on `order` earlier counts (`lagged`; with `log_lags`, on their log1p)
            or with autoregressive errors (`ar_error`). A regression's mean takes the transition's terms too.
        step: The distance between successive times; by default the commonest.
        errors: `jackknife` (a corrected sandwich with t intervals, which holds where people depart from the
            model), `sandwich` (the plain one, with normal intervals), or `model`. Under `bayes` the first two
            widen the posterior where the data show more dependence than the model allows.
        cluster: The column that names independent units, each of whole subjects. By default they are the subjects.
        method: `bayes` or `ml`.
        prior: `default` or `paper`. `prior_scale` widens every normal prior, and `lasso` is the rate of the
            Laplace prior on the zero part's coefficients.
        draws: Iterations of each of the `chains`. By default sampling goes on until it has converged.
        checkpoint: A file that the sampler keeps up to date, and resumes from if it exists.
        device: `auto`, `cpu`, `gpu`, or `all` to spread the subjects over every device.
        parameters: A value for every parameter, by name. Nothing is estimated, and the result can simulate,
            forecast and refit.
    """
    frame = read(data)
    given = {"formula": formula, "family": family, "zero": zero, "zero_formula": zero_formula, "trials": trials}
    formula, family, zero, zero_formula, trials = respelled(
        given, frame, taken=[subject, time, amount, cluster]
    ).values()
    specification = Specification(
        formula, subject, time, family, zero, zero_formula, trials, transition, change_point, change_shape,  # type: ignore[arg-type]
        states, order, True if subject_effects is None else subject_effects, emission_lag, amount, amount_family,
        model, log_lags, step, method, prior, prior_scale, lasso, seed, chains, draws, device, errors, cluster,
    )  # fmt: skip
    specification = settled(specification, vars(specification).keys() - ["subject_effects"] * (subject_effects is None))
    if checkpoint is not None and (method != "bayes" or parameters is not None):
        raise InputError('A checkpoint needs method="bayes", and no stated parameters.')
    # Stated parameters need no counts.
    counted = parameters is None or outcome_columns(specification)[0] in frame
    frame = used_columns(frame, specification, counted)
    if subject_effects is None and parameters is None and subjects_counted(frame, specification) == 1:
        specification = dataclasses.replace(specification, subject_effects=False)
    return HmmFit(*fitting.fit_parts(frame, specification, parameters, checkpoint), frame)
