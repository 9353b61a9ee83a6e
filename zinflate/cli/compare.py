"""`zinflate compare`."""

from typing import Annotated

import typer

from zinflate.cli import common, fit
lazy import zinflate

Formula = Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "alcohol + cannabis ~ arm + base_{outcome}".')]


def compare(
    data: common.Data,
    formula: Formula,
    trials: fit.Trials = None,
    families: Annotated[str | None, typer.Option(help="Only these families, separated by commas.")] = None,
    zeros: Annotated[str | None, typer.Option(help="Only these of none, inflated and hurdle.")] = None,
    zero_formula: fit.ZeroFormula = "~ .",
    dispersion_formula: fit.DispersionFormula = "~ 1",
    ceiling_formula: fit.CeilingFormula = None,
    weights: fit.Weights = None,
    integration: fit.Integration = "auto",
    errors: common.Errors = "jackknife",
    cluster: common.Cluster = None,
    penalty: fit.Penalty = "auto",
    method: fit.Method = "ml",
    seed: common.Seed = 0,
    device: common.Device = "auto",
    as_json: common.Json = False,
    report: common.Report = None,
    save: common.Save = None,
    export: common.Export = None,
    include_data: common.IncludeData = False,
) -> None:
    """Fit and rank every distribution that suits one or more outcomes."""
    common.deliver(
        lambda: zinflate.compare(
            formula,
            data,
            trials=fit.column_or_number(trials),
            families=families and families.replace(" ", "").split(","),
            zeros=zeros and zeros.replace(" ", "").split(","),
            zero_formula=zero_formula,
            dispersion_formula=dispersion_formula,
            ceiling_formula=ceiling_formula,
            weights=weights,
            integration=integration,
            errors=errors,
            cluster=cluster,
            penalty=penalty,
            method=method,
            seed=seed,
            device=device,
        ),
        [data],
        as_json,
        report,
        save,
        include_data,
        export,
    )
