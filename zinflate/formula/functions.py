"""R's operators and functions of numbers. A constant vector, such as `c(4, 8)`, is a list."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

MAX_VECTOR = 100_000
_DAYS_IN = {"days": 1.0, "weeks": 7.0, "hours": 1 / 24, "mins": 1 / 1440, "secs": 1 / 86400}


def _of_one(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """A NumPy function that cannot take a second argument as the place to write to."""
    return lambda x: function(x)


def _difftime(time1: Any, time2: Any, *, units: str = "days") -> Any:
    if units not in _DAYS_IN:
        raise ValueError(f"units must be one of {', '.join(_DAYS_IN)}.")
    return (time1 - time2) / _DAYS_IN[units]


def _round(x: Any, digits: float = 0) -> Any:
    """As in R, the nearer of the two candidates as doubles hold them, or the even one if they are equally near."""
    size, scale = np.abs(x), 10.0 ** int(digits)
    steps = np.floor(size * scale)
    down, up = steps / scale, np.ceil(size * scale) / scale
    nearer = (size - down < up - size) | ((size - down == up - size) & (steps % 2 == 0))
    return np.sign(x) * np.where(nearer, down, up)


def _seq(from_: float, to: float, by: float | None = None, length_out: float | None = None) -> list[float]:
    if by is not None and length_out is not None:
        raise ValueError("give by or length.out, not both.")
    step = (1.0 if to >= from_ else -1.0) if by is None else by
    count = int((to - from_) / step + 1e-10) + 1 if length_out is None else int(np.ceil(length_out))
    if not 1 <= count <= MAX_VECTOR:
        raise ValueError(f"a sequence must have from 1 to {MAX_VECTOR:,} numbers.")
    return list((from_ + step * np.arange(count) if length_out is None else np.linspace(from_, to, count)).tolist())


def _joined(*items: Any) -> list[Any]:
    return [value for item in items for value in (item if isinstance(item, list) else [item])]


OPERATORS: dict[str, Callable[..., Any]] = {
    "+": lambda *x: sum(x), "-": lambda *x: x[0] - x[1] if x[1:] else -x[0], "*": np.multiply, "/": np.divide,
    "^": np.power, "**": np.power, "%%": np.mod, "%": np.mod, "%/%": np.floor_divide, "!": np.logical_not,
    "&": np.logical_and, "&&": np.logical_and, "|": np.logical_or, "||": np.logical_or, "<": np.less,
    "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal,
}  # fmt: skip

ROUNDINGS: dict[str, Callable[..., Any]] = {
    "floor": _of_one(np.floor),
    "ceiling": _of_one(np.ceil),
    "trunc": _of_one(np.trunc),
    "sign": _of_one(np.sign),
    "round": _round,
    "as.logical": lambda x: x != 0,
    "xor": lambda x, y: np.logical_xor(x, y),
}
_OF_ONE = ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan", "sinh", "cosh", "tanh")
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    **{name: _of_one(getattr(np, name)) for name in _OF_ONE},
    **{f"a{name}": _of_one(getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "plogis": lambda q: 1 / (1 + np.exp(-q)),
    "qlogis": lambda p: np.log(p) - np.log1p(-p),
    "pmin": lambda *x: functools.reduce(np.minimum, x),
    "pmax": lambda *x: functools.reduce(np.maximum, x),
    "difftime": _difftime,
    **ROUNDINGS,
}

# Missing values never reach a summary, so `na.rm` has nothing left to do.
SUMMARIES: dict[str, Any] = {
    "mean": lambda x, *, na_rm=True: np.mean(x),
    "median": lambda x, *, na_rm=True: np.median(x),
    "sd": lambda x, *, na_rm=True: np.std(x, ddof=1),
    "var": lambda x, *, na_rm=True: np.var(x, ddof=1),
    "min": lambda x, *, na_rm=True: np.min(x),
    "max": lambda x, *, na_rm=True: np.max(x),
    "sum": lambda x, *, na_rm=True: np.sum(x),
    "range": lambda x, *, na_rm=True: np.quantile(x, [0, 1]),
    "IQR": lambda x, *, na_rm=True: np.ptp(np.quantile(x, [0.25, 0.75])),
    "quantile": lambda x, probs=(0, 0.25, 0.5, 0.75, 1), *, na_rm=True: np.quantile(x, probs),
}

VECTORS: dict[str, Any] = {
    "c": _joined,
    "[": _joined,
    "seq": _seq,
    ":": lambda from_, to: _seq(from_, to),
    "unique": lambda x: list(dict.fromkeys(_joined(x))),
}
