"""`zinflate predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from zinflate.atomic import write_all
from zinflate.cli import common
from zinflate.errors import InputError, check_arguments
from zinflate.runtime import use_compile_cache
lazy import zinflate
lazy from zinflate.output import export
lazy from zinflate.result import Fit

_KINDS = (
    "mean (default) or p_zero; for a regression also probability, count_mean, p_structural, structural_given_zero "
    "or p_ceiling; for BAGEL p_symptom (default) or mean."
)


def predict(
    data: common.Data,
    fit: Annotated[Path, typer.Argument(metavar="FIT", help="A file written by --save.")],
    kind: Annotated[str | None, typer.Option(help=_KINDS)] = None,
    count: Annotated[int | None, typer.Option(help="The count whose probability is wanted.")] = None,
    per_subject: Annotated[bool, typer.Option("--per-subject", help="Use known subjects' own effects.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write a .csv, .md or .tex file.")] = None,
    as_json: common.Json = False,
) -> None:
    """Predict each row of DATA from a saved fit, as CSV."""
    common.check_outputs([data, fit], output)
    if output:
        export.check_exportable(output)
    use_compile_cache()
    loaded = zinflate.load(fit)
    if not isinstance(loaded, Fit):
        raise InputError(f"'{fit}' holds no fitted model. In Python, zinflate.load opens it with its own methods.")
    options = {"kind": kind, "count": count, "per_subject": per_subject or None}
    options = {name: value for name, value in options.items() if value is not None}
    check_arguments(options, loaded.predict)
    table = loaded.predict(data, **options)

    def show() -> None:
        if as_json:
            common.show(json.dumps(table.astype(object).where(table.notna(), None).to_dict("list"), default=str) + "\n")
        elif not output:
            common.show(export.csv_text(table).encode())

    write_all([lambda: export.write_table(table, output, private=True) if output else None, show])
