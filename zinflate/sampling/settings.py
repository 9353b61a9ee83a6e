"""How long a sampler runs, and when it has converged."""

import os
from dataclasses import dataclass
from numbers import Integral

from zinflate.errors import InputError

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_PARETO_K = 0.7
MAX_CHAINS = 64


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
        ranges = {"seed": (0, 2**63 - 1), "chains": (1, MAX_CHAINS), "warmup": (0, 10**9)}
        ranges |= dict.fromkeys(["min_draws", "max_draws"], (8, 10**9)) | {"block": (1, 10**6)}
        if self.draws is not None:
            ranges["draws"] = (8, 10**9)
        for name, (least, most) in ranges.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
