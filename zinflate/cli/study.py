"""`zinflate study`."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zinflate.cli import common
from zinflate.errors import InputError

if TYPE_CHECKING:
    from zinflate.result import Result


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

    def compute() -> "Result":
        import zinflate
        from zinflate.studies.plan import read_plan

        plan = read_plan(file)
        verb = zinflate.power if "power" in plan else zinflate.study
        plan |= plan.pop("power", {})
        with _cluster(scheduler) as executor:
            return verb(
                **plan,
                checkpoint=checkpoint or file.with_name(f"{file.stem}-results"),
                executor=executor,
                device=device,
            )

    common.deliver(compute, str(file), as_json, report, save, export=export)
