"""A count family joined to a zero mechanism, and optionally a ceiling.

Every row falls in one class: zero, ceiling (y = trials) or count. The classes share a multinomial
logit with count as reference. Under `inflated` the count class may itself give 0 or `trials`; under
`hurdle` it is truncated so that it cannot.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels.families import FAMILIES, Family, Moments
from zinflate_kernels.special import exp, expm1, log, log_shares, logaddexp
from zinflate_kernels.taylor import value_of, where

ZEROS = ("none", "inflated", "hurdle")

# A truncated family has reached its limit long before this, and past it 1 - P(0) would underflow.
_TRUNCATED_LIMIT = 300.0
# Up to about this count, walking up the distribution function is the fastest way to draw.
_MOST_INVERTED = 400

# The linear predictor of each part, by name. All arguments of a method broadcast against each other.
Predictors = Mapping[str, Any]


@dataclass(frozen=True)
class Distribution:
    """Hashable, so it can be a static argument. Unbounded families ignore `trials`."""

    family: str
    zero: str = "none"
    ceiling: bool = False

    @property
    def bounded(self) -> bool:
        return FAMILIES[self.family].bounded

    @property
    def count_parts(self) -> tuple[str, ...]:
        return ("mean", "dispersion") if FAMILIES[self.family].dispersed else ("mean",)

    @property
    def class_parts(self) -> tuple[str, ...]:
        return ("zero",) * (self.zero != "none") + ("ceiling",) * self.ceiling

    @property
    def parts(self) -> tuple[str, ...]:
        return ("mean", *self.class_parts, *self.count_parts[1:])

    def logpmf(self, y: Array, trials: Array, predictors: Predictors) -> Array:
        return self.log_kernel(y, trials, predictors) + self.log_constant(y, trials)

    def log_constant(self, y: Array, trials: Array) -> Array:
        """The term of `logpmf` that no parameter enters."""
        return FAMILIES[self.family].log_constant(y, trials)

    def log_kernel(self, y: Array, trials: Array, predictors: Predictors) -> Array:
        """`logpmf` less `log_constant`."""
        if self.zero == "hurdle":
            counted = self.is_counted(y, trials)
            count = self.log_count(where(counted, y, 1.0), where(counted, trials, 2.0), predictors)
            return self.log_class(y, trials, predictors) + where(counted, count, 0.0)
        count = self.log_count(y, trials, predictors)
        if self.zero == "none":
            return count
        mixed = logaddexp(self._end_logit(y, predictors), count)
        return where(self.is_counted(y, trials), count, mixed) - self._log_total(trials, predictors)

    def is_counted(self, y: Any, trials: Any) -> Any:
        """Whether `y` can only have come from the count class. Takes NumPy arrays too."""
        return (y > 0) & (y < trials) if self.ceiling else y > 0

    def log_class(self, y: Array, trials: Array, predictors: Predictors) -> Array:
        """Under a hurdle, the log-probability of the class of `y`. Reads only `class_parts`."""
        if not self.ceiling:
            return where(y == 0, *log_shares(predictors["zero"]))
        logit = where(self.is_counted(y, trials), 0.0, self._end_logit(y, predictors))
        return logit - self._log_total(trials, predictors)

    def log_count(self, y: Array, trials: Array, predictors: Predictors) -> Array:
        """The log-probability of `y` in the count class, less `log_constant`. Reads only `count_parts`."""
        family = self._family(trials, predictors)
        kernel = family.log_kernel(y)
        return kernel - log(self._kept_mass(family)) if self.zero == "hurdle" else kernel

    def class_shares(self, trials: Array, predictors: Predictors) -> dict[str, Array]:
        """The probability of `count` and of each of `class_parts`."""
        if self.zero == "none":
            return {"count": jnp.ones_like(predictors["mean"])}
        log_total = self._log_total(trials, predictors)
        ends = {part: exp(predictors[part] - log_total) for part in self.class_parts}
        return {"count": where(self._has_count_class(trials), exp(-log_total), 0.0), **ends}

    def count_moments(self, trials: Array, predictors: Predictors) -> Moments:
        """Mean and variance within the count class."""
        if self.zero != "hurdle":
            return self._family(trials, predictors).moments()
        trials = where(self._has_count_class(trials), trials, 2.0)
        family = self._family(trials, predictors)
        if self.ceiling:
            # Count from the nearer end, so that the ceiling's mass is small when it is taken away.
            flipped = family.location > 0
            family = type(family)(-jnp.abs(family.location), family.dispersion, trials)
        mean, variance = family.moments()
        square, kept = variance + mean * mean, self._kept_mass(family)
        if self.ceiling:
            top = exp(_mirrored(family).log_zero())
            mean, square = mean - trials * top, square - trials * trials * top
        mean, variance = mean / kept, jnp.maximum(square / kept - (mean / kept) ** 2, 0.0)
        return Moments(where(flipped, trials - mean, mean) if self.ceiling else mean, variance)

    def moments(self, trials: Array, predictors: Predictors) -> Moments:
        share = self.class_shares(trials, predictors)
        count = self.count_moments(trials, predictors)
        top = trials if self.ceiling else 0.0
        mean = share["count"] * count.mean + share.get("ceiling", 0.0) * top
        variance = (
            share["count"] * (count.variance + (count.mean - mean) ** 2)
            + share.get("zero", 0.0) * mean**2
            + share.get("ceiling", 0.0) * (top - mean) ** 2
        )
        return Moments(mean, variance)

    def sample(self, key: Array, trials: Array, predictors: Predictors) -> Array:
        """One draw, as a float, for each element of the broadcast arguments."""
        trials, *values = jnp.broadcast_arrays(jnp.asarray(trials, float), *predictors.values())
        predictors = dict(zip(predictors, values, strict=True))
        class_key, count_key = jax.random.split(key)
        family = self._family(trials, predictors)
        if self.zero != "hurdle":
            y = family.sample(count_key)
        elif self.bounded:
            y = self._sample_between_ends(count_key, trials, predictors)
        else:
            y = family.sample_positive(count_key)
        return self._in_class(y, jax.random.uniform(class_key, trials.shape), trials, predictors)

    def invert(self, uniforms: Array, trials: Array, predictors: Predictors) -> Array:
        """Draws from `uniforms` (2, ...), many times faster than `sample`, but NaN where large counts are likely."""
        left, u = uniforms
        first, last = jnp.array(float(self.zero == "hurdle")), trials if self.bounded else jnp.inf
        last -= self.ceiling and self.zero == "hurdle"
        log_mass = self.log_count(first + 0 * trials, trials, predictors) + self.log_constant(first, trials)
        (mean, variance), ratio = self.count_moments(trials, predictors), self._family(trials, predictors).ratios()
        small = (jnp.minimum(mean + 6 * jnp.sqrt(variance), last) < _MOST_INVERTED) & (log_mass > -600)

        def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
            y, mass, left, drawn = state
            for _ in range(8):
                left = jnp.where((y < last) & (mass > 0), left - mass, 0.0)
                y, mass, drawn = y + 1, mass * ratio(y), drawn + (left > 0)
            return y, mass, left, drawn

        start: tuple[Array, ...] = first, exp(log_mass), left * small, first + 0 * trials
        y = lax.while_loop(lambda state: (state[2] > 0).any(), advance, start)[3]
        return jnp.where(small, self._in_class(y, u, trials, predictors), jnp.nan)

    def _in_class(self, y: Array, u: Array, trials: Array, predictors: Predictors) -> Array:
        """The count class's draw `y`, or the end that the uniform `u` picks."""
        share = self.class_shares(trials, predictors)
        y = where(u < share["count"], y, trials if self.ceiling else 0.0)
        return where(1 - u <= share.get("zero", 0.0), 0.0, y)

    def _sample_between_ends(self, key: Array, trials: Array, predictors: Predictors) -> Array:
        """Invert the distribution function of the truncated count class, one count at a time."""
        last = trials - self.ceiling

        def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            y, left, searching = state
            left -= exp(self.log_count(y, trials, predictors) + self.log_constant(y, trials))
            searching &= (left > 0) & (y < last)
            return y + searching, left, searching

        start = jnp.ones_like(trials), jax.random.uniform(key, trials.shape), last > 1
        return lax.while_loop(lambda state: state[2].any(), advance, start)[0]

    def _family(self, trials: Array, predictors: Predictors) -> Family:
        location = predictors["mean"]
        if self.zero == "hurdle":
            value = value_of(location)
            location = where(jnp.abs(value) > _TRUNCATED_LIMIT, jnp.sign(value) * _TRUNCATED_LIMIT, location)
        return FAMILIES[self.family](location, predictors.get("dispersion", location), trials)

    def _kept_mass(self, family: Family) -> Array:
        """The family's probability of the counts that a hurdle leaves to it."""
        bottom = family.log_zero()
        if not self.ceiling:
            return -expm1(bottom)
        top = _mirrored(family).log_zero()
        low = value_of(family.location) < 0
        return -expm1(where(low, bottom, top)) - exp(where(low, top, bottom))

    def _has_count_class(self, trials: Array) -> Array | bool:
        return trials > 1 if self.ceiling and self.zero == "hurdle" else True

    def _end_logit(self, y: Array, predictors: Predictors) -> Array:
        return where(y == 0, predictors["zero"], predictors["ceiling"]) if self.ceiling else predictors["zero"]

    def _log_total(self, trials: Array, predictors: Predictors) -> Array:
        """The log of the summed odds of the classes."""
        ends = logaddexp(predictors["zero"], predictors["ceiling"]) if self.ceiling else predictors["zero"]
        total = -log_shares(ends)[1]
        return where(self._has_count_class(trials), total, ends) if self.ceiling else total


def _mirrored(family: Family) -> Family:
    """The distribution of `trials - y`."""
    return type(family)(-family.location, family.dispersion, family.trials)
