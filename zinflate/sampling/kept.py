"""The draws that a run keeps, thinned evenly so that their memory stays bounded."""

from dataclasses import dataclass

import numpy as np

from zinflate.sampling.diagnostics import Draws
from zinflate.storage import stored

# Past this many draws or bytes every other draw is dropped, but never for bytes while there are `FEW_KEPT`.
MAX_KEPT, MAX_KEPT_BYTES, FEW_KEPT = 16_000, 2**27, 3_000


@stored("sampling.kept")
@dataclass(frozen=True)
class Kept:
    """Every `thin`th of the `seen` iterations, from the first; at most `most` draws over all chains."""

    most: int
    seen: int = 0
    thin: int = 1
    blocks: tuple[Draws, ...] = ()

    def extended(self, draws: Draws, length: int) -> Kept:
        """After `length` more iterations, whose draws are (chains, length, ...)."""
        new = {name: values[:, -self.seen % self.thin :: self.thin].copy() for name, values in draws.items()}
        kept = Kept(self.most, self.seen + length, self.thin, (*self.blocks, new))
        count = max(map(len, draws.values()), default=0) * kept.seen / kept.thin
        size = sum(values[0, 0].nbytes for values in draws.values())
        if count <= self.most and (count <= FEW_KEPT or count * size <= MAX_KEPT_BYTES):
            return kept
        halved = {name: values[:, ::2].copy() for name, values in kept.after(0).items()}
        return Kept(self.most, kept.seen, 2 * self.thin, (halved,))

    def after(self, dropped: int) -> Draws:
        """The draws after the first `dropped` iterations. Draws that grew are padded with zeros."""

        def padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
            growth = [(0, new - old) for new, old in zip(shape[2:], values.shape[2:], strict=True)]
            return values if values.shape[2:] == shape[2:] else np.pad(values, [(0, 0), (0, 0), *growth])

        first = -(-dropped // self.thin)
        return {
            name: np.concatenate([padded(block[name], last.shape) for block in self.blocks], axis=1)[:, first:]
            for name, last in self.blocks[-1].items()
        }
