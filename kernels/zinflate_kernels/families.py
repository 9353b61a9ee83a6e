"""The count families. A new family is one class here and one entry of `FAMILIES`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.special import exp, log_factorial, log_multichoose, log_no_success, log_shares, shares
from zinflate_kernels.taylor import value_of, where

# JAX draws Poisson counts in float32, which distorts them at large rates.
_LARGE_RATE = 1000.0


class Family(ABC):
    """One count distribution at given parameters, which broadcast against each other.

    `location` is the log mean, or for a bounded family the logit of the mean share of `trials`.
    `dispersion` is on the log scale. A family ignores what it does not have. `log_kernel` and `log_zero`
    also run on `Taylor`s, so they use arithmetic, `special` and `taylor.where` alone.
    """

    bounded = False
    dispersed = False

    def __init__(self, location: Array, dispersion: Array, trials: Array):
        self.location, self.dispersion, self.trials = location, dispersion, trials

    @staticmethod
    def log_constant(y: Array, trials: Array) -> Array:
        """The term of the log-probability that no parameter enters; 0 at y = 0 and y = trials."""
        return jnp.zeros_like(y)

    @abstractmethod
    def log_kernel(self, y: Array) -> Array:
        """The log-probability of `y`, less `log_constant`."""

    @abstractmethod
    def log_zero(self) -> Array:
        """log P(0), with full relative accuracy where P(0) is nearly 1."""

    @abstractmethod
    def moments(self) -> Moments: ...

    @abstractmethod
    def ratios(self) -> Callable[[Array], Array]:
        """The function from y to P(y + 1) / P(y)."""

    @abstractmethod
    def sample(self, key: Array) -> Array: ...

    def sample_positive(self, key: Array) -> Array:
        """A draw given that it is not 0. Only unbounded families need it."""
        raise NotImplementedError


class Moments(NamedTuple):
    mean: Array
    variance: Array


def _poisson_draw(key: Array, rate: Array) -> Array:
    small_key, large_key = jax.random.split(key)
    small = jax.random.poisson(small_key, jnp.where(rate < _LARGE_RATE, rate, 0.0))
    # The Cornish-Fisher expansion of the quantile, which errs by 1e-5 in probability at the switch.
    w, root = jax.random.normal(large_key, rate.shape), jnp.sqrt(rate)
    large = jnp.floor(rate + root * w + (2 + w * w) / 6 - w * (2 + w * w) / (72 * root))
    return jnp.where(rate < _LARGE_RATE, small, large)


def _first_event_hazard(key: Array, log_zero: Array) -> Array:
    """The cumulative hazard at a counting process's first event, given that there is one."""
    return -jnp.log1p(jax.random.uniform(key, log_zero.shape) * jnp.expm1(log_zero))


class Poisson(Family):
    @staticmethod
    def log_constant(y: Array, trials: Array) -> Array:
        return -log_factorial(y)

    def log_kernel(self, y: Array) -> Array:
        return y * self.location + self.log_zero()

    def log_zero(self) -> Array:
        return -exp(self.location)

    def moments(self) -> Moments:
        return Moments(exp(self.location), exp(self.location))

    def ratios(self) -> Callable[[Array], Array]:
        mean = exp(self.location)
        return lambda y: mean / (y + 1)

    def sample(self, key: Array) -> Array:
        return _poisson_draw(key, exp(self.location))

    def sample_positive(self, key: Array) -> Array:
        first_key, rest_key = jax.random.split(key)
        remaining = exp(self.location) - _first_event_hazard(first_key, self.log_zero())
        return 1 + _poisson_draw(rest_key, jnp.maximum(remaining, 0))


class NegativeBinomial(Family):
    """Variance mu + mu^2 / theta, with `dispersion` = log theta."""

    dispersed = True

    def _log_size_and_odds(self) -> tuple[Array, Array]:
        return self.dispersion, self.location - self.dispersion

    def log_kernel(self, y: Array) -> Array:
        log_size, log_odds = self._log_size_and_odds()
        return log_multichoose(log_size, y) + y * log_shares(log_odds)[0] + self.log_zero()

    def log_zero(self) -> Array:
        log_size, log_odds = self._log_size_and_odds()
        return exp(log_size) * log_shares(log_odds)[1]

    def moments(self) -> Moments:
        mean = exp(self.location)
        return Moments(mean, mean * (1 + exp(self._log_size_and_odds()[1])))

    def ratios(self) -> Callable[[Array], Array]:
        log_size, log_odds = self._log_size_and_odds()
        size, share = exp(log_size), shares(log_odds)[0]
        return lambda y: share * (size + y) / (y + 1)

    def sample(self, key: Array) -> Array:
        size, odds = map(exp, self._log_size_and_odds())
        rate_key, count_key = jax.random.split(key)
        return _poisson_draw(count_key, jax.random.gamma(rate_key, size) * odds)

    def sample_positive(self, key: Array) -> Array:
        # A Poisson process with a gamma rate: its first event, the rate given that event, then the rest.
        size, odds = map(exp, self._log_size_and_odds())
        first_key, rate_key, rest_key = jax.random.split(key, 3)
        spent = jnp.expm1(_first_event_hazard(first_key, self.log_zero()) / size)
        scale = jnp.maximum(odds - spent, 0) / (1 + spent)
        return 1 + _poisson_draw(rest_key, jax.random.gamma(rate_key, size + 1) * scale)


class LinearNegativeBinomial(NegativeBinomial):
    """Variance mu (1 + phi), with `dispersion` = log phi."""

    def _log_size_and_odds(self) -> tuple[Array, Array]:
        return self.location - self.dispersion, self.dispersion

    def log_zero(self) -> Array:
        # Near the Poisson limit the slope of log(1 + phi) / phi cancels, so its series takes over.
        phi = exp(self.dispersion)
        series = 1 - phi * (1 / 2 - phi * (1 / 3 - phi * (1 / 4 - phi / 5)))
        return where(value_of(phi) < 1e-3, -exp(self.location) * series, super().log_zero())


class Binomial(Family):
    bounded = True

    @staticmethod
    def log_constant(y: Array, trials: Array) -> Array:
        return log_factorial(trials) - log_factorial(y) - log_factorial(trials - y)

    def log_kernel(self, y: Array) -> Array:
        log_share, log_rest = log_shares(self.location)
        return y * log_share + (self.trials - y) * log_rest

    def log_zero(self) -> Array:
        return self.trials * log_shares(self.location)[1]

    def moments(self) -> Moments:
        share, rest = shares(self.location)
        return Moments(self.trials * share, self.trials * share * rest)

    def ratios(self) -> Callable[[Array], Array]:
        odds = exp(self.location)
        return lambda y: odds * (self.trials - y) / (y + 1)

    def sample(self, key: Array) -> Array:
        return jax.random.binomial(key, self.trials, shares(self.location)[0])


class BetaBinomial(Family):
    """Shapes p phi and (1 - p) phi, with `dispersion` = log phi."""

    bounded = True
    dispersed = True

    def _shapes(self) -> tuple[Array, Array]:
        share, rest = shares(self.location)
        return share * exp(self.dispersion), rest * exp(self.dispersion)

    def log_kernel(self, y: Array) -> Array:
        log_share, log_rest = log_shares(self.location)
        return (
            log_multichoose(self.dispersion + log_share, y)
            + log_multichoose(self.dispersion + log_rest, self.trials - y)
            - log_multichoose(self.dispersion, self.trials)
        )

    def log_zero(self) -> Array:
        return log_no_success(*self._shapes(), self.trials)

    def moments(self) -> Moments:
        mean, variance = Binomial(self.location, self.dispersion, self.trials).moments()
        return Moments(mean, variance * (1 + (self.trials - 1) * shares(self.dispersion)[1]))

    def ratios(self) -> Callable[[Array], Array]:
        first, second = self._shapes()
        return lambda y: (self.trials - y) * (first + y) / ((y + 1) * (second + (self.trials - y - 1)))

    def sample(self, key: Array) -> Array:
        share_key, count_key = jax.random.split(key)
        return jax.random.binomial(count_key, self.trials, jax.random.beta(share_key, *self._shapes()))


FAMILIES: dict[str, type[Family]] = {
    "poisson": Poisson,
    "negbin": NegativeBinomial,
    "negbin1": LinearNegativeBinomial,
    "binomial": Binomial,
    "betabinomial": BetaBinomial,
}
