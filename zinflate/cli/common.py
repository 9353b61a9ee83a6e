"""The arguments that commands share, and how a command ends."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from zinflate.atomic import WriteError, check_writable, write_all
from zinflate.errors import InputError
from zinflate.inputs import check_apart
from zinflate.runtime import use_compile_cache
lazy from zinflate.output.export import check_exportable, write_table
lazy from zinflate.result import Result

BAD_INPUT, NOT_CONVERGED = 2, 3

Data = Annotated[str, typer.Argument(metavar="DATA", help="A data file, or example:NAME.")]
Errors = Annotated[str, typer.Option(help="Standard errors: jackknife, sandwich, or model (as R).")]
Cluster = Annotated[str | None, typer.Option(help="The column of independent units. By default, subjects or rows.")]
Seed = Annotated[int, typer.Option(help="Seed of every random choice.")]
Device = Annotated[str, typer.Option(help="auto, cpu, gpu, or all to spread a cohort over devices.")]
Checkpoint = Annotated[Path | None, typer.Option(help="Keep the sampler's run in this file, and resume from it.")]
Export = Annotated[Path | None, typer.Option(help="Write the main table to a .csv, .md or .tex file.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON in place of the summary.")]
Report = Annotated[Path | None, typer.Option(help="Write an HTML report to this file.")]
Save = Annotated[Path | None, typer.Option(help="Save the result to this file.")]
IncludeData = Annotated[bool, typer.Option("--include-data", help="Put participants' rows in the saved file.")]


def check_outputs(sources: Iterable[object], *outputs: Path | None) -> None:
    """Refuse outputs that cannot be written, or that would overwrite an input or each other."""
    check_apart(sources, outputs)
    for output in filter(None, outputs):
        check_writable(output)


def show(content: str | bytes) -> None:
    """Print a command's result: text in the terminal's encoding, or a file's bytes."""
    try:
        typer.echo(content, nl=False)
    except OSError as error:
        # Python would try again at exit, and fail aloud.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has closed the pipe, as `head` does, has all that it wants.
        if not isinstance(error, BrokenPipeError):
            raise WriteError(f"Cannot write the standard output: {error.strerror}.") from error


def deliver(
    compute: Callable[[], Result],
    sources: Iterable[object],
    as_json: bool,
    report: Path | None,
    save: Path | None,
    include_data: bool = False,
    export: Path | None = None,
    *,
    checkpoint: Path | None = None,
    rows: tuple[Path | None, Callable[[], pd.DataFrame]] | None = None,
) -> None:
    """Compute a result, print it, write its files and set the exit status.

    `rows` is a file for a table of participants, and the function that makes the table after `compute`.
    """
    if include_data and not save:
        raise InputError("--include-data needs --save.")
    rows_file = rows[0] if rows else None
    check_outputs(sources, checkpoint, save, export, rows_file, report)
    for table in filter(None, (export, rows_file)):
        check_exportable(table)
    use_compile_cache()
    result = compute()
    write_all(
        [
            lambda: show((json.dumps(result.to_dict(), indent=2) if as_json else result.summary()) + "\n"),
            lambda: result.save(save, include_data) if save else None,
            lambda: result.export(export) if export else None,
            lambda: write_table(rows[1](), rows_file, private=True) if rows and rows_file else None,
            lambda: result.report(report) if report else None,
        ]
    )
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)
