"""R's algebra of terms, and its rule for coding the factors in them."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from zinflate.errors import InputError
from zinflate.formula import grammar
from zinflate.formula.grammar import Call, Literal, Name, Node
from zinflate.formula.syntax import pieces, summands

MAX_TERMS = 5000

# A product of variables, each by its index and with whether a factor leaves out its reference level.
Product = tuple[tuple[int, bool], ...]
# Terms by their sets of variables, each with those in the order written.
_Terms = dict[frozenset[int], tuple[int, ...]]
_OPERATORS = ("+", "-", "*", "/", ":", "%in%", "^", "**", "(")


@dataclass(frozen=True)
class Expansion:
    """The text of each variable, and each term as indices of those: main effects first, then pairs, and so on."""

    variables: tuple[str, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    removed: tuple[str, ...]  # the variables that are named, but are left in no term


@functools.lru_cache(256)
def expand(fixed: str) -> Expansion:
    algebra = _Algebra(fixed)
    try:
        signed = [(sign, grammar.read(" ".join(summand))) for sign, summand in summands(pieces(fixed), fixed)]
        for _, tree in signed:
            # Unbracketed, `x > 0 + z` would compare x with 0 + z.
            if isinstance(tree, Call) and tree.function in (*grammar.COMPARISONS, "!", "&", "&&"):
                raise InputError(f"Wrap '{tree.text}' in I(), as in I(age > 40).")
        terms = sorted(algebra.sum(signed, True).values(), key=len)
    except SyntaxError, RecursionError:
        raise InputError(
            f"Cannot read the terms '{fixed}'. Join them with +, * or :, and put an unusual column name in backticks."
        ) from None
    kept = {index: place for place, index in enumerate(sorted({index for term in terms for index in term}))}
    texts = tuple(text for index, text in algebra.variables.values() if index in kept)
    removed = tuple(text for index, text in algebra.variables.values() if index not in kept)
    return Expansion(texts, tuple(tuple(kept[index] for index in term) for term in terms), algebra.intercept, removed)


@dataclass
class _Algebra:
    fixed: str
    variables: dict[str, tuple[int, str]] = field(default_factory=dict)
    intercept: bool = True

    def sum(self, signed: Sequence[tuple[str, Node]], adding: bool) -> _Terms:
        found: _Terms = {}
        for sign, node in signed:
            for key, term in self.terms(node, adding == (sign == "+")).items():
                if sign == "+":
                    found.setdefault(key, term)
                else:
                    found.pop(key, None)
            self._check_size(len(found))
        return found

    def terms(self, node: Node, adding: bool) -> _Terms:
        if isinstance(node, Literal):
            if node.text not in ("0", "1"):
                raise InputError(
                    f"Cannot read '{node.text}' in '{self.fixed}'. Wrap arithmetic in I(), as in I(age / 10)."
                )
            self.intercept = adding == bool(node.value)
            return {}
        if isinstance(node, Name) or node.function not in _OPERATORS:
            return self._variable(node)
        if node.function == "(":
            return self.terms(node.arguments[0], adding)
        if node.function in ("+", "-"):
            return self.sum(_addends(node), adding)
        left = self.terms(node.arguments[0], adding)
        if node.function in ("^", "**"):
            return self._power(left, node.arguments[1])
        right = self.terms(node.arguments[1], adding)
        if node.function == ":":
            return self._crossed(left, right)
        if node.function == "%in%":
            return self._crossed(_merged(right), left)
        added = [right, self._crossed(left, right)] if node.function == "*" else [self._crossed(_merged(left), right)]
        return {key: term for terms in [left, *added] for key, term in terms.items()} | left

    def _variable(self, node: Name | Call) -> _Terms:
        if isinstance(node, Call) and (node.function == "offset" or node.function in ("|", "||")):
            raise InputError(f"The term '{node.text}' must be added on its own, with a '+'.")
        text = f"({node.text})" if isinstance(node, Call) and node.is_infix else node.text
        index, _ = self.variables.setdefault(text.strip("`"), (len(self.variables), text))
        return {frozenset([index]): (index,)}

    def _crossed(self, left: _Terms, right: _Terms) -> _Terms:
        self._check_size(len(left) * len(right) // 100)
        found: _Terms = {}
        for (first, one), (second, other) in itertools.product(left.items(), right.items()):
            found.setdefault(first | second, tuple(dict.fromkeys(one + other)))
        self._check_size(len(found))
        return found

    def _power(self, terms: _Terms, power: Node) -> _Terms:
        if not (isinstance(power, Literal) and power.text.isdigit() and float(power.value) >= 1):
            raise InputError(f"Cannot read the power '{power.text}' in '{self.fixed}'. For arithmetic write I(x^0.5).")
        found = terms
        for _ in range(1, min(int(power.value), len(self.variables))):
            found = self._crossed(terms, found)
        return found

    def _check_size(self, count: int) -> None:
        if count > MAX_TERMS:
            raise InputError(f"'{self.fixed}' expands to more than the limit of {MAX_TERMS:,} terms.")


def _addends(node: Node) -> list[tuple[str, Node]]:
    found = []
    while isinstance(node, Call) and node.function in ("+", "-"):
        found.append((node.function, node.arguments[-1]))
        if not node.is_infix:
            return found[::-1]
        node = node.arguments[0]
    return [("+", node), *found[::-1]]


def _merged(terms: _Terms) -> _Terms:
    """One term of all the variables."""
    every = tuple(dict.fromkeys(index for term in terms.values() for index in term))
    return {frozenset(every): every}


def products(expansion: Expansion, grouped: Sequence[bool]) -> tuple[Product, ...]:
    """The intercept and the terms, given which variables are factors.

    A factor leaves out its reference level where the rest of its term lies within an earlier term. Without an
    intercept, the first factor keeps all of its levels.
    """
    found: list[Product] = [()] if expansion.intercept else []
    earlier: list[set[int]] = [set()]
    has_constant = expansion.intercept
    for term in expansion.terms:
        factors = sorted(index for index in term if grouped[index])
        reduced = {index for index in factors if any(map((set(term) - {index}).issubset, earlier))}
        if factors and not has_constant:
            reduced, has_constant = reduced - {factors[0]}, True
        found.append(tuple((index, index in reduced) for index in term))
        earlier.append(set(term))
    return tuple(found)


def redundant(spans: Sequence[Product], widths: Sequence[Sequence[int]], grouped: Sequence[bool]) -> Iterator[bool]:
    """Whether each column follows from earlier ones whatever the data, as the last of `a:b` does. R gives those NA.

    A factor with all its levels spans its contrasts and a constant. So a product spans one set of contrasts for each
    subset of such factors. Where earlier products span a subset, the columns at the others' last levels add nothing.
    """
    spanned: set[frozenset[int]] = set()
    for product, sizes in zip(spans, widths, strict=True):
        whole = [index for index, reduced in product if grouped[index] and not reduced]
        rest = frozenset(index for index, _ in product if index not in whole)
        repeated: set[frozenset[int]] = set()
        for subset in (frozenset(s) for size in range(len(whole) + 1) for s in itertools.combinations(whole, size)):
            if rest | subset in spanned and all(subset - {index} in repeated for index in subset):
                repeated.add(subset)
            spanned.add(rest | subset)
        for levels in combinations([range(size) for size in sizes]):
            inner = (index for (index, _), level, size in zip(product, levels, sizes, strict=True) if level < size - 1)
            yield frozenset(inner) - rest in repeated


def combinations(factors: Sequence[Any]) -> list[tuple[Any, ...]]:
    """One item of each factor in every way, the first factor varying fastest as in R."""
    return [choice[::-1] for choice in itertools.product(*factors[::-1])]
