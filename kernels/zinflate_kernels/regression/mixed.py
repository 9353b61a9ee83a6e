"""The likelihood of a block of subjects, their effects integrated out by adaptive quadrature.

Gradient and Hessian come from the same nodes, by the identities of Fisher and Louis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag

from zinflate_kernels.loops import sum_over_range, sum_over_slices
from zinflate_kernels.newton import Expansion
from zinflate_kernels.regression import tiles
from zinflate_kernels.regression.layout import Layout, Segment, Tables, row_loglik, weighted_cross_products
from zinflate_kernels.regression.modes import Curvature, Mode, find_mode
from zinflate_kernels.skewed_nodes import Shape, fitted_shape
from zinflate_kernels.small_matrices import lower_times, transposed_times
from zinflate_kernels.special import log
from zinflate_kernels.taylor import value_of


class Integral(NamedTuple):
    """Each subject's log-likelihood (lanes,), and the weights (tiles, outer, inner, lanes) behind it."""

    loglik: Array
    mode: Mode
    shape: Shape
    weights: Array
    total: Array


def _sum_depth(values: Array) -> Array:
    # Unrolled, the sum fuses with what produces it.
    return sum((values[..., row, :] for row in range(1, values.shape[-2])), values[..., 0, :])


@dataclass(frozen=True)
class Block:
    layout: Layout
    tables: Tables
    index: Array
    position: Array
    root: Array
    rungs: Array

    def integrate(self, guess: Array, weights: Array) -> Integral:
        """`guess` (effects, lanes) starts the search for the modes; `weights` is space to write in."""
        mode = find_mode(self._curvature, guess)

        def sweep(
            final: Array, state: tuple[Shape, Shape, Array, Array]
        ) -> tuple[Shape, Shape, Array, Array]:
            _, shape, weights, _ = state
            rungs = self.rungs * final

            def add_tile(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
                x, z, log_weight, jacobian = self._nodes(mode, shape, rungs, index)
                joint = self._joint(z) + log_weight - mode.height
                # Far nodes can overflow, and there the integrand is nothing.
                weight = jnp.where(joint < jnp.inf, jnp.exp(joint) * jacobian, 0.0)
                powers = jnp.stack([jnp.broadcast_to(node, weight.shape) for node in x])
                moments = jnp.stack([weight * powers**order for order in range(4)]).sum((2, 3))
                return sums[0].at[index].set(weight), sums[1] + moments

            sums = weights, jnp.zeros((4, *guess.shape))
            weights, moments = lax.fori_loop(0, self._tile_count(rungs), add_tile, sums)
            return shape, fitted_shape(moments), weights, moments[0, 0]

        # A first sweep of the coarsest rule finds the shape for the second.
        plain = Shape(jnp.zeros_like(guess), jnp.ones_like(guess), jnp.zeros_like(guess))
        shape, _, weights, total = lax.fori_loop(0, 2, sweep, (plain, plain, weights, mode.height))
        volume = jnp.diagonal(mode.spread).prod(-1)
        return Integral(mode.height + log(total * volume), mode, shape, weights, total)

    def expand(self, integral: Integral) -> tuple[Expansion, Array]:
        """The block's expansion, with half of its Hessian, and the summed outer products of its scores."""
        size, lanes = self.layout.size, integral.total.size

        def tile_terms(index: Array) -> tuple[Array, Array]:
            _, z, _, _ = self._nodes(integral.mode, integral.shape, self.rungs, index)
            weight = integral.weights[index] / integral.total
            scores, curvatures = zip(
                *(self._complete(s, z, weight) for s in self.layout.segments), strict=True
            )
            stacked = jnp.concatenate([jnp.broadcast_to(s, (len(s), *weight.shape)) for s in scores])
            stacked = jnp.where(weight > 0, stacked, 0.0)
            weighted = stacked * weight
            outer = weighted.reshape(size, -1) @ stacked.reshape(size, -1).T
            return weighted.sum((1, 2)), block_diag(*curvatures) + outer / 2

        score, hessian = sum_over_range(
            0, self._tile_count(self.rungs), tile_terms, (jnp.zeros((size, lanes)), jnp.zeros((size, size)))
        )
        products = score @ score.T
        return Expansion(integral.loglik.sum(), score.sum(1), hessian - products / 2), products

    def _tile_count(self, rungs: Array) -> Array:
        return tiles.tile_count(self.layout, tiles.node_counts(rungs))

    def _nodes(
        self, mode: Mode, shape: Shape, rungs: Array, index: Array
    ) -> tuple[Any, list[Array], Any, Any]:
        """One tile's nodes in units of the mode's spread and as standard scores; log weights; Jacobian."""
        rules = tiles.tile(self.layout, rungs, index)
        shapes = map(Shape._make, zip(*shape, strict=True))
        x, jacobians = zip(
            *(axis.place(*rule[:3]) for axis, rule in zip(shapes, rules, strict=True)), strict=True
        )
        z = [mode.centre[j] + offset for j, offset in enumerate(lower_times(mode.spread, x))]
        return x, z, sum(rule[3] for rule in rules), math.prod(jacobians)

    def _joint(self, z: Sequence[Array]) -> Array:
        """The log integrand at nodes."""
        effects, joint = lower_times(self.root, z), -sum(score * score for score in z) / 2
        for segment in self.layout.segments:

            def value(strip: Array, segment: Segment = segment) -> Array:
                predictors = self.layout.predictors(segment, strip, self.position, effects)
                return _sum_depth(row_loglik(segment, strip, predictors))

            joint += self._over_strips(segment, value, jnp.zeros(self._shape(segment, z)))
        return jnp.asarray(joint)

    def _shape(self, segment: Segment, z: Sequence[Array]) -> tuple[int, ...]:
        return z[max(segment.effects)].shape if segment.effects else (1, 1, z[0].shape[-1])

    def _over_strips(self, segment: Segment, term: Callable[[Array], Any], zeros: Any) -> Any:
        which = self.layout.segments.index(segment)
        rows, bounds = self.tables.rows[which], self.tables.bounds[which]
        return sum_over_slices(rows, bounds[self.index], bounds[self.index + 1], term, zeros)

    def _curvature(self, z: Array) -> Curvature:
        """The log integrand at one point for each subject, with its derivatives by z."""
        size, lanes = z.shape
        effects, owners = lower_times(self.root, z), self.layout.effects
        value, gradient = -(z * z).sum(0) / 2, [jnp.zeros(lanes)] * size
        hessian = [[jnp.zeros(lanes)] * size for _ in range(size)]
        for segment in self.layout.segments:
            pairs = [(j, k) for j in segment.effects for k in segment.effects if j <= k]

            def sums(strip: Array, segment: Segment = segment, pairs: Any = pairs) -> Array:
                predictors = self.layout.predictors(segment, strip, self.position, effects)
                moving = tuple(dict.fromkeys(owners[j] for j in segment.effects))
                rows = row_loglik(segment, strip, predictors, moving)
                slope = {j: strip[channel] for j, channel in segment.effects.items()}
                first = [rows.slope(owners[j]) * slope[j] for j in slope]
                second = [rows.curvature(owners[j], owners[k]) * slope[j] * slope[k] for j, k in pairs]
                return jnp.stack([value_of(rows), *first, *second]).sum(1)

            totals = iter(
                self._over_strips(segment, sums, jnp.zeros((1 + len(segment.effects) + len(pairs), lanes)))
            )
            value += next(totals)
            for j in segment.effects:
                gradient[j] = next(totals)
            for j, k in pairs:
                hessian[j][k] = hessian[k][j] = next(totals)
        half = [transposed_times(self.root, row) for row in hessian]
        inner = jnp.stack(
            [jnp.stack(transposed_times(self.root, column)) for column in zip(*half, strict=True)]
        )
        return Curvature(
            value, jnp.stack(transposed_times(self.root, gradient)) - z, jnp.eye(size)[..., None] - inner
        )

    def _complete(self, segment: Segment, z: Sequence[Array], weight: Array) -> tuple[Array, Array]:
        """A segment's scores at each node, and half of its Hessian averaged over the nodes."""
        shape, slots, effects = self._shape(segment, z), segment.slots, lower_times(self.root, z)
        weight = weight.sum([axis for axis in (0, 1) if shape[axis] == 1], keepdims=True)
        factor = [1.0 if slot.score is None else z[slot.score] for slot in slots]
        pairs = [(a, b) for a in range(len(slots)) for b in range(a, len(slots))]
        joined = {
            pair: [(a, b) for a, b in pairs if (slots[a].part, slots[b].part) == pair]
            for pair in _part_pairs(segment)
        }
        moments = {
            pair: jnp.stack([weight * factor[a] * factor[b] for a, b in among])
            for pair, among in joined.items()
        }
        channels = {
            part: slice(segment.columns(part).channels.start, segment.offsets[part]) for part in segment.parts
        }

        def terms(strip: Array) -> tuple[dict[str, Array], Array]:
            predictors = self.layout.predictors(segment, strip, self.position, effects)
            rows = row_loglik(segment, strip, predictors, segment.parts)
            averaged: dict[tuple[int, int], Array] = {}
            for pair, among in joined.items():
                curvature = jnp.where(weight[..., None, :] > 0, rows.curvature(*pair), 0.0)
                averaged |= dict(
                    zip(among, (moments[pair][..., None, :] * curvature).sum((1, 2)), strict=True)
                )
            scores = {
                part: _sum_depth(strip[span, None, None] * rows.slope(part))
                for part, span in channels.items()
            }
            return scores, weighted_cross_products(segment, strip, averaged)

        size = slots[-1].parameters.stop - slots[0].parameters.start
        zeros = {part: jnp.zeros((span.stop - span.start, *shape)) for part, span in channels.items()}
        scores, hessian = self._over_strips(segment, terms, (zeros, jnp.zeros((size, size))))
        by_slot = []
        for slot, multiplier in zip(slots, factor, strict=True):
            first = channels[slot.part].start
            by_slot.append(
                scores[slot.part][slot.channels.start - first : slot.channels.stop - first] * multiplier
            )
        return jnp.concatenate(by_slot), hessian


def _part_pairs(segment: Segment) -> list[tuple[str, str]]:
    return [(one, other) for index, one in enumerate(segment.parts) for other in segment.parts[index:]]
