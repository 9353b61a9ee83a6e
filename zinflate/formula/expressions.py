"""Evaluate one variable of a formula, such as `log(days)`, by walking its syntax tree.

Only columns, literals, R's operators and the functions named here have a meaning.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.data.value_labels import codes_of
from zinflate.errors import InputError, suggestion
from zinflate.formula import dates, factors, grammar
from zinflate.formula.bases import BASES
from zinflate.formula.factors import (
    CODINGS,
    CONVERSIONS,
    OF_GROUPS,
    OF_NUMBERS,
    OF_SEVERAL_GROUPS,
    Coding,
    Factor,
    Memory,
)
from zinflate.formula.functions import ELEMENTWISE, OPERATORS, ROUNDINGS, SUMMARIES, VECTORS
from zinflate.formula.grammar import COMPARISONS, Call, Literal, Name, Node
from zinflate.formula.rows import Reader, Rows
from zinflate.formula.syntax import is_name, pieces

_OWN_FUNCTIONS = ("I", "as.vector", "ifelse", "as.Date")
_TABLES = ELEMENTWISE | SUMMARIES | BASES | OF_GROUPS | OF_NUMBERS | CONVERSIONS | CODINGS | VECTORS
_FUNCTIONS = (*_OWN_FUNCTIONS, *filter(is_name, _TABLES))
_ROW_BY_ROW = {*OPERATORS, *ELEMENTWISE, *_OWN_FUNCTIONS, *VECTORS, "(", "%in%"}
_JUMPS = {*COMPARISONS, *ROUNDINGS, *OF_NUMBERS, "%in%", "%%", "%", "%/%", "as.integer"}
# R's T and F are names that a column may have too, so they are logicals only as the values of these,
# after a column and `==` or `!=`, and as the outcomes of `ifelse`.
_SWITCHES = {"raw", "center", "scale", "intercept", "right", "include.lowest", "labels", "na.rm", "ordered", "drop"}
_COVARIANCES = "Random effects are unstructured, (1 + week | id), or independent, (1 + week || id)."
_UNSUPPORTED = {
    ("ar1", "ou", "cs", "toep", "homdiag", "homcs", "mat", "gau", "rr", "propto", "gr", "mm"): _COVARIANCES,
    ("s", "te", "ti", "t2", "gp", "lo", "pspline", "rcs"): "For a curve, write ns(x, df=4) or bs(x, df=5).",
    ("is.na",): "Rows with a missing value are dropped, so fill the column in first.",
    ("ave", "lag", "diff", "cumsum", "rank"): "Add it to the table as a column.",
    ("cbind",): "It stands only before the '~' of the mean's formula, with two arguments.",
}


@dataclass(frozen=True)
class Expression:
    text: str
    tree: Node

    @property
    def column(self) -> str | None:
        """The column's name, if the expression is nothing else."""
        return self.tree.name if isinstance(self.tree, Name) else None

    @functools.cached_property
    def calls(self) -> list[Call]:
        return [node for node in grammar.walk(self.tree) if isinstance(node, Call)]

    @functools.cached_property
    def readers(self) -> dict[str, Reader]:
        """The columns used, and how each is read."""
        names = [node for node in grammar.walk(self.tree) if isinstance(node, Name)]
        grouped = {node.name for node in names if node in self.grouped}
        return {node.name: columns.labels if node.name in grouped else _reader(node.name) for node in names}

    @functools.cached_property
    def grouped(self) -> set[Node]:
        """The arguments that a function takes as groups."""
        calls = (call for call in self.calls if call.function in OF_GROUPS)
        return {node for call in calls for node in call.arguments[: None if call.function in OF_SEVERAL_GROUPS else 1]}

    @property
    def learns(self) -> bool:
        """Whether a row's value, or its place among the levels, can depend on the other rows."""
        return any(call.function not in _ROW_BY_ROW for call in self.calls)

    @property
    def jumps(self) -> bool:
        """Whether it holds a threshold or a rounding."""
        return any(call.function in _JUMPS for call in self.calls)

    def evaluate(self, rows: Rows, state: dict[str, Any]) -> np.ndarray | Factor:
        """Logicals or numbers, shaped (rows,) or (columns, rows), or a factor.

        An empty `state` is filled with what is learnt from these rows, such as means and knots, for later calls.
        """
        try:
            with np.errstate(all="ignore"):
                value = _Evaluation(self, rows, state, not state).value(self.tree)
        except InputError:
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise InputError(f"Cannot compute the term '{self.text}': {error}") from None
        if isinstance(value, list | str | Coding):
            raise InputError(f"The term '{self.text}' must give a value for each row.")
        state["learned"] = True
        return value if isinstance(value, Factor) or np.ndim(value) else np.full(len(rows), float(value))

    def numbers(self, rows: Rows) -> np.ndarray:
        """The value of a response or an offset."""
        value = rows.get(self.column, columns.numbers) if self.column else self.evaluate(rows, {})
        if isinstance(value, Factor) or value.ndim != 1:
            raise InputError(f"'{self.text}' must give one number for each row.")
        return np.asarray(value, float)


@functools.lru_cache(4096)
def expression(text: str) -> Expression:
    compact = "".join(pieces(text))
    try:
        tree = grammar.read(text)
        found = Expression(compact, grammar.rewritten(tree, _with_constants))
    except SyntaxError, RecursionError:
        raise InputError(
            f"Cannot read the term '{compact}'. A term may hold columns, numbers, arithmetic, comparisons and "
            "functions. Put an unusual column name in backticks."
        ) from None
    for call in found.calls:
        function, grouped = call.function, any(isinstance(n, Call) and n.function == "|" for n in call.arguments)
        # glmmTMB names a covariance exp too.
        if function == "exp" and grouped:
            raise InputError(f"exp() in the term '{compact}' is not supported as a covariance. {_COVARIANCES}")
        if advice := next((advice for names, advice in _UNSUPPORTED.items() if function in names), None):
            raise InputError(f"{function}() in the term '{compact}' is not supported. {advice}")
        if is_name(function) and function not in _FUNCTIONS:
            hint = suggestion(function, _FUNCTIONS) or f" Known: {', '.join(_FUNCTIONS)}."
            raise InputError(f"The term '{compact}' uses the unknown function '{function}'.{hint}")
    return found


def quantity(frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    """A column as numbers, dates as days. One that is named like `I(a + b)` is computed if the table lacks it."""
    if is_computed(name) and name not in frame.columns:
        return expression(str(name)).numbers(Rows(frame))
    return dates.numbers(frame, name)


def is_logical(column: pd.Series | None) -> bool:
    return column is not None and pd.api.types.infer_dtype(column, skipna=True) == "boolean"


def is_computed(name: Hashable) -> bool:
    return str(name).startswith("I(")


def _reader(name: str) -> Reader:
    return quantity if is_computed(name) else dates.covariate


def _with_constants(call: Call) -> Call:
    """The call with the names among its arguments that are no columns, such as `pi`, made what they stand for."""

    def constant(index: int, node: Node) -> Node:
        if not isinstance(node, Name):
            return node
        if node.text in ("pi", "np.pi"):
            return Literal(node.text, np.pi)
        compared = call.function in ("==", "!=", "ifelse") and index and not isinstance(call.arguments[0], Literal)
        if node.text in ("T", "F") and (compared or call.keywords[index] in _SWITCHES):
            return Literal(node.text, node.text == "T")
        codings = [node.text, f"contr.{node.text}"] if call.function in OF_GROUPS and index else []
        coding = next((name for name in codings if name in CODINGS), None)
        return Call.of(coding) if coding and call.function not in OF_SEVERAL_GROUPS else node

    arguments = tuple(constant(index, node) for index, node in enumerate(call.arguments))
    return Call(call.function.removeprefix("np."), arguments, call.keywords)


@dataclass
class _Evaluation:
    expression: Expression
    rows: Rows
    state: dict[str, Any]
    learning: bool

    def value(self, node: Node) -> Any:
        if isinstance(node, Literal):
            return node.value
        if isinstance(node, Name):
            return self._column(node)
        function, arguments = node.function, node.arguments
        if self.learning and function in ("==", "!=", "ifelse"):
            self._check_logicals(node)
        if function in (*COMPARISONS, "%in%"):
            return self._compared(node)
        if function in OPERATORS or function in ELEMENTWISE:
            return self._elementwise(node)
        if function in _OWN_FUNCTIONS or function == "(":
            own: dict[str, Any] = {"ifelse": self._ifelse, "as.Date": lambda x: self.number(x)}
            return _matched(node, own.get(function, lambda x: self.value(x)), list(arguments))
        if function in CODINGS or function in VECTORS:
            return self._constant(node)
        memory = Memory(self.state.get(node.text, {}), self.learning)
        if function in OF_GROUPS or function in CONVERSIONS:
            found = _matched(node, _TABLES[function], list(map(self.value, arguments)), memory)
        else:
            found = self._learnt(node, memory)
        if memory.state and self.learning:
            self.state[node.text] = memory.state
        return found

    def number(self, node: Node, value: Any = None) -> Any:
        """The node's value for arithmetic. A constant vector stays a list."""
        value = self.value(node) if value is None else value
        if isinstance(value, Factor) and isinstance(node, Name):
            return self.rows.get(node.name, dates.numbers)
        if isinstance(value, list):
            return [self.number(node, item) for item in value]
        if isinstance(value, str) and not np.isnan(spelled := _spelled_number(value)):
            return spelled
        if isinstance(value, Factor | Coding | str):
            raise InputError(f"The term '{self.expression.text}' does arithmetic on text or groups.")
        return np.asarray(value, float) if np.ndim(value) else np.float64(value)

    def _check_logicals(self, call: Call) -> None:
        for node in call.arguments:
            if isinstance(node, Literal) and node.text in ("T", "F") and node.text in self.rows.frame.columns:
                raise InputError(
                    f"In '{self.expression.text}', {node.text} could be the column or the logical. "
                    f"Write `{node.text}` in backticks, or {str(node.value).upper()}."
                )

    def _column(self, node: Name) -> Any:
        name, column = node.name, self.rows.column(node.name)
        if self.learning and column is not None and ((dated := dates.holds_dates(column)) or is_logical(column)):
            self.state.setdefault("dates" if dated else "logicals", []).append(name)
        grouped = node in self.expression.grouped
        if not grouped:
            check_dates(self.rows, name, self.state)
        if name in self.state.get("logicals", ()):
            truth = self.rows.get(name, columns.numbers) != 0
            return Factor(columns.as_labels(pd.Series(truth)), kind="values") if grouped else truth
        if name in self.state.get("dates", ()) and not grouped:
            return self.rows.get(name, dates.numbers)
        values = self.rows.get(name, columns.labels if grouped else _reader(name))
        if isinstance(values, np.ndarray):
            return values
        if column is None or not isinstance(column.dtype, pd.CategoricalDtype):
            return Factor(values, kind="values")
        # A level that no row has still counts in the positions of the others.
        groups = values.set_categories(column.cat.categories) if self.learning else values
        kind = "values" if codes_of(groups) else "factor"
        return Factor(groups, kind="ordered" if column.cat.ordered else kind)

    def _elementwise(self, call: Call) -> Any:
        pairs = zip(call.keywords, call.arguments, strict=True)
        values = [self.value(node) if keyword == "units" else self.number(node) for keyword, node in pairs]
        return self._applied(call, values)

    def _applied(self, call: Call, values: list[Any]) -> Any:
        if any(isinstance(value, list) for value in values) and any(isinstance(v, np.ndarray) for v in values):
            raise ValueError("a column cannot be combined with a vector. To test for several values, use %in%.")
        arrays = [np.array(value) if isinstance(value, list) else value for value in values]
        function = call.function
        found = OPERATORS[function](*arrays) if function in OPERATORS else _matched(call, ELEMENTWISE[function], arrays)
        return found if any(isinstance(value, np.ndarray) for value in values) else np.asarray(found).tolist()

    def _compared(self, call: Call) -> Any:
        nodes, symbol = call.arguments, call.function
        left, right = values = [self.value(node) for node in nodes]
        if symbol == "%in%" and isinstance(right, np.ndarray | Factor):
            raise ValueError("%in% needs constants after it, such as c(1, 2).")
        if isinstance(left, Factor) and isinstance(right, Factor) and symbol in ("==", "!="):
            return OPERATORS[symbol](factors.texts(left), factors.texts(right)).astype(bool)
        for index, (x, other) in enumerate([(left, right), (right, left)]):
            if not isinstance(x, Factor) or isinstance(other, np.ndarray | Factor):
                continue
            if symbol == "%in%" or (symbol in ("==", "!=") and not isinstance(other, list)):
                labels = other if isinstance(other, list) else [other]
                for label in labels:
                    # A misspelt level is refused, but a range such as 1:4 may have gaps.
                    if self.learning and (isinstance(label, str) or len(labels) == 1):
                        x.position(label)
                return (x.places(labels) >= 0) != (symbol == "!=")
            if isinstance(other, str) and (call.text in self.state or (self.learning and x.kind == "ordered")):
                memory = Memory(self.state.setdefault(call.text, {}), self.learning)
                places = factors.ranks(memory, x), factors.position(memory.state["levels"], other) + 1
                return OPERATORS[symbol](*(places[::-1] if index else places))
        numbers = [self.number(node, value) for node, value in zip(nodes, values, strict=True)]
        return np.isin(*numbers) if symbol == "%in%" else self._applied(call, numbers)

    def _ifelse(self, test: Node, yes: Node, no: Node) -> Any:
        chosen, branches = self.number(test) != 0, [self.value(yes), self.value(no)]
        if any(isinstance(branch, list | Coding) for branch in branches):
            raise ValueError("ifelse chooses between columns or single values.")
        if any(isinstance(branch, str) for branch in branches) or all(map(_has_words, branches)):
            found = factors.as_factor(np.where(chosen, *map(factors.texts, branches)))
            return dataclasses.replace(found, kind="values")
        pairs = zip((yes, no), branches, strict=True)
        return np.where(chosen, *(self.number(node, b) if isinstance(b, Factor) else b for node, b in pairs))

    def _constant(self, call: Call) -> Any:
        values = list(map(self.value, call.arguments))
        if call.function == ":" and all(isinstance(value, Factor) for value in values):
            return OF_GROUPS["interaction"](None, *values, sep=":", lex_order=True)
        if any(isinstance(value, np.ndarray | Factor) for value in values):
            raise ValueError(f"'{call.text}' takes constants, not columns.")
        return _matched(call, _TABLES[call.function], values)

    def _learnt(self, call: Call, memory: Memory) -> Any:
        """A summary, a basis or a factor of one column of numbers."""
        function = _TABLES[call.function]
        if call.function in SUMMARIES and memory.state:
            return memory.state["value"]
        if not call.arguments:
            raise ValueError(f"{call.function} needs a column.")
        x, *others = self.number(call.arguments[0]), *map(self.value, call.arguments[1:])
        if not isinstance(x, np.ndarray) or x.ndim != 1 or any(isinstance(o, np.ndarray | Factor) for o in others):
            raise ValueError(f"{call.function} takes one column, and then constants.")
        if call.function in OF_NUMBERS:
            return _matched(call, function, [x, *others], memory)
        if call.function in SUMMARIES:
            return memory.state.setdefault("value", _matched(call, function, [x[np.isfinite(x)], *others]).tolist())
        if not memory.state and not (finite := np.isfinite(x)).all():
            # A row that the model drops, such as log(0) at no exposure, must not spoil the knots.
            _matched(call, function, [x[finite], *others], memory.state)
        return _matched(call, function, [x, *others], memory.state)


def check_dates(rows: Rows, name: str, state: dict[str, Any]) -> None:
    """Refuse dates for a column that was learnt as numbers, and the reverse."""
    column, learnt = rows.column(name), name in state.get("dates", ())
    if column is not None and len(rows) and dates.holds_dates(column) != learnt:
        raise InputError(f"Column '{name}' must {'' if learnt else 'not '}hold dates, as when the model was fitted.")


def _has_words(value: Any) -> bool:
    return isinstance(value, Factor) and any(np.isnan(_spelled_number(str(level))) for level in value.levels)


def _spelled_number(text: str) -> float:
    """The number or the date that `text` spells, or NaN."""
    try:
        return float(text)
    except ValueError:
        return dates.day(text)


def _matched(call: Call, function: Callable[..., Any], values: list[Any], *context: Any) -> Any:
    """Call `function` as R would: arguments go by name, or by the start of one, and the rest by position."""
    parameters = list(inspect.signature(function).parameters.values())[len(context) :]
    names = [each.name for each in parameters if each.kind != each.VAR_POSITIONAL]
    known = ", ".join(name.strip("_").replace("_", ".") for name in names).replace("boundary", "Boundary")
    refusal = ValueError(f"{call.function} takes the arguments {known or 'by position'}, each at most once.")
    named, unnamed = {}, []
    for keyword, value in zip(call.keywords, values, strict=True):
        if keyword is None:
            unnamed.append(value)
            continue
        start = keyword.lower().replace(".", "_")
        fitting = [start] if start in names else [name for name in names if name.startswith(start)]
        if len(fitting) != 1 or fitting[0] in named:
            raise refusal
        named[fitting[0]] = value
    if len(names) < len(parameters):
        return function(*context, *unnamed, **named)
    free = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY and each.name not in named]
    named |= dict(zip(free, unnamed, strict=False))
    if len(unnamed) > len(free) or any(each.default is each.empty and each.name not in named for each in parameters):
        raise refusal
    return function(*context, **named)
