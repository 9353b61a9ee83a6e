"""The algebra of terms, done by formulaic on placeholders: it never sees a user's names or code."""

import ast
import functools
import re

import pandas as pd

from zinflate.errors import InputError
from zinflate.formula.syntax import is_name, pieces, summands

MAX_TERMS = 5000

# A product of variables, each by its index and with whether a factor leaves out its reference level.
Product = tuple[tuple[int, bool], ...]


@functools.lru_cache(256)
def abstract(fixed: str) -> tuple[str, tuple[str, ...]]:
    """The terms with their variables written `v0`, `v1`, ..., and the text of each variable."""
    variables: dict[str, str] = {}

    def rewritten(text: str) -> str:
        out = []
        for piece in pieces(text):
            if piece.startswith("offset("):
                raise InputError(f"The term '{piece}' must be added on its own, with a '+'.")
            if piece.startswith("("):
                out.append(f"({rewritten(piece[1:-1])})")
            elif is_name(piece) or piece.endswith(")"):
                out.append(variables.setdefault(piece, f"v{len(variables)}"))
            elif re.fullmatch(r"[-+*/:^]|\*\*|%in%|[01]", piece) or (out[-1:] in (["^"], ["**"]) and piece.isdigit()):
                out.append(piece)
            else:
                raise InputError(f"Cannot read '{piece}' in '{fixed}'. Wrap arithmetic in I(), as in I(age / 10).")
        return " ".join(out)

    algebra = rewritten(fixed)
    try:
        python = [" ".join(summand) for _, summand in summands(pieces(algebra), fixed)]
        trees = [ast.parse(re.sub(":|%in%", "@", text).replace("^", "**"), mode="eval").body for text in python]
        too_many = sum(map(_most_terms, trees)) > MAX_TERMS
    except (SyntaxError, RecursionError):
        raise InputError(f"Cannot read the terms '{fixed}'. Join them with +, * or :.") from None
    if too_many:
        raise InputError(f"'{fixed}' expands to more than the limit of {MAX_TERMS:,} terms.")
    return algebra, tuple(variables)


def _most_terms(node: ast.expr) -> int:
    if isinstance(node, ast.UnaryOp):
        return _most_terms(node.operand)
    if isinstance(node, ast.Name | ast.Constant):
        return 1
    if not isinstance(node, ast.BinOp):
        raise SyntaxError
    left, right = _most_terms(node.left), _most_terms(node.right)
    if isinstance(node.op, ast.Pow):
        if not isinstance(node.right, ast.Constant) or not isinstance(node.right.value, int):
            raise SyntaxError
        return max(left, 2) ** min(node.right.value, 64)
    return {ast.Mult: left + right + left * right, ast.MatMult: left * right}.get(type(node.op), left + right)


@functools.lru_cache(256)
def products(fixed: str, grouped: tuple[bool, ...]) -> tuple[Product, ...]:
    """The products that span the terms without overlap, given which variables are factors."""
    if abstract(fixed)[0] == (" + ".join(f"v{index}" for index in range(len(grouped))) or "1"):
        # A plain sum needs no algebra, and importing formulaic takes longer than most fits.
        return ((), *(((index, factor),) for index, factor in enumerate(grouped)))
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    example = pd.DataFrame({f"v{i}": ["a", "b"] if factor else [0.0, 1.0] for i, factor in enumerate(grouped)})
    try:
        matrix = Formula(abstract(fixed)[0]).get_model_matrix(example, context={}, output="numpy")
    except (FormulaicError, TypeError, ValueError, StopIteration):
        raise InputError(f"Cannot read the terms '{fixed}'. Join them with +, * or :.") from None
    return tuple(
        tuple((int(scoped.factor.expr[1:]), scoped.reduced) for scoped in product.factors)
        for term in matrix.model_spec.structure
        for product in term.scoped_terms
    )
