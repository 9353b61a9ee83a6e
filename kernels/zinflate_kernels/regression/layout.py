"""How a regression's rows and parameters lie in arrays.

Rows lie in tables of shape (strips, channels, depth, lanes). A block of subjects takes one lane each,
and as many strips as its longest subject needs, so nothing is ever gathered or scattered. Without
random effects a row is a subject and a block is one strip. Padding has weight 0.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zinflate_kernels.distributions import Distribution, Predictors
from zinflate_kernels.taylor import variables

Y, TRIALS, WEIGHT = range(3)


class Tables(NamedTuple):
    """One table for each segment. Block b owns its strips `bounds[b]` to `bounds[b + 1]`."""

    rows: tuple[Array, ...]
    bounds: tuple[Array, ...]


class Slot(NamedTuple):
    """The parameters that multiply `channels` in `part`, times standard score `score` (None for 1)."""

    part: str
    score: int | None
    channels: slice
    parameters: slice


@dataclass(frozen=True)
class Segment:
    """A factor of the likelihood with rows of its own, which reads only `parts`."""

    parts: tuple[str, ...]
    log_kernel: Callable[[Array, Array, Predictors], Array]
    holds: Callable[[Any, Any], Any] | None
    channel_count: int
    offsets: dict[str, int]
    effects: dict[int, int]
    slots: tuple[Slot, ...]

    def columns(self, part: str) -> Slot:
        return next(slot for slot in self.slots if slot.part == part)


@dataclass(frozen=True)
class Layout:
    """Everything that a compiled program depends on, apart from array sizes.

    `widths` gives each part's padded number of columns; width 1 is a constant with no offset. `effects`
    gives the part of each random effect, in the order of `parts`. The effects are `root @ z`, with `root`
    lower triangular and z standard normal, so a zero variance or a perfect correlation is an ordinary point.
    """

    distribution: Distribution
    widths: tuple[int, ...]
    effects: tuple[str, ...] = ()

    @property
    def parts(self) -> tuple[str, ...]:
        return ordered_parts(self.distribution)

    @functools.cached_property
    def segments(self) -> tuple[Segment, ...]:
        d = self.distribution
        if d.zero != "hurdle" or not self.effects:
            return (self._segment(self.parts, d.log_kernel, None, 0),)
        classes = self._segment(d.class_parts, d.log_class, None, 0)
        return classes, self._segment(d.count_parts, d.log_count, d.is_counted, classes.slots[-1].parameters.stop)

    @property
    def size(self) -> int:
        return self.segments[-1].slots[-1].parameters.stop

    @property
    def mixture(self) -> bool:
        return self.distribution.zero == "inflated"

    @property
    def outer_effects(self) -> int:
        """How many effects the class parts have. Those parts need nodes on these first axes alone."""
        return sum(part in self.distribution.class_parts for part in self.effects)

    @functools.cached_property
    def coefficients(self) -> dict[str, slice]:
        return {part: segment.columns(part).parameters for segment in self.segments for part in segment.parts}

    @functools.cached_property
    def root_positions(self) -> np.ndarray:
        """Where each entry of `root` lies among the parameters; -1 above the diagonal."""
        positions = np.full((len(self.effects),) * 2, -1)
        for segment in self.segments:
            for slot in segment.slots:
                if slot.score is not None:
                    rows = [j for j, c in segment.effects.items() if slot.channels.start <= c < slot.channels.stop]
                    positions[rows, slot.score] = range(slot.parameters.start, slot.parameters.stop)
        return positions

    def root(self, position: Array) -> Array:
        return jnp.where(self.root_positions >= 0, position[np.maximum(self.root_positions, 0)], 0.0)

    def predictors(self, segment: Segment, strip: Array, position: Array, effects: Sequence[Array]) -> dict[str, Array]:
        """Each part's linear predictor on one strip. `effects[j]` is (..., lanes)."""
        found = {}
        for part in segment.parts:
            slot = segment.columns(part)
            coefficients = position[slot.parameters]
            if len(coefficients) == 1:
                found[part] = coefficients[0]
            else:
                found[part] = jnp.tensordot(coefficients, strip[slot.channels], 1) + strip[segment.offsets[part]]
        for j, channel in segment.effects.items():
            found[self.effects[j]] = found[self.effects[j]] + strip[channel] * effects[j][..., None, :]
        return found

    def _segment(self, parts: tuple[str, ...], log_kernel: Any, holds: Any, parameter: int) -> Segment:
        channel, offsets, slots = WEIGHT + 1, {}, []
        effects: dict[int, int] = {}
        for part in parts:
            width = self.widths[self.parts.index(part)]
            own = [j for j, owner in enumerate(self.effects) if owner == part]
            stop = channel + width + len(own)
            effects |= {j: channel + width + index for index, j in enumerate(own)}
            spans: list[tuple[int | None, int, int]] = [(None, channel, channel + width)]
            spans += [(k, effects[max(k, own[0])], stop) for k in range(own[-1] + 1 if own else 0)]
            for score, first, last in spans:
                slots.append(Slot(part, score, slice(first, last), slice(parameter, parameter + last - first)))
                parameter += last - first
            offsets[part], channel = stop, stop + 1
        return Segment(parts, log_kernel, holds, channel, offsets, effects, tuple(slots))


def ordered_parts(distribution: Distribution) -> tuple[str, ...]:
    """The class parts come first, so that under a hurdle their effects do not depend on the count's."""
    return (*distribution.class_parts, *distribution.count_parts)


def row_loglik(segment: Segment, strip: Array, predictors: Predictors, by: Iterable[str] = ()) -> Any:
    """Each row's weighted log-likelihood; a `Taylor` if there are parts to differentiate it `by`."""
    return segment.log_kernel(strip[Y], strip[TRIALS], variables(predictors, by)) * strip[WEIGHT]


def weighted_cross_products(segment: Segment, strip: Array, weights: Mapping[tuple[int, int], Array]) -> Array:
    """X'WX over one strip, where `weights[a, b]` (depth, lanes) joins the slots a <= b."""
    features = [strip[slot.channels].reshape(-1, strip[WEIGHT].size) for slot in segment.slots]
    size = sum(map(len, features))
    bands = []
    for a, left in enumerate(features):
        # The diagonal block is halved, because the transpose is added below.
        scaled = [features[b] * (weights[a, b].ravel() / (1 + (a == b))) for b in range(a, len(features))]
        band = left @ jnp.concatenate(scaled).T
        bands.append(jnp.pad(band, ((0, 0), (size - band.shape[1], 0))))
    return jnp.concatenate(bands)
