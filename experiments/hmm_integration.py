"""Check a fit's log-likelihood against dense, even grids over each person's two effects.

python experiments/hmm_integration.py ctn_weekly.csv.gz [COLUMN [FAMILY]]
"""

import sys

import jax
import numpy as np
from hmm_analysis import cohort
from scipy.special import logsumexp

import zinflate as zi
from zinflate.runtime import float64

NODES_AT_ONCE = 2048


@float64
def dense_loglik(fit) -> float:
    """The spacing follows each person's total count, which bounds how sharp its likelihood can be."""
    model, series, total = fit.layout.model, fit.subjects.series, 0.0
    evaluate = jax.jit(lambda panel, scores: model.logliks(fit.estimate.point[:, None], panel, scores))
    for person in range(series.subjects):
        panel = jax.tree.map(lambda array, person=person: array[..., [person]], series.panel)
        spacing = 0.45 / np.sqrt(panel.counts.sum() + 4)
        axis = np.arange(-6.5, 6.5, spacing)
        scores = np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
        scores = scores[:, np.hypot(*scores) < 6.5]
        padded = np.pad(scores, [(0, 0), (0, -scores.shape[1] % NODES_AT_ONCE)])
        blocks = np.split(padded[..., None], padded.shape[1] // NODES_AT_ONCE, 1)
        logliks = np.concatenate([evaluate(panel, block) for block in blocks])[: scores.shape[1], 0]
        total += logsumexp(logliks - (scores**2).sum(0) / 2) + np.log(spacing**2 / (2 * np.pi))
    return total


if __name__ == "__main__":
    fit = zi.hmm(**cohort(*sys.argv[1:]), method="ml")
    print(f"converged {fit.converged}; fit {fit.loglik:.3f}; dense grids {dense_loglik(fit):.3f}")
