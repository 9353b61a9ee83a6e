"""`zinflate fit`."""

from typing import Annotated

import typer

from zinflate.cli import common
from zinflate.errors import InputError
lazy import zinflate

Formula = Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "days ~ arm + (1 | id)".')]
ZeroFormula = Annotated[str, typer.Option(help="Terms of the zero part; a dot stands for the mean's.")]
DispersionFormula = Annotated[str, typer.Option(help="Terms of the log dispersion.")]
CeilingFormula = Annotated[str | None, typer.Option(help="Terms of a part for outcomes that equal trials.")]
Trials = Annotated[str | None, typer.Option(help="A column or a number: the most the outcome could be.")]
Weights = Annotated[str | None, typer.Option(help="A column of frequency weights.")]
Integration = Annotated[str, typer.Option(help="auto, quadrature or laplace.")]
Penalty = Annotated[str, typer.Option(help="auto, weak (always hold the zero part) or none.")]
Method = Annotated[str, typer.Option(help="ml or bayes.")]


def column_or_number(text: str | None) -> str | int | None:
    return int(text) if text and text.isdecimal() else text


def fit(
    data: common.Data,
    formula: Formula,
    family: Annotated[str | None, typer.Option(help="poisson, negbin, negbin1, binomial or betabinomial.")] = None,
    zero: Annotated[str, typer.Option(help="none, inflated or hurdle.")] = "none",
    zero_formula: ZeroFormula = "~ .",
    dispersion_formula: DispersionFormula = "~ 1",
    ceiling_formula: CeilingFormula = None,
    trials: Trials = None,
    weights: Weights = None,
    integration: Integration = "auto",
    errors: common.Errors = "jackknife",
    cluster: common.Cluster = None,
    penalty: Penalty = "auto",
    method: Method = "ml",
    priors: Annotated[
        list[str] | None, typer.Option(help='A prior such as "zero:post=normal(0, 1)". Repeatable.')
    ] = None,
    draws: Annotated[int | None, typer.Option(help="Draws of each chain. By default, until converged.")] = None,
    checkpoint: common.Checkpoint = None,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    as_json: common.Json = False,
    report: common.Report = None,
    save: common.Save = None,
    export: common.Export = None,
    include_data: common.IncludeData = False,
) -> None:
    """Fit a zero-inflated, hurdle or plain count regression."""
    if bad := [prior for prior in priors or [] if "=" not in prior]:
        raise InputError(f"Write the prior '{bad[0]}' as TERM=PRIOR, such as \"zero:post=normal(0, 1)\".")
    common.deliver(
        lambda: zinflate.fit(
            formula,
            data,
            family=family,
            zero=zero,
            zero_formula=zero_formula,
            dispersion_formula=dispersion_formula,
            ceiling_formula=ceiling_formula,
            trials=column_or_number(trials),
            weights=weights,
            integration=integration,
            errors=errors,
            cluster=cluster,
            penalty=penalty,
            method=method,
            priors=dict(prior.rsplit("=", 1) for prior in priors or []),
            draws=draws,
            checkpoint=checkpoint,
            seed=seed,
            device=device,
        ),
        [data],
        as_json,
        report,
        save,
        include_data,
        export,
        checkpoint=checkpoint,
    )
