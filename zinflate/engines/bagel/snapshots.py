"""The draws that hold every coefficient, from which effects and predictions are computed."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from zinflate.engines.bagel import partition
from zinflate.engines.bagel.design import Layout
from zinflate.sampling import Posterior
from zinflate.storage import ROWS, stored

LEAST_KEPT, KEPT_BYTES = 400, 2**24


@stored("bagel.snapshots")
@dataclass(frozen=True, eq=False)
class Snapshots:
    """The first axis is the draw. Slots are in order of size, and the last is a cluster not yet seen."""

    coefficients: np.ndarray  # (draws, slots, items, columns)
    weights: np.ndarray  # (draws, slots) the chance that a new person joins each
    matched: np.ndarray  # (draws, clusters) the slot that stands for each cluster of the point partition
    log_gaps: np.ndarray
    covariance: np.ndarray  # (draws, items, items) of the latent noise
    labels: np.ndarray | None = field(metadata=ROWS)  # (draws, people)

    @classmethod
    def of(cls, posterior: Posterior, people: int, matched: np.ndarray, concentration: float) -> Snapshots:
        coefficients, iterations = posterior.flat("coefficients"), posterior.draws["iteration"]
        places = np.searchsorted(iterations[0], posterior.draws["coefficients_iteration"])
        kept = partition.evenly(len(coefficients), max(LEAST_KEPT, 2 * KEPT_BYTES // coefficients[0].nbytes))
        places = (places + iterations.shape[1] * np.arange(len(places))[:, None]).ravel()[kept]
        labels, (_, slots, items, _) = posterior.flat("labels")[places, :people], coefficients.shape
        sizes = partition.sizes(labels, slots)
        order = np.argsort(-sizes, axis=1, kind="stable")
        ranks = np.argsort(order, axis=1)
        order = order[:, : (sizes > 0).sum(axis=1).max() + 1]
        weights = partition.by_cluster(sizes, order).astype(float)
        # An empty slot holds a draw from the prior, unless it was added after this draw was made.
        drawn = (weights == 0) & coefficients[kept[:, None], order, 0, 0].astype(bool)
        weights += concentration * drawn / np.maximum(drawn.sum(axis=1, keepdims=True), 1)
        covariance = np.tile(np.eye(items), (len(kept), 1, 1))
        covariance[:, *np.triu_indices(items, 1)] = posterior.flat("correlation")[places]
        return cls(
            coefficients[kept[:, None], order],
            weights / weights.sum(axis=1, keepdims=True),
            partition.by_cluster(ranks, matched[places]),
            posterior.flat("log_gaps")[places],
            covariance + covariance.mT,
            partition.by_cluster(ranks, labels).astype(np.int8),
        )

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, chosen: np.ndarray) -> Snapshots:
        values = {part.name: getattr(self, part.name) for part in fields(self)}
        return replace(self, **{name: value[chosen] for name, value in values.items() if value is not None})

    def estimate(self, layout: Layout, edges: np.ndarray, sizes: np.ndarray) -> Snapshots:
        """One snapshot of posterior means, with these `edges` (clusters, drugs, items) alone."""
        draws = partition.by_cluster(self.coefficients, self.matched)
        coefficients = draws.sum(axis=0) / np.maximum((draws != 0).sum(axis=0), 1)
        coefficients[..., len(layout.covariates.names) :] *= edges.mT.repeat(layout.blocks(draws).shape[-1], axis=2)
        parts = (
            coefficients,
            sizes / sizes.sum(),
            np.arange(len(sizes)),
            self.log_gaps.mean(axis=0),
            self.covariance.mean(axis=0),
        )
        return Snapshots(*(part[None] for part in parts), labels=None)  # type: ignore[misc]

    def means(self, design: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The latent means (draws, items, visits) of visits in `slots` (draws, visits)."""
        means = np.zeros((len(self), self.coefficients.shape[2], len(design)), np.float32)
        columns = design.T.astype(np.float32)
        for slot in np.unique(slots):
            (draws,) = np.nonzero((slots == slot).any(axis=1))
            own = self.coefficients[draws, slot].reshape(-1, len(columns)) @ columns
            means[draws] += own.reshape(len(draws), -1, len(design)) * (slots[draws, None] == slot)
        return means.astype(float)

    def noise(self, random: np.random.Generator, visits: int) -> np.ndarray:
        """Latent noise (draws, items, visits)."""
        return np.linalg.cholesky(self.covariance) @ random.standard_normal((*self.covariance.shape[:2], visits))
