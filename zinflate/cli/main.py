"""The `zinflate` command."""

import gc
import io
import os
import sys

import typer

from zinflate.cli.bagel import bagel
from zinflate.cli.common import BAD_INPUT
from zinflate.cli.compare import compare
from zinflate.cli.fit import fit
from zinflate.cli.hmm import hmm
from zinflate.cli.predict import predict
from zinflate.cli.study import study
from zinflate.cli.tlfb import tlfb
from zinflate.errors import InputError
from zinflate.resources import core_count
from zinflate.runtime import clear_compile_cache, within_memory

app = typer.Typer(
    help="Models for count and ordinal outcomes with many zeros.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (fit, compare, predict, tlfb, hmm, bagel, study):
    app.command()(command)
app.command("clear-cache", help="Delete the compiled programs kept between runs.")(clear_compile_cache)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing and tracing make millions of objects that stay alive. Looking among them for garbage, then
    # and at exit, would take a fifth of a short run.
    gc.set_threshold(500_000)
    # XLA, Arrow and BLAS would start a thread for each of the machine's cores, whatever this job's share.
    for pool in ("PJRT_NPROC", "OMP_NUM_THREADS"):
        os.environ.setdefault(pool, str(core_count()))
    try:
        with within_memory():
            app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()
