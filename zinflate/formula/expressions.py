"""Evaluate one variable of a formula, such as `log(days)`, by walking its syntax tree.

Only columns, literals, arithmetic, comparisons and the functions named here have a meaning.
"""

import ast
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.errors import InputError, suggestion
from zinflate.formula.bases import BASES
from zinflate.formula.rows import Reader, Rows
from zinflate.formula.syntax import NUMBER, STRING, is_name, pieces, tokens

_OPERATORS = {
    "^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in", "%%": "%", "%/%": "//",
    "TRUE": "True", "FALSE": "False", "True": "True", "False": "False",
}  # fmt: skip
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power,
    ast.Mod: np.mod, ast.FloorDiv: np.floor_divide, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Not: np.logical_not, ast.And: np.logical_and, ast.Or: np.logical_or,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.In: np.isin,
}  # fmt: skip
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "I": lambda x: x, "as.numeric": lambda x: x, "log": lambda x: np.log(x), "log2": lambda x: np.log2(x),
    "log10": lambda x: np.log10(x), "log1p": lambda x: np.log1p(x), "exp": lambda x: np.exp(x),
    "sqrt": lambda x: np.sqrt(x), "abs": lambda x: np.abs(x), "sin": lambda x: np.sin(x),
    "cos": lambda x: np.cos(x), "floor": lambda x: np.floor(x), "ceiling": lambda x: np.ceil(x),
    "pmin": lambda a, b: np.minimum(a, b), "pmax": lambda a, b: np.maximum(a, b),
    "ifelse": lambda test, yes, no: np.where(test, yes, no),
}  # fmt: skip
_FACTORS = ("factor", "as.factor", "C", "relevel")
_LISTS = ("c", "contr.treatment", "Treatment")
_CONSTANTS = {"pi": np.pi, "contr.sum": "contr.sum", "Sum": "contr.sum"}
_FUNCTIONS = (*_ELEMENTWISE, *BASES, *_FACTORS, *_LISTS)


@dataclass(frozen=True)
class Factor:
    """Groups, and how the formula asked for them to be coded."""

    groups: pd.Categorical
    reference: object = None
    sum_to_zero: bool = False


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr
    names: tuple[str, ...]

    @property
    def column(self) -> str | None:
        """The column's name, if the expression is nothing else."""
        return self.name(self.tree) if isinstance(self.tree, ast.Name) else None

    @functools.cached_property
    def readers(self) -> dict[str, Reader]:
        """The columns used, and how each is read."""
        calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        grouped = [call.args[0] for call in calls if self.name(call.func) in _FACTORS and call.args]
        return {
            self.name(node): columns.labels if node in grouped else columns.covariate
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Name)
            and all(node is not call.func for call in calls)
            and (self.column or self.name(node) not in _CONSTANTS)
        }

    def name(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name):
            raise self.refusal()
        return self.names[int(node.id[1:])]

    def refusal(self) -> InputError:
        return InputError(
            f"Cannot read the term '{self.text}'. A term may hold columns, numbers, arithmetic, comparisons "
            f"and the functions {', '.join(_FUNCTIONS)}. Put an unusual column name in backticks."
        )

    def evaluate(self, rows: Rows, state: dict[str, Any]) -> np.ndarray | Factor:
        """Numbers, shaped (rows,) or (columns, rows), or a factor. Bases keep their knots in `state`."""
        try:
            with np.errstate(all="ignore"):
                value = _Evaluation(self, rows, state).visit(self.tree)
                if isinstance(value, pd.Categorical | Factor):
                    return value if isinstance(value, Factor) else Factor(value)
                if isinstance(value, list):
                    raise self.refusal()
                value = np.asarray(value, float)
                return np.full(len(rows), value) if value.ndim == 0 else value
        except InputError:
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise InputError(f"Cannot compute the term '{self.text}': {error}") from None

    def numbers(self, rows: Rows) -> np.ndarray:
        """The value of a response or an offset."""
        value = rows.get(self.column, columns.numbers) if self.column else self.evaluate(rows, {})
        if isinstance(value, Factor) or value.ndim != 1:
            raise InputError(f"'{self.text}' must give one number for each row.")
        return value


def spelling(level: Any) -> str:
    """A level as text, the same whether it was read as 2, 2.0 or "2"."""
    return f"{level:.15g}" if isinstance(level, float) else str(level)


@functools.lru_cache(4096)
def expression(text: str) -> Expression:
    # Every name becomes `_0`, `_1`, ..., so that dots, spaces and Python's keywords are all plain names.
    names: list[str] = []
    source = []
    for token in tokens(text):
        if token in _OPERATORS:
            source.append(_OPERATORS[token])
        elif is_name(token):
            source.append(f"_{len(names)}")
            names.append(token.strip("`") if token[0] == "`" else token.removeprefix("np."))
        elif re.fullmatch(STRING, token):
            source.append(repr(token[1:-1]))
        else:
            source.append(f"{float(token):.17e}".replace("inf", "1e999") if re.fullmatch(NUMBER, token) else token)
    found = Expression("".join(pieces(text)), ast.Constant(0), tuple(names))
    try:
        found = Expression(found.text, ast.parse(" ".join(source), mode="eval").body, found.names)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise found.refusal() from None
    for node in ast.walk(found.tree):
        if isinstance(node, ast.expr) and not hasattr(_Evaluation, f"visit_{type(node).__name__}"):
            raise found.refusal()
        if isinstance(node, ast.Call) and (function := found.name(node.func)) not in _FUNCTIONS:
            hint = suggestion(function, _FUNCTIONS) or f" Known: {', '.join(_FUNCTIONS)}."
            raise InputError(f"The term '{found.text}' uses the unknown function '{function}'.{hint}")
    return found


@dataclass
class _Evaluation(ast.NodeVisitor):
    expression: Expression
    rows: Rows
    state: dict[str, Any]

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        name, readers = self.expression.name(node), self.expression.readers
        return self.rows.get(name, readers[name]) if name in readers else _CONSTANTS[name]

    def visit_List(self, node: ast.List) -> list[Any]:
        return [self.visit(item) for item in node.elts]

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self._operate(node.op, node.operand)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self._operate(node.op, node.left, node.right)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return 1.0 * functools.reduce(_ARITHMETIC[type(node.op)], map(self._number, node.values))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            raise self.expression.refusal()
        operator, left, right = node.ops[0], self.visit(node.left), self.visit(node.comparators[0])
        if isinstance(left, pd.Categorical) and isinstance(operator, ast.Eq | ast.NotEq | ast.In):
            wanted = [self._label(left, label) for label in (right if isinstance(right, list) else [right])]
            return 1.0 * (left.isin(wanted) != isinstance(operator, ast.NotEq))
        return self._operate(operator, node.left, node.comparators[0])

    def visit_Call(self, node: ast.Call) -> Any:
        function = self.expression.name(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            raise self.expression.refusal()
        options = {self.expression.name(ast.Name(str(k.arg))): self.visit(k.value) for k in node.keywords}
        if function in _LISTS:
            return [*map(self.visit, node.args), *options.values()]
        if function in _FACTORS:
            return self._factor(*map(self.visit, node.args), **options)
        arguments = map(self._number, node.args)
        if function in BASES:
            return BASES[function](self.state.setdefault(str(node.col_offset), {}), *arguments, **options)
        return _ELEMENTWISE[function](*arguments, **options)

    def _operate(self, operator: ast.AST, *operands: ast.expr) -> Any:
        if type(operator) not in _ARITHMETIC:
            raise self.expression.refusal()
        return 1.0 * _ARITHMETIC[type(operator)](*map(self._number, operands))

    def _number(self, node: ast.expr) -> Any:
        value = self.visit(node)
        if isinstance(value, pd.Categorical) and isinstance(node, ast.Name):
            return self.rows.get(self.expression.name(node), columns.numbers)
        if isinstance(value, pd.Categorical | Factor | str):
            raise InputError(f"The term '{self.expression.text}' does arithmetic on text or groups.")
        return value

    def _factor(self, values: Any, coding: Any = None, *, ref: Any = None, levels: Any = None) -> Factor:
        if isinstance(values, Factor):
            values = values.groups
        groups = values if isinstance(values, pd.Categorical) else columns.as_labels(pd.Series(values))
        if levels is not None:
            order = [self._label(groups, level) for level in levels]
            ordered = groups.remove_categories(groups.categories.difference(order))
            groups = ordered.set_categories(list(dict.fromkeys(order)))
        if coding == "contr.sum":
            return Factor(groups, sum_to_zero=True)
        reference = coding[0] if isinstance(coding, list) else ref if coding is None else coding
        return Factor(groups, None if reference is None else self._label(groups, reference))

    def _label(self, groups: pd.Categorical, label: Any) -> Any:
        """The level that the formula spells `label`. A misspelling is refused when the model is fitted."""
        spelled = spelling(label)
        known = {spelling(level): level for level in groups.categories}
        if spelled not in known and not self.state.get("learned"):
            raise InputError(
                f"The term '{self.expression.text}' names the level '{spelled}', which is not in the data."
                + suggestion(spelled, known)
            )
        return known.get(spelled, spelled)
