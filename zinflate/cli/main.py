"""The `zinflate` command."""

import io
import sys
from importlib import import_module

import typer

from zinflate.cli.common import BAD_INPUT
from zinflate.errors import InputError
from zinflate.runtime import clear_compile_cache

app = typer.Typer(
    help="Models for count and ordinal outcomes with many zeros.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in ("fit", "compare", "predict", "tlfb", "hmm", "bagel", "study"):
    try:
        app.command(name)(getattr(import_module(f"zinflate.cli.{name}"), name))
    except ModuleNotFoundError:
        continue
app.command("clear-cache", help="Delete the compiled programs kept between runs.")(clear_compile_cache)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
