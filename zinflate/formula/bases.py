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


def _whole(value: float | None) -> int | None:
    if value is not None and not (1 <= value <= MAX_DEGREES and value == int(value)):
        raise ValueError(f"df and degree must be whole numbers from 1 to {MAX_DEGREES}.")
    return None if value is None else int(value)


def _b_spline(state: State, x: np.ndarray, df: float | None = None, knots: Any = None, degree: float = 3) -> np.ndarray:
    knots = None if knots is None else np.atleast_1d(knots).tolist()
    basis = _transforms().basis_spline(x, _whole(df), knots, _whole(degree), extrapolation="extend", _state=state)
    # Without its first function the basis does not span the intercept.
    return np.array([basis[index] for index in basis if index != 0])


def _natural_spline(state: State, x: np.ndarray, df: float | None = None, knots: Any = None) -> np.ndarray:
    knots = None if knots is None else np.atleast_1d(knots).tolist()
    basis = _transforms().natural_cubic_spline(x, df=_whole(df), knots=knots, constraints="center", _state=state)
    return np.array([basis[index] for index in basis])


def _polynomial(state: State, x: np.ndarray, degree: float = 1, raw: bool = False) -> np.ndarray:
    if not raw and not state and degree >= len(np.unique(x)):
        raise ValueError("the degree must be below the number of distinct values.")
    return np.asarray(_transforms().poly(x, _whole(degree), raw, _state=state)).T


def _scale(state: State, x: np.ndarray, center: bool = True, scale: bool = True) -> np.ndarray:
    return np.asarray(_transforms().scale(x, center, scale, _state=state))


BASES: dict[str, Callable[..., np.ndarray]] = {
    "bs": _b_spline,
    "ns": _natural_spline,
    "cr": _natural_spline,
    "poly": _polynomial,
    "scale": _scale,
    "center": lambda state, x: _scale(state, x, scale=False),
}
