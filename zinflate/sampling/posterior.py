"""Draws from a posterior, with the verdict on them."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy import xarray

from zinflate.sampling.diagnostics import Draws, Labels, columns, ess_and_rhat
from zinflate.storage import stored


def summarised(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and central 95% interval over the first axis, flattened."""
    lower, upper = np.quantile(draws.reshape(len(draws), -1), [0.025, 0.975], axis=0)
    return {"estimate": draws.mean(axis=0, dtype=float).ravel(), "lower": lower, "upper": upper}


@stored("sampling.posterior")
@dataclass(frozen=True, eq=False)
class Posterior:
    """What any sampler returns.

    Attributes:
        draws: Arrays of (chains, draws, ...) by name. Resampled importance draws form one chain.
        reason: Why the run did not converge; empty if it did.
        warmup, iterations: Iterations of each chain discarded, and run after those. For importance
            sampling, proposals spent on pilots and proposals weighted.
        pareto_k, weights_ess: Diagnostics of importance sampling; None for Markov chains.
    """

    draws: Draws
    sampler: str
    reason: str
    warmup: int
    iterations: int
    divergences: int = 0
    pareto_k: float | None = None
    weights_ess: float | None = None

    @property
    def converged(self) -> bool:
        return not self.reason

    def flat(self, name: str) -> np.ndarray:
        """The draws of all chains together, (draws, ...)."""
        values = self.draws[name]
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])

    def with_draws(self, **draws: np.ndarray) -> Posterior:
        """A copy with more quantities, each (chains, draws, ...)."""
        return dataclasses.replace(self, draws=self.draws | draws)

    def table(self, labels: Labels | None = None) -> pd.DataFrame:
        """Mean, SD, central 95% interval, bulk ESS and R-hat of the quantities in `labels`, or of all."""
        names, values = columns(self.draws, labels)
        pooled = values.reshape(-1, len(names))
        mean, lower, upper = summarised(pooled).values()
        ess, rhat = ess_and_rhat(values) if self.weights_ess is None else (self.weights_ess, np.nan)
        moments = {"mean": mean, "sd": pooled.std(axis=0, ddof=1)}
        return pd.DataFrame({"parameter": names, **moments, "lower": lower, "upper": upper, "ess": ess, "rhat": rhat})

    def estimates(self, labels: Labels | None = None) -> pd.DataFrame:
        """`table`, with the names that every fit gives its columns."""
        return self.table(labels).rename(columns={"mean": "estimate", "sd": "se"})

    def describe(self) -> str:
        """One sentence on how the draws were made."""
        chains, kept = next(iter(self.draws.values())).shape[:2]
        if self.weights_ess is not None:
            return (
                f"{self.sampler}: {kept:,} draws resampled from {self.iterations:,} proposals, with Pareto k "
                f"{self.pareto_k:.2f} and an effective sample size of {self.weights_ess:,.0f}."
            )
        return (
            f"{self.sampler}: {chains} chain{'s' * (chains > 1)} of {self.iterations:,} iterations after "
            f"{self.warmup:,} of warm-up, {chains * kept:,} draws kept."
        )

    def to_datatree(self, labels: Labels | None = None, log_likelihood: np.ndarray | None = None) -> xarray.DataTree:
        """The draws for ArviZ. `labels` names vectors' elements; `log_likelihood` is like `flat`."""

        def dataset(draws: Draws) -> xarray.Dataset:
            variables = {}
            coordinates: Draws = {}
            for name, values in draws.items():
                axes = ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))]
                variables[name] = (axes, values)
                coordinates |= dict(zip(axes, map(np.arange, values.shape), strict=True))
                if values.ndim == 3 and (given := (labels or {}).get(name)) is not None:
                    coordinates[axes[2]] = np.asarray(given)
            return xarray.Dataset(variables, coordinates)

        groups = {"posterior": dataset(self.draws)}
        if log_likelihood is not None:
            shape = next(iter(self.draws.values())).shape[:2]
            groups["log_likelihood"] = dataset({"outcome": log_likelihood.reshape(*shape, -1)})
        return xarray.DataTree.from_dict(groups)
