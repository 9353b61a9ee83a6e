"""The likelihood of rows without random effects."""

import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels.newton import Expansion
from zinflate_kernels.regression.layout import WEIGHT, Layout, row_loglik, weighted_cross_products


def expand_block(layout: Layout, position: Array, final: Array, strip: Array) -> tuple[Expansion, Array]:
    """One block's expansion, with half of its Hessian, and the summed outer products of its scores.

    Those are 0 unless the climb may be the `final` one.
    """
    (segment,) = layout.segments
    rows = row_loglik(segment, strip, layout.predictors(segment, strip, position, ()), segment.parts)
    parts = list(enumerate(segment.parts))
    curvature = {(a, b): rows.curvature(one, other) for a, one in parts for b, other in parts[a:]}
    scores = jnp.concatenate([strip[slot.channels, 0] * rows.slope(slot.part) for slot in segment.slots])
    expansion = Expansion(rows.value.sum(), scores.sum(1), weighted_cross_products(segment, strip, curvature))

    def products() -> Array:
        # A row of weight w stands for w rows, each with a share of the score.
        return scores * (1 / jnp.where(strip[WEIGHT] > 0, strip[WEIGHT], 1.0)) @ scores.T

    return expansion, lax.cond(final, products, lambda: jnp.zeros_like(expansion.hessian))
