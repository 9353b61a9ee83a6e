"""BAGEL's priors."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from zinflate.errors import InputError, check_choice
from zinflate.storage import stored
from zinflate_kernels.bagel.model import Prior


@stored("bagel.priors")
@dataclass(frozen=True)
class Priors:
    """Variances have inverse gamma priors (shape, scale), and the edge rate a beta prior."""

    concentration: float = 1.0
    covariate_variance: tuple[float, float] = (3.0, 10.0)
    modifier_variance: tuple[float, float] = (3.0, 10.0)
    spline_variance: tuple[float, float] = (3.0, 1.0)
    edge_rate: tuple[float, float] = (1.0, 10.0)
    log_gap_sd: float = 2.0
    noise_variance: tuple[float, float] = (1.0, 0.01)

    @classmethod
    def changed(cls, changes: Mapping[str, Any] | None) -> Priors:
        defaults, chosen = dataclasses.asdict(cls()), {}
        if not isinstance(changes, Mapping | None):
            raise InputError(f"priors must be a dictionary such as {{'concentration': 0.5}}, not {changes!r}.")
        for name, value in (changes or {}).items():
            check_choice("A prior's name", name, defaults)
            try:
                numbers = np.array(value, float).reshape(np.shape(defaults[name]))
            except TypeError, ValueError:
                numbers = np.array(math.nan)
            if not np.all((numbers > 0) & np.isfinite(numbers)):
                raise InputError(f"The prior {name} must be positive, like {defaults[name]}, not {value!r}.")
            chosen[name] = tuple(numbers.tolist()) if numbers.ndim else float(numbers)
        return cls(**chosen)  # type: ignore[arg-type]

    def arrays(self, sparse: bool) -> Prior:
        variances = np.array([self.covariate_variance, self.modifier_variance, self.spline_variance])
        values = (
            self.concentration,
            *variances.T,
            self.edge_rate,
            self.log_gap_sd,
            self.noise_variance,
            sparse,
        )
        return Prior._make(map(np.array, values))

    def describe(self, continuous: bool, sparse: bool) -> str:
        def inverse_gamma(pair: tuple[float, float]) -> str:
            return f"InvGamma({pair[0]:g}, {pair[1]:g})"

        return (
            f"Priors: Dirichlet process with concentration {self.concentration:g}; normal coefficients of "
            f"standardised columns, with variances {inverse_gamma(self.covariate_variance)} for covariates, "
            f"{inverse_gamma(self.modifier_variance)} for effect modifiers and "
            f"{inverse_gamma(self.spline_variance)} for the spline; "
            + "edge rate Beta({:g}, {:g}); ".format(*self.edge_rate) * sparse
            + "uniform item correlation; "
            + (
                f"noise variance {inverse_gamma(self.noise_variance)}."
                if continuous
                else f"log gaps between thresholds Normal(0, {self.log_gap_sd:g})."
            )
        )


def refuse_unused(
    changes: Mapping[str, Any], outcome: str, time_effect: str, sparse: bool, max_clusters: int | None
) -> None:
    """Refuse a prior that these arguments of `zinflate.bagel` leave nothing to apply to.

    A full set, as a fit's `arguments` hold, may be carried to any model.
    """
    defaults = vars(Priors())
    unused = {
        "concentration": max_clusters == 1 and "max_clusters 1",
        "spline_variance": time_effect != "spline" and f"time_effect {time_effect}",
        "edge_rate": not sparse and "sparse off",
        "log_gap_sd" if outcome == "continuous" else "noise_variance": f"outcome {outcome}",
    }
    for name in changes if len(changes) < len(defaults) else ():
        if unused.get(name):
            raise InputError(f"The prior {name} was given, but it has no use with {unused[name]}.")
