"""Split a formula into its response, fixed terms, offsets and random terms."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from zinflate.errors import InputError

MAX_LENGTH = 20_000
MAX_DEPTH = 20

NAME = r"`[^`]+`|(?:[^\W\d]|\.[^\W\d])[\w.]*"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?"
STRING = r"\"[^\"]*\"|'[^']*'"
# The package before a function, as in splines::ns, is passed over.
_TOKEN = re.compile(rf"(?:\w+::)?({STRING}|{NUMBER}|{NAME}|%in%|%/%|%%|\|\||&&|\*\*|[<>=!]=|\S)")
_CLOSER = {"(": ")", "[": "]"}
LITERALS = {"TRUE": True, "FALSE": False, "True": True, "False": False, "Inf": float("inf")}
# What may stand before the bracket of a random term: nothing, or glmmTMB's name for its covariance.
_STRUCTURES = ("", "us", "diag")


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


def split(text: str, separator: str) -> list[str]:
    """The stretches of `text`, as written, between the separators that are outside all brackets."""
    found, start, depth = [], 0, 0
    for match in _TOKEN.finditer(text):
        depth += (match[0] in _CLOSER) - (match[0] in _CLOSER.values())
        if match[0] == separator and not depth:
            found.append(text[start : match.start()].strip())
            start = match.end()
    return [*found, text[start:].strip()]


def sides(text: str) -> tuple[str, str]:
    """What stands before and after the '~'."""
    if not isinstance(text, str):
        raise InputError(f'A formula must be text such as "y ~ x", not {text!r}.')
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula is longer than the limit of {MAX_LENGTH:,} characters.")
    return _sides(text)


@functools.lru_cache(256)
def _sides(text: str) -> tuple[str, str]:
    if pieces(text).count("~") != 1 or not (found := split(text, "~"))[1]:
        raise InputError(f"The formula '{text}' needs one '~' with terms after it, as in \"y ~ x\" or \"~ 1\".")
    return found[0], found[1]


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if is_name(name) and name not in LITERALS else f"`{name}`"


def with_dot(text: str, terms: str) -> str:
    """The terms `text`, with `terms` in place of each '.' that is outside the calls and random terms."""

    def filled(piece: str) -> str:
        if piece.startswith("(") and "." in tokens(piece) and not _is_random(piece):
            return f"({with_dot(piece[1:-1], terms)})"
        return f"({terms})" if piece == "." else piece

    spelled = [
        f"{sign} {terms if (index, sign, summand) == (0, '+', ['.']) else ' '.join(map(filled, summand))}"
        for index, (sign, summand) in enumerate(summands(pieces(text), text))
    ]
    return " ".join(spelled).removeprefix("+ ")


def parse(text: str, inherited: str | None = None) -> Formula:
    """Read a formula. A `.` in it stands for the fixed terms `inherited`."""
    return _parse(*sides(text), inherited)


@functools.lru_cache(256)
def _parse(response: str, right: str, inherited: str | None) -> Formula:
    text = f"{response} ~ {right}".strip()
    if "|" in pieces(text):
        raise InputError(
            f"The formula '{text}' cannot take a '|' here. Put a random term in brackets, (1 | id), and give the "
            "zero part's terms as zero_formula."
        )
    inherits = "." in tokens(right)
    if inherits and inherited is None:
        raise InputError(f"The '.' in '{text}' has nothing to stand for here. Name the terms.")
    fixed, offsets = [], []
    random: list[RandomTerm] = []
    for sign, summand in summands(pieces(with_dot(right, str(inherited)) if inherits else right), text):
        special = [piece for piece in summand if piece.startswith("offset(") or _is_random(piece)]
        if special and (len(summand) > 1 or sign == "-"):
            raise InputError(f"The term '{special[0]}' must be added on its own, with a '+'.")
        if not special:
            fixed.append(f"{sign} {' '.join(summand)}")
        elif special[0].startswith("offset("):
            offsets.append(special[0][len("offset(") : -1])
        else:
            random.extend(_random_terms(special[0]))
    terms = " ".join(fixed).removeprefix("+ ") or "1"
    return Formula(" ".join(pieces(response)) or None, terms, tuple(offsets), tuple(random), inherits)


def summands(sequence: list[str], text: str) -> Iterator[tuple[str, list[str]]]:
    """Each '+' or '-' at depth zero with the pieces that follow it."""
    signed = sequence if sequence[:1] in (["+"], ["-"]) else ["+", *sequence]
    starts = [index for index, piece in enumerate(signed) if piece in ("+", "-")]
    for start, stop in zip(starts, [*starts[1:], len(signed)], strict=True):
        if stop > start + 1:
            yield signed[start], signed[start + 1 : stop]
        elif signed[start] == "-" or stop == len(signed):  # R allows `x + -1`
            raise InputError(f"In '{text}', a term is missing after a '{signed[start]}'.")


def _split(sequence: list[str], *separators: str) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for piece in sequence:
        if piece in separators:
            groups.append([])
        else:
            groups[-1].append(piece)
    return groups


def _is_random(piece: str) -> bool:
    structure, _, inside = piece.partition("(")
    return structure in _STRUCTURES and not {"|", "||"}.isdisjoint(pieces(inside[:-1]))


def _random_terms(piece: str) -> Iterator[RandomTerm]:
    structure, _, rest = piece.partition("(")
    inside = pieces(rest[:-1])
    terms, *tag, grouping = _split(inside, "|", "||")
    grouping = [word for each in grouping for word in _group_words(each)]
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
        yield RandomTerm(" ".join(terms), group, tag[0][0] if tag else None, "||" not in inside and structure != "diag")


def _group_words(piece: str) -> list[str]:
    """A grouping is a factor already, so `factor(id)` is `id` and `interaction(a, b)` is `a:b`."""
    function, _, inside = piece.partition("(")
    words = pieces(inside[:-1]) if function in ("factor", "as.factor", "interaction") and inside else [piece]
    return [":" if word == "," and function == "interaction" else word for word in words]
