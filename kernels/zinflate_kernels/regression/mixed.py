"""The likelihood of a block of subjects, their effects integrated out by adaptive quadrature.

Gradient and Hessian come from the same nodes, by the identities of Fisher and Louis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag

from zinflate_kernels.loops import sum_over_range, sum_over_slices
from zinflate_kernels.newton import Expansion
from zinflate_kernels.regression import tiles
from zinflate_kernels.regression.layout import Layout, Segment, Tables, row_loglik, weighted_cross_products
from zinflate_kernels.regression.modes import Curvature, Mode, find_mode, leading_modes
from zinflate_kernels.skewed_nodes import Shape, fitted_shape
from zinflate_kernels.small_matrices import lower_times, transposed_times
from zinflate_kernels.special import log, shares
from zinflate_kernels.taylor import value_of


class Integral(NamedTuple):
    """Each subject's log-likelihood (lanes,), and the weights (tiles, outer, inner, lanes) behind it.

    Each of `modes` has a rule of its own, with a shape along the second axis of `shapes`. `centres` are
    where each start's search ended.
    """

    loglik: Array
    centres: Array
    modes: tuple[Mode, ...]
    shapes: Shape
    weights: Array
    total: Array


class Nodes(NamedTuple):
    """One tile of the rule around mode number `owner`: its nodes in units of that mode's spread and as
    standard scores, and the log and the factor that weight the integrand there."""

    owner: Array
    x: Sequence[Array]
    z: list[Array]
    log_weight: Array
    factor: Array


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

    def integrate(self, guesses: Array, weights: Array) -> Integral:
        """`guesses` (effects, starts, lanes) start the search for the modes; `weights` is space to write in."""
        found, sweeps = find_mode(self._curvature, guesses), 2 + (self.rungs.max() > 2)
        modes = leading_modes(found)

        def sweep(turn: Array, state: tuple[Shape, Shape, Array, Array]) -> tuple[Shape, Shape, Array, Array]:
            _, shapes, weights, _ = state
            rungs = jnp.where(turn == sweeps - 1, self.rungs, jnp.minimum(self.rungs, 2 * turn))

            def add_tile(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
                nodes = self._nodes(modes, shapes, rungs, index)
                joint = self._joint(nodes.z) + nodes.log_weight - modes[0].height
                # Far nodes can overflow, and there the integrand is nothing.
                weight = jnp.where(joint < jnp.inf, jnp.exp(joint) * nodes.factor, 0.0)
                powers = jnp.stack([jnp.broadcast_to(node, weight.shape) for node in nodes.x])
                moments = jnp.stack([weight * powers**order for order in range(4)]).sum((2, 3))
                owned = jnp.arange(len(modes))[:, None] == nodes.owner
                return sums[0].at[index].set(weight), sums[1] + owned * moments[:, :, None]

            sums = weights, jnp.zeros((4, *shapes.shift.shape))
            weights, moments = lax.fori_loop(0, self._tile_count(modes, rungs), add_tile, sums)
            return shapes, fitted_shape(moments), weights, moments[0, 0].sum(0)

        # A sweep of a coarse rule finds the shape for the next. Hard integrands get one more.
        level = jnp.zeros((len(guesses), len(modes), guesses.shape[-1]))
        plain = Shape(level, level + 1, level)
        shapes, _, weights, total = lax.fori_loop(0, sweeps, sweep, (plain, plain, weights, modes[0].height))
        return Integral(modes[0].height + log(total), found.centre, modes, shapes, weights, total)

    def expand(self, integral: Integral) -> tuple[Expansion, Array]:
        """The block's expansion, with half of its Hessian, and the summed outer products of its scores."""
        size, lanes = self.layout.size, integral.total.size

        def tile_terms(index: Array) -> tuple[Array, Array]:
            z = self._nodes(integral.modes, integral.shapes, self.rungs, index).z
            weight = integral.weights[index] / integral.total
            scores, curvatures = zip(*(self._complete(s, z, weight) for s in self.layout.segments), strict=True)
            stacked = jnp.concatenate([jnp.broadcast_to(s, (len(s), *weight.shape)) for s in scores])
            stacked = jnp.where(weight > 0, stacked, 0.0)
            weighted = stacked * weight
            outer = weighted.reshape(size, -1) @ stacked.reshape(size, -1).T
            return weighted.sum((1, 2)), block_diag(*curvatures) + outer / 2

        score, hessian = sum_over_range(
            0,
            self._tile_count(integral.modes, self.rungs),
            tile_terms,
            (jnp.zeros((size, lanes)), jnp.zeros((size, size))),
        )
        products = score @ score.T
        return Expansion(integral.loglik.sum(), score.sum(1), hessian - products / 2), products

    def _tile_count(self, modes: tuple[Mode, ...], rungs: Array) -> Array:
        rules = 1 + sum((mode.height > -jnp.inf).any() for mode in modes[1:])
        return rules * tiles.tile_count(self.layout, tiles.node_counts(rungs))

    def _nodes(self, modes: tuple[Mode, ...], shapes: Shape, rungs: Array, index: Array) -> Nodes:
        owner, index = jnp.divmod(index, self._tile_count(modes[:1], rungs))
        mode = jax.tree.map(lambda first, last: jnp.where(owner == 0, first, last), modes[0], modes[-1])
        axes = map(
            Shape._make,
            zip(*(jnp.where(owner == 0, field[:, 0], field[:, -1]) for field in shapes), strict=True),
        )
        rules = tiles.tile(self.layout, rungs, index)
        x, jacobians = zip(*(axis.place(*rule[:3]) for axis, rule in zip(axes, rules, strict=True)), strict=True)
        z = [mode.centre[j] + offset for j, offset in enumerate(lower_times(mode.spread, x))]
        factor = math.prod(jacobians) * mode.volume
        if len(modes) > 1:
            # Two modes divide the integrand between them as their normal approximations do.
            first, second = (each.height - each.distance(z) / 2 for each in modes)
            factor *= jnp.where(owner == 0, *shares(first - second))
        return Nodes(owner, x, z, jnp.asarray(sum(rule[3] for rule in rules)), factor)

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
        """The log integrand at points (effects, starts, lanes), with its derivatives by z."""
        size, *lanes = z.shape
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
                return (
                    jnp.stack(jnp.broadcast_arrays(value_of(rows), *first, *second))
                    .sum(-2)
                    .reshape(1 + len(first + second), -1, lanes[-1])
                )

            totals = iter(self._over_strips(segment, sums, jnp.zeros((1 + len(segment.effects) + len(pairs), *lanes))))
            value += next(totals)
            for j in segment.effects:
                gradient[j] = next(totals)
            for j, k in pairs:
                hessian[j][k] = hessian[k][j] = next(totals)
        half = [transposed_times(self.root, row) for row in hessian]
        inner = jnp.stack([jnp.stack(transposed_times(self.root, column)) for column in zip(*half, strict=True)])
        return Curvature(
            value,
            jnp.stack(transposed_times(self.root, gradient)) - z,
            jnp.eye(size)[..., None, None] - inner,
        )

    def _complete(self, segment: Segment, z: Sequence[Array], weight: Array) -> tuple[Array, Array]:
        """A segment's scores at each node, and half of its Hessian averaged over the nodes."""
        shape, slots, effects = self._shape(segment, z), segment.slots, lower_times(self.root, z)
        weight = weight.sum([axis for axis in (0, 1) if shape[axis] == 1], keepdims=True)
        factor = [1.0 if slot.score is None else z[slot.score] for slot in slots]
        pairs = [(a, b) for a in range(len(slots)) for b in range(a, len(slots))]
        joined = {
            pair: [(a, b) for a, b in pairs if (slots[a].part, slots[b].part) == pair] for pair in _part_pairs(segment)
        }
        moments = {
            pair: jnp.stack([weight * factor[a] * factor[b] for a, b in among]) for pair, among in joined.items()
        }
        channels = {part: slice(segment.columns(part).channels.start, segment.offsets[part]) for part in segment.parts}

        def terms(strip: Array) -> tuple[dict[str, Array], Array]:
            predictors = self.layout.predictors(segment, strip, self.position, effects)
            rows = row_loglik(segment, strip, predictors, segment.parts)
            averaged: dict[tuple[int, int], Array] = {}
            for pair, among in joined.items():
                curvature = jnp.where(weight[..., None, :] > 0, rows.curvature(*pair), 0.0)
                averaged |= dict(zip(among, (moments[pair][..., None, :] * curvature).sum((1, 2)), strict=True))
            scores = {part: _sum_depth(strip[span, None, None] * rows.slope(part)) for part, span in channels.items()}
            return scores, weighted_cross_products(segment, strip, averaged)

        size = slots[-1].parameters.stop - slots[0].parameters.start
        zeros = {part: jnp.zeros((span.stop - span.start, *shape)) for part, span in channels.items()}
        scores, hessian = self._over_strips(segment, terms, (zeros, jnp.zeros((size, size))))
        by_slot = []
        for slot, multiplier in zip(slots, factor, strict=True):
            first = channels[slot.part].start
            by_slot.append(scores[slot.part][slot.channels.start - first : slot.channels.stop - first] * multiplier)
        return jnp.concatenate(by_slot), hessian


def _part_pairs(segment: Segment) -> list[tuple[str, str]]:
    return [(one, other) for index, one in enumerate(segment.parts) for other in segment.parts[index:]]
