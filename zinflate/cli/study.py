"""`zinflate study`."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from zinflate.cli import common
from zinflate.errors import InputError
lazy import zinflate
lazy from zinflate.result import Result
lazy from zinflate.studies.plan import read_plan


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client

        client = Client(scheduler, timeout=10, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs Dask: install zinflate's dask extra.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at '{scheduler}': {error}") from None
    with client:
        yield client.get_executor()


def study(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The study's truths, design and candidates.")],
    subject: Annotated[str | None, typer.Option(help="The column that names a pilot's people.")] = None,
    dependence: Annotated[
        str | None, typer.Option(help="For a pilot: auto (default), pilot (keep its people's own dependence) or model.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="The folder of finished batches. Default: FILE-results.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    device: common.Device = "auto",
    as_json: common.Json = False,
    report: common.Report = None,
    save: common.Save = None,
    export: common.Export = None,
) -> None:
    """Run a simulation study or a power calculation. Run it again to resume."""
    plan, folder = read_plan(file), checkpoint or file.with_name(f"{file.stem}-results")
    sources = [file, *_files_named(plan), folder, *folder.glob("batch-*.zip"), *folder.glob("*.sha256")]

    def compute() -> Result:
        verb = zinflate.power if "power" in plan else zinflate.study
        arguments = {key: value for key, value in plan.items() if key != "power"} | plan.get("power", {})
        options = {"subject": subject, "dependence": dependence}
        arguments |= {name: value for name, value in options.items() if value is not None}
        with _cluster(scheduler) as executor:
            return verb(**arguments, checkpoint=folder, executor=executor, device=device)

    common.deliver(compute, sources, as_json, report, save, export=export)


def _files_named(setting: object) -> list[Path]:
    """The pilots and tables that a study file names."""
    if isinstance(setting, dict):
        return [path for value in setting.values() for path in _files_named(value)]
    return [setting] if isinstance(setting, Path) else []
