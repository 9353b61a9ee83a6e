"""Rank-normalised split R-hat and bulk effective sample size, for all parameters at once."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri
lazy from numpyro.diagnostics import effective_sample_size, gelman_rubin

from zinflate.sampling.settings import MAX_RHAT, MIN_ESS

Draws = dict[str, np.ndarray]  # each (chains, draws, ...)
Labels = Mapping[str, Sequence[str] | None]  # for each chosen quantity, a name for every element


def columns(draws: Draws, labels: Labels | None = None) -> tuple[list[str], np.ndarray]:
    """The names of the scalar parameters and their draws, (chains, draws, parameters)."""
    names, parts = [], []
    for name, given in (dict.fromkeys(draws) if labels is None else labels).items():
        values = draws[name]
        indexed = (f"{name}{list(index)}" if index else name for index in np.ndindex(values.shape[2:]))
        names += list(indexed if given is None else given)
        parts.append(values.reshape(*values.shape[:2], -1))
    return names, np.concatenate(parts, axis=2, dtype=float)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(values.reshape(-1, values.shape[2])).rank().to_numpy()
    return ndtri((ranks - 0.375) / (len(ranks) + 0.25)).reshape(values.shape)


def ess_and_rhat(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both for each parameter of (chains, draws, parameters); NaN for one that never changes."""
    half = values.shape[1] // 2
    split = np.concatenate([values[:, :half], values[:, -half:]])
    size = split.shape[0] * half
    bulk = _normal_scores(split)
    folded = _normal_scores(np.abs(split - np.median(split, axis=(0, 1))))
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = np.fmax(gelman_rubin(bulk), gelman_rubin(folded))
        ess = effective_sample_size(bulk)
    # Antithetic chains can drive the estimated autocorrelation time to zero or below.
    ceiling = size * np.log10(size)
    ess = np.where(ess > 0, np.minimum(ess, ceiling), ceiling)
    # A parameter that each half-chain holds at its own value has no autocorrelation to estimate.
    frozen = (split == split[:, :1]).all(axis=(0, 1))
    ess, rhat = np.where(frozen, len(split), ess), np.where(frozen, np.inf, rhat)
    constant = (split == split[0, 0]).all(axis=(0, 1))
    return np.where(constant, np.nan, ess), np.where(constant, np.nan, rhat)


def shortfall(names: Sequence[str], values: np.ndarray) -> str:
    """Why these draws, (chains, draws, parameters), have not converged; empty if they have."""
    finite = np.isfinite(values).all(axis=(0, 1))
    if not finite.all():
        return f"some draws of {names[int(np.argmin(finite))]} are not finite"
    ess, rhat = ess_and_rhat(values)
    if np.isnan(ess).all():
        return "the chains never moved"
    worst, least = int(np.nanargmax(rhat)), int(np.nanargmin(ess))
    faults = []
    if rhat[worst] >= MAX_RHAT:
        faults.append(f"R-hat of {names[worst]} is {rhat[worst]:.3f} (it must be below {MAX_RHAT})")
    if ess[least] <= MIN_ESS:
        faults.append(f"the effective sample size of {names[least]} is {ess[least]:.0f} (it must be above {MIN_ESS})")
    return " and ".join(faults)
