"""The ways in which R, glmmTMB and pscl state a model, turned into this package's arguments."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.errors import InputError
from zinflate.formula import grammar
from zinflate.formula.expressions import expression, is_computed, is_logical, quantity
from zinflate.formula.factors import spelling
from zinflate.formula.grammar import Call, Literal, Name, Node
from zinflate.formula.rows import Rows
from zinflate.formula.syntax import is_name, parse, pieces, quoted, sides, split, tokens, with_dot
from zinflate.formula.terms import expand

_FAMILIES = {"nbinom2": "negbin", "nbinom1": "negbin1"}
_TRUNCATED = {"truncated_poisson": "poisson", "truncated_nbinom2": "negbin", "truncated_nbinom1": "negbin1"}
_FAMILY_CALL = re.compile(r"""\s*(\w+)\s*\(\s*(?:(?:link\s*=\s*)?["']?(\w+)["']?)?\s*\)\s*""")
_FORMULAS = ("formula", "zero_formula", "dispersion_formula", "ceiling_formula")


def respelled(
    arguments: Mapping[str, Any],
    frame: pd.DataFrame | None,
    inherited: Mapping[str, Any] | None = None,
    taken: Iterable[str | None] = (),
) -> dict[str, Any]:
    """The `arguments` of a verb, with those among them that are spelt as in R put in the package's own terms.

    Args:
        arguments: Any of `formula`, `family`, `zero`, `trials`, and the other parts' formulas. The rest pass through.
        frame: The table. It may lack the outcome, and be None if no formula has a `.`.
        inherited: The arguments that hold where these are silent, when a model is being changed.
        taken: Columns with a role of their own, which `.` leaves out.
    """
    found, inherited = dict(arguments), inherited or {}
    if "formula" in found:
        _read_bar(found, inherited)
        _read_response(found)
        roles = ({**inherited, **found}.get(name) for name in ("trials", "weights", "cluster"))
        others = [*outcome_columns(arguments["formula"]), *roles, *taken]
        for name in ("formula", "zero_formula") if "|" in pieces(arguments["formula"]) else ("formula",):
            found[name] = with_columns(found[name], frame, others)
    for name in _FORMULAS:
        if isinstance(found.get(name), str) and "offset" in found[name]:
            found[name] = _with_settled_offsets(found[name], frame)
    if "formula" in found or "formula" in inherited:
        _read_family(found, inherited, frame)
    return found


def outcomes(formula: str) -> list[str]:
    """The outcomes before the '~', which are joined by '+'."""
    response = sides(formula)[0]
    if not all(found := split(response, "+")):
        raise InputError(f"The formula '{formula}' needs the outcome before its '~'.")
    return list(dict.fromkeys(found))


def outcome_columns(formula: str) -> list[str]:
    """The columns that are named before the '~'."""
    words = tokens(sides(formula)[0])
    return [word.strip("`") for word, after in itertools.pairwise([*words, ""]) if is_name(word) and after != "("]


def with_trials(frame: pd.DataFrame, *trials: object) -> pd.DataFrame:
    """The table with a column for the trials of `cbind(a, b)`, so that they stay as they are when `a` is replaced."""
    absent = [name for name in trials if isinstance(name, str) and is_computed(name) and name not in frame.columns]
    return frame.assign(**{name: quantity(frame, name) for name in absent}) if absent else frame


def with_columns(formula: str, frame: pd.DataFrame | None, taken: Iterable[object]) -> str:
    """The formula with its `.` written out as every column that is not `taken`, and groups no random effect."""
    response, right = sides(formula)
    if "." not in tokens(right) or frame is None:
        return formula
    stated = parse(formula, "1")
    for name in (name for text in expand(stated.fixed).removed for name in expression(text).readers):
        # A misspelt name would remove nothing.
        if name not in frame.columns:
            alike = columns.find(frame, name).name
            raise InputError(f"To remove the column '{alike}' from the '.', spell it exactly, not as '{name}'.")
    left_out = {columns.plain(name) for name in (*taken, *(name for term in stated.random for name in term.group))}
    names = [quoted(str(name)) for name in frame.columns if columns.plain(name) not in left_out]
    return f"{response} ~ {with_dot(right, ' + '.join(names) or '1')}".strip()


def _read_bar(found: dict[str, Any], inherited: Mapping[str, Any]) -> None:
    """pscl's `y ~ x | z`."""
    formula = found["formula"]
    response, right = sides(formula)
    mean, *zero = split(right, "|")
    if not zero:
        return
    if len(zero) > 1 or not mean or not zero[0]:
        raise InputError(f"The formula '{formula}' may have one '|', between the mean's terms and the zero part's.")
    if "".join(str(found.get("zero_formula") or ".").split()).lstrip("~") != ".":
        raise InputError(f"The formula '{formula}' gives the zero part after its '|', so leave out zero_formula.")
    given = {**inherited, **found}
    if given.get("zero") == "none" and not str(given.get("family")).startswith("truncated_"):
        raise InputError(
            f"The formula '{formula}' gives a zero part after its '|', so set zero to inflated or hurdle. "
            "A random term goes in brackets: (1 | id)."
        )
    found.update(formula=f"{response} ~ {mean}", zero_formula=f"~ {zero[0]}")


def _read_response(found: dict[str, Any]) -> None:
    """`cbind(successes, failures)`."""
    response, right = sides(found["formula"])
    if len(outcomes(found["formula"])) > 1 or "+" in pieces(response):
        raise InputError(
            f"'{response}' names several outcomes, which only compare takes. For their sum, write I({response})."
        )
    if len(pieces(response)) > 1 or not pieces(response)[0].startswith("cbind("):
        return
    counts = split(response[response.index("(") + 1 : -1], ",")
    if len(counts) != 2:
        raise InputError(f"'{response}' must hold the successes and the failures, as in cbind(y, days - y).")
    successes, failures = (expression(text).tree for text in counts)
    total = _total(failures, successes) or _total(successes, failures) or f"I({counts[0]} + {counts[1]})"
    if found.get("trials") not in (None, total):
        raise InputError(f"'{response}' gives the trials, so leave out the argument trials.")
    outcome = counts[0] if len(pieces(counts[0])) == 1 else f"I({counts[0]})"
    found.update(formula=f"{outcome} ~ {right}", trials=total)


def _total(difference: Node, part: Node) -> str | float | None:
    """The column or the number n, if `difference` is n - `part`."""
    if not (isinstance(difference, Call) and difference.is_infix and difference.function == "-"):
        return None
    whole, taken = difference.arguments
    if taken.text not in (part.text, f"({part.text})") or isinstance(whole, Call):
        return None
    return whole.name if isinstance(whole, Name) else float(whole.value)


def _read_family(found: dict[str, Any], inherited: Mapping[str, Any], frame: pd.DataFrame | None) -> None:
    """glmmTMB's names, and an outcome of two values that needs no trials."""
    given = {**inherited, **found}
    family, (response, right) = given.get("family"), sides(given["formula"])
    if isinstance(family, str) and (call := _FAMILY_CALL.fullmatch(family)):
        family, link = call.groups()
        if link not in (None, "logit" if "binomial" in family else "log"):
            raise InputError(f"The link {link} of the family {family} is not supported.")
    if isinstance(family, str) and family in _TRUNCATED:
        y = _outcome(response, frame)
        if given.get("zero", "none") == "none" and isinstance(y, np.ndarray) and y.all():
            raise InputError(
                f"The family {family} is supported only under a hurdle, and '{response}' has no zeros. "
                "Setting zero to hurdle gives the same mean part."
            )
        family, found["zero"] = _TRUNCATED[family], "hurdle"
    elif given.get("trials") is None and family in (None, "binomial"):
        y = _outcome(response, frame, family is None)
        if family is None and not (isinstance(y, np.ndarray) and y.dtype == bool):
            return
        if isinstance(y, list) and len(y) == 2:
            found["formula"] = f"I({response} != {spelling(y[0])!r}) ~ {right}"
        elif isinstance(y, list) or (y is not None and not np.isin(y, (0, 1)).all()):
            raise InputError(
                f"The binomial family needs trials, a column or a number such as days asked about, since "
                f"'{response}' has other values than 0 and 1."
            )
        family, found["trials"] = "binomial", 1
    if isinstance(family, str) and (family := _FAMILIES.get(family, family)) != given.get("family"):
        found["family"] = family


def _outcome(response: str, frame: pd.DataFrame | None, only_logical: bool = False) -> np.ndarray | list[Any] | None:
    """The outcome's values, or its levels if it is a factor; None if the table does not hold it."""
    found = expression(response)
    rows = Rows(pd.DataFrame() if frame is None else frame)
    if not len(rows) or any(rows.column(name) is None for name in found.readers):
        return None
    if only_logical and found.column and not is_logical(rows.column(found.column)):
        return None
    value = found.evaluate(rows.where(~rows.missing(found.readers)), {})
    if isinstance(value, np.ndarray):
        return value
    levels = list(value.groups.remove_unused_categories().categories)
    return np.array(levels, float) if set(map(spelling, levels)) <= {"0", "1"} else levels


def _with_settled_offsets(formula: str, frame: pd.DataFrame | None) -> str:
    """With each summary in an offset, such as mean(days), replaced by its value, which new rows must not change."""
    found = pieces(formula)
    for index, piece in enumerate(found):
        if piece.startswith("offset(") and (offset := expression(piece.removeprefix("offset"))).learns:
            state: dict[str, Any] = {}
            if frame is not None:
                rows = Rows(frame)
                offset.evaluate(rows.where(~rows.missing(offset.readers)), state)
            learnt = {call: state[call.text].get("value") for call in offset.calls if call.text in state}
            if frame is None or not all(isinstance(value, float) for value in learnt.values()):
                raise InputError(f"The term '{piece}' depends on the other rows. Add it to the table as a column.")
            numbers = {call: Literal(f"({value!r})", value) for call, value in learnt.items()}
            found[index] = "offset" + grammar.replaced(offset.tree, numbers).text
    return formula if found == pieces(formula) else " ".join(found)
