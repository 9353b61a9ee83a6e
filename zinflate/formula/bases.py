"""Splines, polynomials and scaling. Each learns its constants once, in `state`, and reuses them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

MAX_DEGREES = 100

State = dict[str, Any]


def _transforms() -> Any:
    """Imported when first needed, because that is slow."""
    return import_module("formulaic.transforms")


def _whole(value: float) -> int:
    if not (1 <= value <= MAX_DEGREES and value == int(value)):
        raise ValueError(f"df and degree must be whole numbers from 1 to {MAX_DEGREES}.")
    return int(value)


def _knots(x: np.ndarray, count: int | None, knots: Any, boundary: Any) -> tuple[np.ndarray, float, float]:
    """The inner knots, which are `count` quantiles unless they are given, and the two outer ones."""
    if count is not None and (knots is not None or count < 0):
        raise ValueError("df must be at least the degree." if count < 0 else "give df or knots, not both.")
    outer = np.sort([x.min(), x.max()] if boundary is None else np.atleast_1d(boundary))
    if len(outer) != 2 or not -np.inf < outer[0] < outer[1] < np.inf:
        raise ValueError("a spline needs two boundary knots that differ, and a column that varies.")
    low, high = outer.tolist()
    if not count:
        inner = np.sort(np.atleast_1d([] if knots is None else knots).astype(float))
        if not ((low <= inner) & (inner <= high)).all():
            raise ValueError(f"the knots must lie between the boundary knots, {low:g} and {high:g}.")
        return inner, low, high
    inner = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    for edge, nearest in ((low, np.min), (high, np.max)):
        # As in R, a quantile that ties with a boundary moves an eighth of the way to the next knot.
        if not (tied := inner == edge).all():
            inner[tied] += (nearest(inner[~tied]) - edge) / 8
    return inner, low, high


def _b_spline(
    state: State,
    x: np.ndarray,
    df: float | None = None,
    knots: Any = None,
    degree: float = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> np.ndarray:
    order = _whole(degree)
    if not state:
        inner, low, high = _knots(
            x, None if df is None else _whole(df) - order - bool(intercept), knots, boundary_knots
        )
        state.update(lower_bound=low, upper_bound=high, knots=np.pad([low, *inner, high], order, "edge").tolist())
    basis = _transforms().basis_spline(x, degree=order, include_intercept=True, extrapolation="extend", _state=state)
    # Without its first function the basis does not span the intercept.
    return np.array([basis[index] for index in basis if intercept or index != 0])


def _natural_spline(
    state: State,
    x: np.ndarray,
    df: float | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> np.ndarray:
    """The combinations of cubic B-splines that have no curvature at the boundary, beyond which they are straight."""
    spline = import_module("scipy.interpolate").BSpline
    if not state:
        inner, low, high = _knots(x, None if df is None else _whole(df) - 1 - bool(intercept), knots, boundary_knots)
        if np.isin(inner, (low, high)).any():
            raise ValueError("its inner knots fall on a boundary knot. Give other knots.")
        every, kept = np.pad([low, *inner, high], 3, "edge"), np.eye(len(inner) + 4)[:, int(not intercept) :]
        curvature = spline(every, kept, 3)([low, high], nu=2)
        state.update(knots=every, weights=kept @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:])
    curves, inside = spline(state["knots"], state["weights"], 3), np.clip(x, *state["knots"][[0, -1]])
    basis, outside = curves(inside).T, x != inside
    basis[:, outside] += (x - inside)[outside] * curves(inside[outside], nu=1).T
    return basis


def _cubic_regression_spline(state: State, x: np.ndarray, df: float | None = None, knots: Any = None) -> np.ndarray:
    """A natural spline with mgcv's basis, whose knots are quantiles of the distinct values."""
    knots = None if knots is None else np.atleast_1d(knots).tolist()
    basis = _transforms().natural_cubic_spline(x, df=df and _whole(df), knots=knots, constraints="center", _state=state)
    return np.array([basis[index] for index in basis])


def _polynomial(state: State, x: np.ndarray, degree: float = 1, raw: bool = False) -> np.ndarray:
    if not raw and not state and degree >= len(np.unique(x)):
        raise ValueError("the degree must be below the number of distinct values.")
    return np.asarray(_transforms().poly(x, _whole(degree), raw, _state=state)).T


def _scale(state: State, x: np.ndarray, center: bool | float = True, scale: bool | float = True) -> np.ndarray:
    return np.asarray(_transforms().scale(x, center, scale, _state=state))


BASES: dict[str, Callable[..., np.ndarray]] = {
    "bs": _b_spline,
    "ns": _natural_spline,
    "cr": _cubic_regression_spline,
    "poly": _polynomial,
    "scale": _scale,
    "center": lambda state, x: _scale(state, x, scale=False),
}
