"""What a Bayesian fit holds beyond its estimates."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zinflate.output.document import Block, Heading, Note
from zinflate.storage import ROWS, stored

# A dataclass evaluates its fields' annotations, so a lazy import would not stay lazy.
if TYPE_CHECKING:
    from zinflate.sampling import Posterior


@stored("regression.bayes")
@dataclass(frozen=True, eq=False)
class BayesRecord:
    """`priors` gives each parameter's prior in words. `criteria` are by `unit`: a grouping's name, or rows.

    `prior_draws` are like the estimates' draws, and `log_prior` is the prior's density at each of those.
    """

    posterior: Posterior
    labels: dict[str, Any]
    priors: dict[str, str]
    inclusion: dict[str, float]
    criteria: dict[str, float]
    unit: str
    prior_draws: np.ndarray
    log_prior: np.ndarray
    unit_loo: np.ndarray | None = field(default=None, metadata=ROWS)
    unit_loglik: np.ndarray | None = field(default=None, metadata=ROWS)
    given_priors: dict[str, str] | None = None

    def as_dict(self) -> dict[str, Any]:
        table = self.posterior.table(self.labels)
        diagnostics = {"ess": table.ess.min(), "rhat": table.rhat.max(), "pareto_k": self.posterior.pareto_k}
        found = {"sampler": self.posterior.sampler, "divergences": self.posterior.divergences, **diagnostics}
        return found | {
            "priors": self.priors,
            "inclusion": self.inclusion,
            "criteria_unit": self.unit,
            **self.criteria,
        }

    def blocks(self) -> list[Block]:
        priors = pd.DataFrame({"Parameter": list(self.priors), "Prior": list(self.priors.values())})
        if self.inclusion:
            priors["Probability of the slab"] = priors.Parameter.map(self.inclusion)
        found, lines = self.criteria, [self.posterior.describe(), "Estimates are posterior means."]
        if self.posterior.weights_ess is None:
            table = self.posterior.table(self.labels)
            lines.append(f"Least effective sample size {table.ess.min():,.0f}; largest R-hat {table.rhat.max():.3f}.")
        lines.append(
            f"Leaving out one of the {self.unit} at a time: elpd {found['elpd_loo']:.1f} "
            f"(SE {found['elpd_loo_se']:.1f}), "
            f"with {found['p_loo']:.1f} effective parameters. WAIC {found['waic']:.1f}."
        )
        blocks: list[Block] = [Heading("Priors"), priors, Heading("Fit"), "\n".join(lines)]
        if found["unreliable"]:
            blocks.append(
                Note(f"{found['unreliable']:.0f} of the {self.unit} have Pareto k above 0.7, so elpd is optimistic.")
            )
        return blocks
