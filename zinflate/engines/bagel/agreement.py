"""Whether the chains agree on the partition, the edges and the clusters' coefficients."""

import numpy as np

from zinflate.engines.bagel import partition
from zinflate.engines.bagel.design import Layout
from zinflate.sampling.diagnostics import Draws, ess_and_rhat

# A cluster with a smaller share of the people comes and goes, and is not asked to agree in detail.
MATERIAL_SHARE = 0.05
# Bounds on Monte Carlo errors, judged from the halves of the chains.
MAX_COUNT_ERROR = 0.05
MAX_MEMBERSHIP_ERROR = 0.02
MAX_EDGE_ERROR = 0.1
MAX_COEFFICIENT_RHAT = 1.1


def _error(values: np.ndarray, chains: int) -> np.ndarray:
    """The standard error of the mean over draws, (draws of all chains, ...)."""
    halves = np.array([half.mean(axis=0) for half in np.array_split(values, 2 * chains)])
    return halves.std(axis=0, ddof=1) / np.sqrt(len(halves))


def disagreement(layout: Layout, people: int, draws: Draws) -> str:
    """What the chains disagree on; empty if nothing."""
    chains = len(draws["labels"])
    pooled = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items() if values.size}
    errors = _error(pooled["clusters"][:, None] == np.arange(pooled["clusters"].max() + 1), chains)
    if errors.max() > MAX_COUNT_ERROR:
        return (
            f"the chains disagree on the number of clusters: the probability of {errors.argmax()} has a "
            f"Monte Carlo error of {errors.max():.2f} (it must be below {MAX_COUNT_ERROR})"
        )
    labels = pooled["labels"][:, :people]
    point = partition.point_partition(labels)
    matched = partition.matches(labels, point)
    at_home = np.array([slots[point] == draw for slots, draw in zip(matched, labels, strict=True)])
    if (error := _error(at_home, chains).mean()) > MAX_MEMBERSHIP_ERROR:
        return (
            "the chains disagree on who is in which cluster: membership probabilities have a mean Monte "
            f"Carlo error of {error:.3f} (it must be below {MAX_MEMBERSHIP_ERROR})"
        )
    matched = matched[:, : max(1, np.sum(np.bincount(point) >= MATERIAL_SHARE * people))]
    errors = _error(partition.by_cluster(pooled["edges"], matched), chains)
    if errors.max() > MAX_EDGE_ERROR:
        cluster, item, drug = np.unravel_index(errors.argmax(), errors.shape)
        return (
            f"the chains disagree on the edge from {layout.drugs[drug]} to {layout.items[item]} in cluster "
            f"{cluster + 1}: its probability has a Monte Carlo error of {errors.max():.2f} (it must be below "
            f"{MAX_EDGE_ERROR})"
        )
    effects = partition.by_cluster(pooled["covariate_effects"], matched)
    rhat = ess_and_rhat(effects.reshape(chains, len(effects) // chains, -1).astype(float))[1]
    if rhat.max() >= MAX_COEFFICIENT_RHAT:
        cluster, item, term = np.unravel_index(rhat.argmax(), effects.shape[1:])
        return (
            f"R-hat of {layout.covariates.names[term]} for {layout.items[item]} in cluster {cluster + 1} is "
            f"{rhat.max():.2f} (it must be below {MAX_COEFFICIENT_RHAT})"
        )
    return ""
