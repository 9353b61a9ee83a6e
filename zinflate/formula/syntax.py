"""Split a formula into its response, fixed terms, offsets and random terms."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from zinflate.errors import InputError

MAX_LENGTH = 20_000
MAX_DEPTH = 20

NAME = r"`[^`]+`|(?:[^\W\d]|\.[^\W\d])[\w.]*"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
STRING = r"\"[^\"]*\"|'[^']*'"
_TOKEN = re.compile(rf"{STRING}|{NUMBER}|{NAME}|%in%|%/%|%%|\|\||&&|\*\*|[<>=!]=|\S")
_CLOSER = {"(": ")", "[": "]"}


@dataclass(frozen=True)
class RandomTerm:
    """`(terms | tag | group)`. Several columns in `group` mean their combinations."""

    terms: str
    group: tuple[str, ...]
    tag: str | None
    correlated: bool


@dataclass(frozen=True)
class Formula:
    response: str | None
    fixed: str
    offsets: tuple[str, ...]
    random: tuple[RandomTerm, ...]
    inherits: bool


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def is_name(token: str) -> bool:
    return re.fullmatch(NAME, token) is not None


def pieces(text: str) -> list[str]:
    """The tokens at bracket depth zero. A call or a bracketed group is one piece, without spaces."""
    found: list[str] = []
    waiting: list[str] = []
    for token in tokens(text):
        if waiting:
            # Two words in a row are a mistake that must not be glued into a third.
            apart = re.match(r"[\w.]", token) and re.match(r"[\w.]", found[-1][-1])
            found[-1] += " " + token if apart else token
        elif token == "(" and found and is_name(found[-1]):
            found[-1] += token
        else:
            found.append(token)
        if token in _CLOSER:
            waiting.append(_CLOSER[token])
            if len(waiting) > MAX_DEPTH:
                raise InputError(f"The formula nests brackets more than {MAX_DEPTH} deep.")
        elif token in _CLOSER.values() and (not waiting or waiting.pop() != token):
            raise InputError(f"'{text}' has a '{token}' that closes nothing.")
        elif token in ("`", '"', "'"):
            raise InputError(f"'{text}' has a {token} that is never closed.")
    if waiting:
        raise InputError(f"'{text}' lacks a closing '{waiting[-1]}'.")
    return found


def parse(text: str, inherited: str | None = None) -> Formula:
    """Read a formula. A `.` in it stands for the fixed terms `inherited`."""
    if not isinstance(text, str):
        raise InputError(f'A formula must be text such as "y ~ x", not {text!r}.')
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula is longer than the limit of {MAX_LENGTH:,} characters.")
    return _parse(text, inherited)


@functools.lru_cache(256)
def _parse(text: str, inherited: str | None) -> Formula:
    sides = _split(pieces(text), "~")
    if len(sides) != 2 or not sides[1]:
        raise InputError(f"The formula '{text}' needs one '~' with terms after it, as in \"y ~ x\" or \"~ 1\".")
    if "|" in sides[0] or "|" in sides[1] or "".join(sides[0]).startswith("cbind("):
        raise InputError(
            f"The formula '{text}' uses another package's notation. Give the zero part as zero_formula and "
            "the number of trials as trials, and put a random term in brackets: (1 | id)."
        )
    inherits = "." in tokens(text)
    if inherits and inherited is None:
        raise InputError(f"The '.' in '{text}' has nothing to stand for here. Name the terms.")
    fixed, offsets = [], []
    random: list[RandomTerm] = []
    for sign, summand in summands(sides[1], text):
        special = [piece for piece in summand if piece.startswith("offset(") or _is_random(piece)]
        if special and (len(summand) > 1 or sign == "-"):
            raise InputError(f"The term '{special[0]}' must be added on its own, with a '+'.")
        if not special:
            spelled = [f"({inherited})" if piece == "." else piece for piece in summand]
            fixed.append(f"{sign} {inherited if [sign, *summand] == ['+', '.'] else ' '.join(spelled)}")
        elif special[0].startswith("offset("):
            offsets.append(special[0][len("offset(") : -1])
        else:
            random.extend(_random_terms(special[0]))
    terms = " ".join(fixed).removeprefix("+ ").replace("+ - ", "- ") or "1"
    return Formula(" ".join(sides[0]) or None, terms, tuple(offsets), tuple(random), inherits)


def summands(sequence: list[str], text: str) -> Iterator[tuple[str, list[str]]]:
    """Each '+' or '-' at depth zero with the pieces that follow it."""
    signed = sequence if sequence[:1] in (["+"], ["-"]) else ["+", *sequence]
    starts = [index for index, piece in enumerate(signed) if piece in ("+", "-")]
    for start, stop in zip(starts, [*starts[1:], len(signed)], strict=True):
        if stop == start + 1:
            raise InputError(f"In '{text}', a term is missing after a '{signed[start]}'.")
        yield signed[start], signed[start + 1 : stop]


def _split(sequence: list[str], *separators: str) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for piece in sequence:
        if piece in separators:
            groups.append([])
        else:
            groups[-1].append(piece)
    return groups


def _is_random(piece: str) -> bool:
    return piece.startswith("(") and not {"|", "||"}.isdisjoint(pieces(piece[1:-1]))


def _random_terms(piece: str) -> Iterator[RandomTerm]:
    inside = pieces(piece[1:-1])
    terms, *tag, grouping = _split(inside, "|", "||")
    levels = [_split(level, ":") for level in _split(grouping, "/")]
    names = [name for level in levels for name in level]
    if (
        not terms
        or len(tag) > 1
        or any(len(word) != 1 for word in tag + names)
        or not all(is_name(n[0]) for n in names)
    ):
        raise InputError(
            f"Cannot read the random term '{piece}'. Write it like (1 | id), (1 + week | id), "
            "(1 | p | id) or (1 | site/id), with column names after the last bar."
        )
    group: tuple[str, ...] = ()
    for level in levels:
        group = (*(name.strip("`") for (name,) in level), *group)
        yield RandomTerm(" ".join(terms), group, tag[0][0] if tag else None, "||" not in inside)
