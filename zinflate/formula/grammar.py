"""Read R's expressions into trees. As in R, an operator or a bracket is a call of its symbol."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from zinflate.errors import InputError
from zinflate.formula.syntax import LITERALS, NUMBER, STRING, is_name, tokens

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# How tightly each operator binds, as on R's help page "Syntax".
BINDING = {
    "|": 1, "||": 1, "&": 2, "&&": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "%": 6,
    "%%": 7, "%/%": 7, "%in%": 7, ":": 8, "^": 10, "**": 10,
}  # fmt: skip
_PREFIX_BINDING = {"!": 3, "+": 9, "-": 9}
_BRACKETS = {"(": ("(", ")"), "[": ("[", "]")}


@dataclass(frozen=True, eq=False)
class Literal:
    text: str
    value: float | bool | str


@dataclass(frozen=True, eq=False)
class Name:
    text: str

    @property
    def name(self) -> str:
        return self.text.strip("`")


@dataclass(frozen=True, eq=False)
class Call:
    """`keywords` has the name of each argument, or None where it is given by position."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[str | None, ...]

    @classmethod
    def of(cls, symbol: str, *operands: Node) -> Call:
        return cls(symbol, operands, (None,) * len(operands))

    @property
    def is_infix(self) -> bool:
        return self.function in BINDING and len(self.arguments) == 2

    @cached_property
    def text(self) -> str:
        """As it was written, less the spaces."""
        pairs = zip(self.keywords, self.arguments, strict=True)
        texts = [f"{keyword}={node.text}" if keyword else node.text for keyword, node in pairs]
        if self.is_infix:
            return self.function.join(texts)
        opener, closer = _BRACKETS.get(self.function, (f"{self.function}(", ")"))
        return self.function + texts[0] if self.function in _PREFIX_BINDING else opener + ",".join(texts) + closer


type Node = Literal | Name | Call


def read(text: str, binding: Mapping[str, int] = BINDING) -> Node:
    """The tree of `text`. Raises `SyntaxError` if it is not one whole expression."""
    reader = _Reader(["", *reversed(tokens(text))], binding)
    tree = reader.expression(0)
    reader.expect("")
    return tree


def walk(tree: Node) -> Iterator[Node]:
    """Every node, in the order in which they begin in the text."""
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.arguments[::-1] if isinstance(node, Call) else ()


def rewritten(node: Node, change: Callable[[Call], Node]) -> Node:
    """The tree with `change` applied to each call, the inner ones first."""
    if not isinstance(node, Call):
        return node
    return change(Call(node.function, tuple(rewritten(each, change) for each in node.arguments), node.keywords))


def replaced(node: Node, others: Mapping[Any, Node]) -> Node:
    """The tree with `others` in place of some of its nodes."""
    if node in others or not isinstance(node, Call):
        return others.get(node, node)
    return Call(node.function, tuple(replaced(each, others) for each in node.arguments), node.keywords)


@dataclass
class _Reader:
    ahead: list[str]  # the tokens still to read, the next one last, above an empty one that marks the end
    binding: Mapping[str, int]

    def expect(self, token: str) -> None:
        if self.ahead.pop() != token:
            raise SyntaxError

    def expression(self, floor: int) -> Node:
        """Read for as long as the operators bind more tightly than `floor`."""
        left = self._operand()
        if self.ahead[-1] == "[":
            raise InputError(
                f"Indexing, as in '{left.text}[...]', is not supported. Add the term to the table as a column."
            )
        while (power := self.binding.get(self.ahead[-1], 0)) > floor:
            symbol = self.ahead.pop()
            # Powers group from the right, and comparisons not at all.
            left = Call.of(symbol, left, self.expression(power - (symbol in ("^", "**"))))
            if symbol in COMPARISONS and self.ahead[-1] in COMPARISONS:
                raise SyntaxError
        return left

    def _operand(self) -> Node:
        token = self.ahead.pop()
        if token in _PREFIX_BINDING:
            return Call.of(token, self.expression(_PREFIX_BINDING[token]))
        if token == "(":
            inside = self.expression(0)
            self.expect(")")
            return Call.of(token, inside)
        if token == "[":
            return self._call(token, "]")
        if token in LITERALS:
            return Literal(token, LITERALS[token])
        if re.fullmatch(STRING, token):
            return Literal(token, token[1:-1])
        if re.fullmatch(NUMBER, token):
            return Literal(token, float(token.removesuffix("L")))
        if not is_name(token):
            raise SyntaxError
        if self.ahead[-1] != "(":
            return Name(token)
        self.ahead.pop()
        return self._call(token, ")")

    def _call(self, function: str, closer: str) -> Call:
        arguments: list[Node] = []
        keywords: list[str | None] = []
        while self.ahead[-1] != closer:
            if arguments:
                self.expect(",")
            named = self.ahead[-2:-1] == ["="] and is_name(self.ahead[-1])
            keywords.append(self.ahead.pop() if named else None)
            if named:
                self.ahead.pop()
            arguments.append(self.expression(0))
        self.ahead.pop()
        return Call(function, tuple(arguments), tuple(keywords))
