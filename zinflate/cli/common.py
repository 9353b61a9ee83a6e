"""The arguments that commands share, and how a command ends."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zinflate.atomic import check_writable
from zinflate.errors import InputError
from zinflate.runtime import use_compile_cache

if TYPE_CHECKING:
    from zinflate.result import Result

BAD_INPUT, NOT_CONVERGED = 2, 3

Data = Annotated[str, typer.Argument(metavar="DATA", help="A data file, or example:NAME.")]
Seed = Annotated[int, typer.Option(help="Seed of every random choice.")]
Device = Annotated[str, typer.Option(help="auto, cpu, gpu, or all to spread a cohort over devices.")]
Checkpoint = Annotated[Path | None, typer.Option(help="Keep the sampler's run in this file, and resume from it.")]
Export = Annotated[Path | None, typer.Option(help="Write the main table to a .csv, .md or .tex file.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON in place of the summary.")]
Report = Annotated[Path | None, typer.Option(help="Write an HTML report to this file.")]
Save = Annotated[Path | None, typer.Option(help="Save the result to this file.")]
IncludeData = Annotated[bool, typer.Option("--include-data", help="Put participants' rows in the saved file.")]


def check_outputs(source: str, *outputs: Path | None) -> None:
    """Refuse outputs that cannot be written, or that would overwrite the input or each other."""
    taken = {Path(source).expanduser().resolve()}
    for output in filter(None, outputs):
        target = check_writable(output).resolve()
        if target in taken:
            raise InputError(f"Writing '{output}' would overwrite this command's input or another output.")
        taken.add(target)


def deliver(
    compute: Callable[[], "Result"],
    source: str,
    as_json: bool,
    report: Path | None,
    save: Path | None,
    include_data: bool = False,
    export: Path | None = None,
) -> None:
    """Compute a result, print it, write its files and set the exit status."""
    check_outputs(source, report, save, export)
    if export:
        from zinflate.output.export import check_exportable

        check_exportable(export)
    use_compile_cache()
    result = compute()
    try:
        print(json.dumps(result.to_dict(), indent=2) if as_json else result.summary())
    finally:
        # A reader that has closed the pipe, as `head` does, must not cost the files.
        if save:
            result.save(save, include_data)
        if export:
            result.export(export)
        if report:
            result.report(report)
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)
