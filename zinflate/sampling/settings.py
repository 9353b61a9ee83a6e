"""How long a sampler runs, and when it has converged."""

import os
from dataclasses import dataclass, replace

from zinflate.errors import check_whole

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_PARETO_K = 0.7
MAX_SD_ERROR = 0.1  # the Monte Carlo error of a posterior SD, as a share of it
MAX_CHAINS = 64
MAX_ITERATIONS = 10**8


@dataclass(frozen=True)
class Settings:
    """Counts are iterations of each chain, rounded up to whole blocks.

    Attributes:
        draws: Run exactly this many after the warm-up. By default, run until converged.
        min_draws, max_draws: Where convergence is first judged, and where the run gives up.
            Importance sampling evaluates at most `chains * max_draws` proposals.
        block: Iterations (or proposals) in one compiled call. Progress and checkpoints fall between calls.
        checkpoint: A file that the run keeps up to date, and resumes from if it exists.
    """

    seed: int = 0
    chains: int = 4
    warmup: int = 150
    draws: int | None = None
    min_draws: int = 200
    max_draws: int = 10_000
    block: int = 50
    checkpoint: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_whole("seed", self.seed, 0)
        check_whole("chains", self.chains, 1, MAX_CHAINS)
        check_whole("warmup", self.warmup, 0, MAX_ITERATIONS)
        check_whole("block", self.block, 1, MAX_ITERATIONS)
        for name in ["min_draws", "max_draws", *["draws"] * (self.draws is not None)]:
            check_whole(name, getattr(self, name), 8, MAX_ITERATIONS)

    def beside(self, suffix: object) -> Settings:
        """For a later sampler of the same fit, which keeps a checkpoint of its own."""
        return replace(self, checkpoint=self.checkpoint and f"{os.fspath(self.checkpoint)}.{suffix}")
