"""Each subject's likelihood with its two effects integrated out, a block of rows at a time.

A row is one subject with Q of its nodes. A subject has as many rows as its integrand needs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels import sharing, sizing
from zinflate_kernels.hmm.chain import total
from zinflate_kernels.hmm.panel import Panel
from zinflate_kernels.hmm.parameters import Model
from zinflate_kernels.special import log
from zinflate_kernels.taylor import computed_once

# Cells (times x nodes x rows) in a block, so that its arrays stay in a core's cache.
_BLOCK_CELLS = 2**14
# The log weight of a node that only fills its row.
UNUSED = -1e30


class Sites(NamedTuple):
    """A Gaussian stand-in `exp(shift . u - u' precision u / 2)` for each subject's likelihood of its effects.

    precision: (3, N), the entries 11, 12 and 22. shift: (2, N).
    """

    precision: Any
    shift: Any

    def frame(self, mean: Any, sd: Any) -> tuple[Any, ...]:
        """The upper Cholesky factor (r11, r12, r22) of the scores' precision, and that times their mean."""
        p11, p12, p22 = self.precision
        r11 = (1 + sd[0] ** 2 * p11) ** 0.5
        r12 = sd[0] * sd[1] * p12 / r11
        r22 = (1 + sd[1] ** 2 * p22 - r12**2) ** 0.5
        c1 = sd[0] * (self.shift[0] - p11 * mean[0] - p12 * mean[1]) / r11
        c2 = (sd[1] * (self.shift[1] - p12 * mean[0] - p22 * mean[1]) - r12 * c1) / r22
        return r11, r12, r22, c1, c2

    def scores(self, mean: Any, sd: Any, nodes: Any) -> tuple[Any, Any, Any]:
        """The two standard scores at `nodes` (2, ...), and the volume that one unit of those holds.

        Nodes are standard normal if the stand-in is exact, so they follow a subject's posterior as the
        effects' `mean` and `sd` change. Takes NumPy arrays too.
        """
        r11, r12, r22, c1, c2 = self.frame(mean, sd)
        second = (c2 + nodes[1]) / r22
        return (c1 + nodes[0] - r12 * second) / r11, second, 1 / (r11 * r22)


class Rule(NamedTuple):
    """subject: (R,), N in unused rows. nodes: (2, Q, R). log_weight: (Q, R). The first `rows` are in use."""

    subject: Any
    nodes: Any
    log_weight: Any
    rows: Any
    sites: Sites


def block_rows(times: int, nodes: int, rows: int) -> int:
    """The number of rows in a block: a power of two, or all of a few."""
    cells = _BLOCK_CELLS * sizing.block_scale()
    return min(rows, max(8, 1 << (cells // (times * max(nodes, 2))).bit_length() >> 1))


def log_integrand(model: Model, values: Array, panel: Panel, sites: Sites, nodes: Array) -> Array:
    """The joint log density (Q, N) of each subject's data and `nodes` (2, Q, N), at `values` (P, N or 1)."""
    if not model.subject_effects:
        return model.logliks(values, panel, nodes)
    first, second, volume = sites.scores(*model.effect_law(values), nodes)
    scores = jnp.stack([first, second])
    return model.logliks(values, panel, scores) + model.effect_log_density(scores) + log(volume)


def _over_blocks(model: Model, panel: Panel, rule: Rule, each: Callable[..., Any], height: int) -> tuple[Array, Array]:
    """(R,) and (height, R) from `each(terms, width)` of each block; `terms(values)` are its log terms."""
    capacity = len(rule.subject)
    width = block_rows(len(panel.counts), len(rule.log_weight) * model.cell_width, capacity)

    def fetch(block: Array | int) -> tuple[Panel, Sites, Array, Array]:
        subject, nodes, log_weight = (lax.dynamic_slice_in_dim(part, block * width, width, -1) for part in rule[:3])
        sites = Sites(*(jnp.take(part, subject, -1, mode="clip") for part in rule.sites))
        return panel.take(subject), sites, nodes, log_weight

    def deal(first: Array, step: int) -> tuple[Array, Array]:
        # Each block is fetched a turn early: fused with the arithmetic, gathering stops it from vectorising.
        def add(turn: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
            ((*rows, log_weight), found), block = state, first + turn * step
            new = each(lambda values: log_integrand(model, values, *rows) + log_weight, width)
            return fetch(block + step), jax.tree.map(partial(_with_block, block * width), found, new)

        nothing, blocks = (jnp.zeros(capacity), jnp.zeros((height, capacity))), -(-rule.rows // width)
        return lax.fori_loop(0, -((first - blocks) // step), add, (fetch(first), nothing))[1]

    return sharing.summed(deal)


def _with_block(start: Array, rows: Array, block: Array) -> Array:
    """A block that would pass the end was fetched from earlier, and its first rows are another block's."""
    width = block.shape[-1]
    own = jnp.arange(width) >= start + width - rows.shape[-1]
    kept = lax.dynamic_slice_in_dim(rows, start, width, -1)
    return lax.dynamic_update_slice_in_dim(rows, jnp.where(own, block, kept), start, -1)


def _row_total(terms: Array) -> Array:
    if len(terms) == 1:
        return terms[0]
    peak = lax.stop_gradient(terms.max(0))
    return peak + log(total(jnp.exp(terms - peak)))


def _by_subject(rows: Array, rule: Rule, subjects: int) -> tuple[Array, Array]:
    """Each subject's log total of `rows` (R,), 0 if it has none, and each row's share of that."""
    peak = jax.ops.segment_max(rows, rule.subject, subjects)
    share = jnp.where(rule.subject < subjects, jnp.exp(rows - peak[rule.subject]), 0.0)
    mass = jax.ops.segment_sum(share, rule.subject, subjects)
    mass, peak = jnp.where(mass == 0, 1.0, mass), jnp.where(mass == 0, 0.0, peak)
    return peak + log(mass), share / mass[rule.subject]


def integrate(model: Model, values: Array, candidate: Array, panel: Panel, rule: Rule) -> tuple[Array, Array]:
    """Each subject's log-likelihood (N,), and the log terms (Q, R) that it sums."""

    def each(terms: Callable[[Array], Array], _: int) -> tuple[Array, Array]:
        found = computed_once(terms(values[:, None]))
        return _row_total(found), found

    rows, found = _over_blocks(model, panel.at(candidate), rule, each, len(rule.log_weight))
    return _by_subject(rows, rule, panel.subjects)[0], found


def subject_scores(model: Model, values: Array, panel: Panel, rule: Rule) -> tuple[Array, Array]:
    """Each subject's log-likelihood (N,) and its gradient (N, P)."""

    def each(terms: Callable[[Array], Array], width: int) -> tuple[Array, Array]:
        # With a copy of the parameters for each row, one reverse pass gives every row's gradient.
        copies = jnp.broadcast_to(values[:, None], (len(values), width))
        rows, pull = jax.vjp(lambda copies: _row_total(computed_once(terms(copies))), copies)
        return rows, pull(jnp.ones(width))[0]

    rows, slopes = _over_blocks(model, panel, rule, each, len(values))
    logliks, share = _by_subject(rows, rule, panel.subjects)
    weighted = jnp.where(share > 0, share * slopes, 0.0)
    return logliks, jax.ops.segment_sum(weighted.T, rule.subject, panel.subjects)
