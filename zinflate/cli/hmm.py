"""`zinflate hmm`."""

from functools import cache
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from zinflate.cli.common import (
    Checkpoint,
    Cluster,
    Data,
    Device,
    Errors,
    Export,
    IncludeData,
    Json,
    Report,
    Save,
    Seed,
    deliver,
)
from zinflate.errors import check_choice
lazy from zinflate.engines.hmm.api import hmm as fit_hmm
lazy from zinflate.engines.hmm.result import HmmFit
lazy from zinflate.result import Result


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def hmm(
    data: Data,
    formula: Annotated[str, typer.Argument(help='The count and its terms, as in "count ~ 1".')],
    subject: Annotated[str, Option(help="The column of subjects.")],
    time: Annotated[str, Option(help="The column of times.")],
    family: Annotated[str | None, Option(help="poisson, negbin, negbin1, binomial or betabinomial.")] = None,
    zero: Annotated[str, Option(help="none, inflated or hurdle.")] = "none",
    zero_formula: Annotated[str | None, Option(help="The terms of the zero part.")] = None,
    trials: Annotated[str | None, Option(help="A column or a number.")] = None,
    transition: Annotated[str, Option(help="The terms of a move; 'previous' is the state left.")] = "~ 1",
    change_point: Annotated[
        str | None, Option(help="The first time after the change, candidates such as 11,12,13, or unknown.")
    ] = None,
    change_shape: Annotated[str, Option(help="step, linear or quadratic.")] = "linear",
    states: Annotated[int, Option(help="The number of hidden states.")] = 2,
    order: Annotated[int, Option(help="How many earlier times matter: 1 or 2.")] = 1,
    subject_effects: Annotated[
        bool | None, Option(help="Give each subject its own low level and gap. By default, if there are several.")
    ] = None,
    emission_lag: Annotated[int, Option(help="1 lets a count depend on the previous state.")] = 0,
    amount: Annotated[str | None, Option(help="A column of amounts to model with the counts.")] = None,
    amount_family: Annotated[str, Option(help="lognormal or gamma.")] = "lognormal",
    model: Annotated[str, Option(help="hmm, lagged or ar_error.")] = "hmm",
    log_lags: Annotated[bool, Option(help="A lagged model takes log1p of the earlier counts.")] = False,
    step: Annotated[float | None, Option(help="The distance between successive times.")] = None,
    errors: Errors = "jackknife",
    cluster: Cluster = None,
    method: Annotated[str, Option(help="bayes or ml.")] = "bayes",
    prior: Annotated[str, Option(help="default or paper.")] = "default",
    prior_scale: Annotated[float, Option(help="Multiplies the scale of every normal prior.")] = 1.0,
    lasso: Annotated[float, Option(help="The rate of the Laplace prior on the zero part.")] = 1.0,
    chains: Annotated[int, Option(help="The number of Markov chains.")] = 4,
    draws: Annotated[int | None, Option(help="Iterations of each chain; by default, until converged.")] = None,
    checkpoint: Checkpoint = None,
    seed: Seed = 0,
    device: Device = "auto",
    compare: Annotated[
        str | None, Option(help="Rank the model with its 'competitors', or over 2 to 4 'states'.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the table of states to this file.")] = None,
    as_json: Json = False,
    report: Report = None,
    save: Save = None,
    include_data: IncludeData = False,
    export: Export = None,
) -> None:
    """Fit a hidden Markov model to counts over time."""
    if compare is not None:
        check_choice("compare", compare, ("competitors", "states"))

    @cache
    def fitted() -> HmmFit:
        times = [] if change_point is None else list(map(_number_or_text, change_point.split(",")))
        return fit_hmm(
            formula, data, subject=subject, time=time, family=family, zero=zero, zero_formula=zero_formula,
            trials=None if trials is None else _number_or_text(trials), transition=transition,
            change_point=times[0] if len(times) == 1 else times or None,  # type: ignore[arg-type]
            change_shape=change_shape, states=states, order=order, subject_effects=subject_effects,
            emission_lag=emission_lag, amount=amount, amount_family=amount_family, model=model,
            log_lags=log_lags, step=step, method=method, prior=prior, prior_scale=prior_scale, lasso=lasso,
            errors=errors, cluster=cluster, seed=seed, chains=chains, draws=draws, checkpoint=checkpoint, device=device,
        )  # fmt: skip

    def compute() -> Result:
        if compare is None:
            return fitted()
        return fitted().competitors() if compare == "competitors" else fitted().compare_states()

    states_table = output, lambda: fitted().states
    deliver(compute, [data], as_json, report, save, include_data, export, checkpoint=checkpoint, rows=states_table)
