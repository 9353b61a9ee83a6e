"""Who leaves a cluster when it is split: a mixture of a division that the data suggest and blind ones."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.bagel import normal
from zinflate_kernels.bagel.approximation import SD
from zinflate_kernels.bagel.chance import choose
from zinflate_kernels.bagel.labels import Scores
from zinflate_kernels.bagel.model import Data

ROUNDS = 12
MAX_LOGIT = 4.0
# The blind divisions give any surplus cluster, from one person to half of them, a fair chance of being
# proposed, without which it could not be merged.
BLIND_LOGITS = (-15.0, -6.0, -4.0, -2.5, -1.2, 0.0, 1.2)
WEIGHTS = (0.72, 0.1, *[0.03] * 6)


def _suggested(data: Data, scores: Scores, coefficients: Array, members: Array, anchor: Array) -> Array:
    """Logits of leaving with `anchor`, by two-means on the ways in which people pull the coefficients."""
    mean = coefficients @ data.design.T
    residual = normal.interval((scores.lower - mean) / SD, (scores.upper - mean) / SD).mean
    # The covariates, and each drug's first column.
    columns = [data.design[:, : data.covariates], data.design[:, data.covariates :: data.width]]
    design = jnp.concatenate(columns, axis=1) * members[data.person, None]
    root = block_matrices.cholesky(design.T @ design + jnp.eye(design.shape[1]))
    white = design @ jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True).T
    pulls = jax.lax.map(
        lambda item: jax.ops.segment_sum(white * item[:, None], data.person, len(members), indices_are_sorted=True),
        residual,
    )
    own = jnp.sum(pulls**2, axis=(0, 2))

    def reassign(_: Array, logits: Array) -> Array:
        sides = jnp.tanh(logits / 2)
        # A person's own pull is left out, or any division would confirm itself.
        agreement = jnp.einsum("qnc,qc->n", pulls, jnp.einsum("qnc,n->qc", pulls, sides)) - own * sides
        return 2 * MAX_LOGIT * agreement / jnp.sqrt(jnp.sum(agreement**2) / members.sum() + 1e-100)

    logits = jax.lax.fori_loop(0, ROUNDS, reassign, (jnp.arange(len(members)) == anchor) * MAX_LOGIT)
    return jnp.clip(jnp.where(logits[anchor] < 0, -logits, logits), -MAX_LOGIT, MAX_LOGIT)


def propose(
    key: Array,
    kind: Array,
    data: Data,
    scores: Scores,
    coefficients: Array,
    members: Array,
    anchor: Array,
    current: Array,
    fresh: Array,
) -> tuple[Array, Array]:
    """The `members` who leave with `anchor`, drawn if `fresh` and else `current`, and their log probability.

    `kind` is uniform and picks the mixture's component; 0 picks the suggested division.
    """
    blind = jnp.broadcast_to(jnp.array(BLIND_LOGITS)[:, None], (len(BLIND_LOGITS), len(members)))
    logits = jnp.concatenate([_suggested(data, scores, coefficients, members, anchor)[None], blind])
    shares = jax.random.uniform(key, members.shape)
    free = members.at[anchor].set(False)
    drawn = free & (shares < jax.nn.sigmoid(logits[choose(jnp.array(WEIGHTS), kind)]))
    leaving = jnp.where(fresh, drawn.at[anchor].set(True), current)
    each = jax.nn.log_sigmoid(jnp.where(leaving, logits, -logits)) @ free.astype(float)
    return leaving, jax.nn.logsumexp(each + jnp.array([math.log(weight) for weight in WEIGHTS]))
