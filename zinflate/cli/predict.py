"""`zinflate predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from zinflate.cli import common
from zinflate.errors import InputError
from zinflate.runtime import use_compile_cache

_KINDS = "mean, p_zero, probability, count_mean, p_structural, structural_given_zero or p_ceiling."


def predict(
    data: common.Data,
    fit: Annotated[Path, typer.Argument(metavar="FIT", help="A file written by `zinflate fit --save`.")],
    kind: Annotated[str, typer.Option(help=_KINDS)] = "mean",
    count: Annotated[int | None, typer.Option(help="The count whose probability is wanted.")] = None,
    per_subject: Annotated[bool, typer.Option("--per-subject", help="Use known subjects' own effects.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write a .csv, .md or .tex file.")] = None,
    as_json: common.Json = False,
) -> None:
    """Predict each row of DATA from a saved regression, as CSV."""
    import zinflate
    from zinflate.engines.regression.result import RegressionFit
    from zinflate.output import export

    for source in (data, str(fit)):
        common.check_outputs(source, output)
    use_compile_cache()
    loaded = zinflate.load(fit)
    if not isinstance(loaded, RegressionFit):
        raise InputError(f"'{fit}' holds no regression. In Python, zinflate.load opens it with its own methods.")
    table = loaded.predict(data, kind, count=count, per_subject=per_subject)
    if output:
        export.export(table, output)
    if as_json:
        print(json.dumps(table.astype(object).where(table.notna(), None).to_dict("list")))
    elif not output:
        print(export.csv_text(table), end="")
