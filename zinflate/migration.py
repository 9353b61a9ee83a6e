"""Bring what formats 1 and 2 stored up to date. Their formulas had other meanings, which a saved fit must keep."""

import re
from collections.abc import Callable
from typing import Any

from zinflate.formula import grammar
from zinflate.formula.bases import BASES
from zinflate.formula.expressions import expression
from zinflate.formula.grammar import BINDING, Call, Name, Node
from zinflate.formula.syntax import pieces, tokens

Fields = dict[str, Any]

_OLD_BINDING = BINDING | {"%%": BINDING["*"], "%/%": BINDING["*"], "%in%": BINDING["=="]}


def _respelled(call: Call) -> Call:
    """The call as it must be written today to mean what it did."""

    def bracketed(node: Node) -> Node:
        looser = isinstance(node, Call) and node.is_infix and BINDING[node.function] < BINDING[call.function]
        return Call.of("(", node) if looser else node

    # T and F were always columns.
    quoted = (Name(f"`{node.text}`") if node.text in ("T", "F") else node for node in call.arguments)
    call = Call(call.function, tuple(quoted), call.keywords)
    if call.is_infix:
        return Call.of(call.function, *map(bracketed, call.arguments))
    # factor, as.factor and relevel all took the arguments of C.
    coded = call.function in ("factor", "as.factor") and call.keywords[1:2] == (None,)
    options = (call.function == "as.factor" and any(call.keywords)) or (
        call.function == "relevel" and "levels" in call.keywords
    )
    function = "C" if coded or options else "cr" if call.function == "ns" else call.function
    return Call(function, call.arguments, call.keywords)


def _text(old: str) -> str:
    return grammar.rewritten(grammar.read(old, _OLD_BINDING), _respelled).text


def _variable(fields: Fields) -> Fields:
    text, state = _text(fields["text"]), fields["state"]
    # A basis kept its constants under its place in the text, and now keeps them under its own text.
    calls = [call for call in expression(text).calls if call.function in BASES]
    places = sorted((key for key in state if key.isdigit()), key=int)
    state = {"learned": True} | {call.text: state[place] for call, place in zip(calls, places, strict=True)}
    contrasts = "sum" if fields.pop("sum_to_zero", False) else "treatment"
    return fields | {"text": text, "state": state, "contrasts": contrasts}


def _formula(old: Any) -> Any:
    """Only the response and the offsets are computed from a formula's own text."""
    if not isinstance(old, str) or "%" not in old:
        return old
    found = pieces(old)
    response = "".join(found[: found.index("~")]) if "~" in found else ""
    for part in (response, *(piece for piece in found if piece.startswith("offset("))):
        if part and (new := _text(part)) != part:
            old = new.join(re.split(r"\s*".join(map(re.escape, tokens(part))), old, maxsplit=1))
    return old


def _model(fields: Fields) -> Fields:
    return {name: _formula(value) if name.endswith("formula") else value for name, value in fields.items()}


UPGRADES: dict[str, Callable[[Fields], Fields]] = {
    "formula.variable": _variable,
    "regression.model": _model,
    "hmm.specification": _model,
}
