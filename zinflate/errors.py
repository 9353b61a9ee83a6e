"""The one error that bad input raises, and the checks that every entry point shares."""

import inspect
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from numbers import Integral


class InputError(ValueError):
    """The data, formula or options cannot be used; the message names the cause."""


def suggestion(word: object, known: Iterable[object]) -> str:
    """' Did you mean ...?' for the known word nearest to `word`, or nothing."""
    spellings = {str(name).casefold(): name for name in known}
    close = get_close_matches(str(word).casefold(), spellings, n=1)
    return f" Did you mean '{spellings[close[0]]}'?" if close else ""


def check_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"{argument} must be one of {', '.join(allowed)}, not {value!r}.{suggestion(value, allowed)}")


def check_arguments(names: Iterable[str], function: Callable[..., object], *fixed: str) -> None:
    """Refuse a name that is no argument of `function`, or that is `data` or one of those `fixed`."""
    allowed = [name for name in inspect.signature(function).parameters if name not in ("data", *fixed)]
    for name in names:
        check_choice("An argument", name, allowed)


def check_whole(argument: str, value: object, least: int, most: int = 2**63 - 1) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{argument} must be a whole number from {least:,} to {most:,}, not {value!r}.")
