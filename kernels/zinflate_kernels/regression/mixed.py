"""The likelihood of a block of subjects, their effects integrated out by adaptive quadrature.

Gradient and Hessian come from the same nodes, by the identities of Fisher and Louis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag

from zinflate_kernels.loops import sum_over_slices
from zinflate_kernels.newton import Expansion
from zinflate_kernels.regression import tiles
from zinflate_kernels.regression.layout import (
    TRIALS,
    WEIGHT,
    Layout,
    Segment,
    Tables,
    Y,
    row_loglik,
    weighted_cross_products,
)
from zinflate_kernels.regression.modes import Curvature, Mode, find_mode, leading_modes
from zinflate_kernels.regression.rules import Rule
from zinflate_kernels.skewed_nodes import Shape, fitted_shape
from zinflate_kernels.small_matrices import lower_times, transposed_times
from zinflate_kernels.special import log
from zinflate_kernels.taylor import value_of

_LEAST_SCATTERED_CHANCE = 0.01


class Integral(NamedTuple):
    """Each subject's log-likelihood (lanes,), and the weights (tiles, outer, inner, lanes) of `rule` behind it.

    `centres` are where each start's search ended. `totals` (grids, lanes) are the sums of each grid's weights.
    """

    loglik: Array
    centres: Array
    rule: Rule
    weights: Array
    totals: Array


def _sum_depth(values: Array) -> Array:
    # Unrolled, the sum fuses with what produces it.
    return sum((values[..., row, :] for row in range(1, values.shape[-2])), values[..., 0, :])


def _summed_to(values: Array, shape: tuple[int, ...]) -> Array:
    """`values` (..., outer, inner, lanes), summed along those node axes where `shape` has one node."""
    return values.sum([axis for axis in (-3, -2) if shape[axis] == 1], keepdims=True)


def _moments(weight: Array, node: Array) -> Array:
    """Of orders 0 to 3, for each lane."""
    marginal = _summed_to(weight, node.shape)
    return jnp.stack([marginal * node**order for order in range(4)]).sum((1, 2))


def _products(left: Array, right: Array) -> Array:
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T


def _score_moments(scores: Sequence[Array], weight: Array) -> tuple[Array, Array]:
    """Each lane's weighted sum of the segments' scores, and half of their outer products over all lanes.

    Of two segments, one's scores vary along all the node axes that the other's do.
    """
    sums: list[Array] = []
    columns: list[Array] = []
    scores = [jnp.where(_summed_to(weight, score.shape) > 0, score, 0.0) for score in scores]
    for index, score in enumerate(scores):
        weighted = score * _summed_to(weight, score.shape)
        sums.append(weighted.sum((1, 2)))
        products = [
            _products(left, _summed_to(weighted, left.shape))
            if left[0].size <= score[0].size
            else _products(_summed_to(left * _summed_to(weight, left.shape), score.shape), score)
            for left in scores[: index + 1]
        ]
        below = jnp.zeros((sum(map(len, scores[index + 1 :])), len(score)))
        columns.append(jnp.concatenate([*products[:-1], products[-1] / 2, below]))
    return jnp.concatenate(sums), jnp.hstack(columns)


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
        modes, bounds = leading_modes(found), self.tables.bounds[-1]
        scattered, has_rows = self._scattered(modes[0]), bounds[self.index + 1] > bounds[self.index]

        def rule_of(turn: Array, shapes: Shape) -> Rule:
            last = turn == sweeps - 1
            rungs = jnp.where(last, self.rungs, jnp.minimum(self.rungs, 2 * turn))
            return Rule(modes, shapes, tiles.grids(self.layout, rungs, has_rows), rungs, scattered, last)

        def sweep(turn: Array, state: tuple[Shape, Shape, Array, Array]) -> tuple[Shape, Shape, Array, Array]:
            _, shapes, weights, totals = state
            rule = rule_of(turn, shapes)

            def add_tile(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
                nodes = rule.nodes(self.layout, index)
                joint = self._joint(nodes.z) + nodes.log_weight - modes[0].height
                # Far nodes can overflow, and there the integrand is nothing.
                weight = jnp.where(joint < jnp.inf, jnp.exp(joint) * nodes.factor, 0.0)
                moments = jnp.stack([_moments(weight, node) for node in nodes.x], axis=1)
                return sums[0].at[index].set(weight), sums[1].at[:, nodes.grid, :, nodes.owner].add(moments)

            sums = weights, jnp.zeros((4, len(totals), *shapes.shift.shape))
            weights, moments = lax.fori_loop(0, rule.tile_count(self.layout), add_tile, sums)
            signs = rule.grids.signs[:, None]
            totals = jnp.where(signs == 0, 1.0, moments[0, :, 0].sum(1))
            return shapes, fitted_shape((moments * (signs / totals)[:, None, None]).sum(1)), weights, totals

        # A sweep of a coarse rule finds the shape for the next. Hard integrands get one more.
        level = jnp.zeros((len(guesses), len(modes), guesses.shape[-1]))
        plain, totals = Shape(level, level + 1, level), jnp.ones((tiles.grid_count(self.layout), level.shape[-1]))
        shapes, _, weights, totals = lax.fori_loop(0, sweeps, sweep, (plain, plain, weights, totals))
        rule = rule_of(sweeps - 1, shapes)
        loglik = modes[0].height + (rule.grids.signs[:, None] * log(totals)).sum(0)
        return Integral(loglik, found.centre, rule, weights, totals)

    def expand(self, integral: Integral) -> tuple[Expansion, Array]:
        """The block's expansion, with half of its Hessian, and its subjects' scores (parameters, lanes)."""
        size, rule, signs = self.layout.size, integral.rule, integral.rule.grids.signs

        def add_tile(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            nodes = rule.nodes(self.layout, index)
            weight = integral.weights[index] / integral.totals[nodes.grid]
            # Derivatives can overflow at far nodes that count for nothing.
            weight = jnp.where(weight > 1e-18, weight, 0.0)
            scores, curvatures = zip(*(self._complete(s, nodes.z, weight) for s in self.layout.segments), strict=True)
            score, squares = _score_moments(scores, weight)
            return sums[0].at[nodes.grid].add(score), sums[1] + signs[nodes.grid] * (block_diag(*curvatures) + squares)

        zeros = jnp.zeros((len(signs), size, integral.loglik.size)), jnp.zeros((size, size))
        scores, hessian = lax.fori_loop(0, rule.tile_count(self.layout), add_tile, zeros)
        signed = signs[:, None, None] * scores
        score = signed.sum(0)
        hessian -= sum(one @ other.T for one, other in zip(signed, scores, strict=True)) / 2
        return Expansion(integral.loglik.sum(), score.sum(1), hessian), score

    def _scattered(self, mode: Mode) -> Array | None:
        """Which subjects get scattered nodes: those with no counted row, unless that is a rare thing to be."""
        if not tiles.scatters(self.layout):
            return None

        def counted(strip: Array) -> Array:
            return _sum_depth(self.layout.distribution.is_counted(strip[Y], strip[TRIALS]) * strip[WEIGHT])

        never = self._over_strips(self.layout.segments[0], counted, jnp.zeros_like(mode.height)) == 0
        likely = jnp.exp(mode.height) * mode.volume > _LEAST_SCATTERED_CHANCE
        return never & likely & (tiles.scattered_count(self.layout, self.rungs) > 0)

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
        return sum_over_slices(rows, bounds[self.index], bounds[self.index + 1] - bounds[self.index], term, zeros)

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
        weight = _summed_to(weight, shape)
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
