"""A model's parameters as one vector: their groups, their constraints and their prior."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.distributions import Distribution
from zinflate_kernels.hmm.panel import AnyArray, Panel
from zinflate_kernels.special import log, log_shares
from zinflate_kernels.taylor import computed_once

# Shape and rate of the paper's prior on the low level and on the gap.
VAGUE = 0.01
# No count can tell a larger log mean or logit from this one, and its exponential stays finite.
LARGEST_LOCATION = 60.0


def _softplus(x: Array) -> Array:
    return -log_shares(x)[1]


def log_vague(score: Array) -> Array:
    """The log of a Gamma(0.01, 0.01) variable, from a score on which its long left tail is a few units."""
    return score - jnp.exp(-score)


def vague_log_density(score: Array) -> Array:
    value = log_vague(score)
    constant = VAGUE * math.log(VAGUE) - math.lgamma(VAGUE)
    return constant + VAGUE * (value - jnp.exp(value)) - log_shares(score)[0]


# From a free coordinate to a parameter. A spread is nearly linear so that it can reach 0 without a
# funnel; a gap too, because data fix the sum of the low level and the gap.
LINKS = {
    "identity": lambda x: x,
    "spread": lambda x: _softplus(10 * x) / 10,
    "log_gap": lambda x: log(_softplus(3 * x) / 3),
    "correlation": jnp.tanh,
    "vague": lambda x: jnp.exp(log_vague(x)),
    "log_vague": log_vague,
}


class Group(NamedTuple):
    shape: tuple[int, ...]
    link: str = "identity"


class Prior(NamedTuple):
    """Normal precisions (P,) and Laplace rates (P,), or 0, of the deviations `combination @ parameters - centre`.

    `strength` is 0 for maximum likelihood and 1 otherwise. `rounding` smooths the Laplace prior's corner.
    """

    combination: AnyArray
    centre: AnyArray
    precision: AnyArray
    rate: AnyArray
    strength: AnyArray
    rounding: AnyArray


class Model(ABC):
    """What fitting needs of a model. Subclasses are frozen dataclasses, and so can be static arguments."""

    distribution: Distribution
    subject_effects: bool

    @property
    @abstractmethod
    def groups(self) -> dict[str, Group]: ...

    @abstractmethod
    def logliks(self, values: Array, panel: Panel, scores: Array) -> Array:
        """(Q, N) log-likelihoods at `values` (P, N or 1), given the subject effects' `scores` (2, Q, N)."""

    @property
    def cell_width(self) -> int:
        """The memory that one count takes at one node, in units of a hidden Markov model's."""
        return 1

    def effect_law(self, values: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The means (2, ...) and standard deviations of the subject effects; zeros if they have none."""
        return 0 * values[:2], 0 * values[:2]

    def effect_log_density(self, scores: Array) -> Array:
        return -(scores[0] ** 2 + scores[1] ** 2) / 2 - math.log(2 * math.pi)

    @property
    def places(self) -> dict[str, slice]:
        """Where each group lies in the vector."""
        places, start = {}, 0
        for name, group in self.groups.items():
            places[name] = slice(start, start := start + math.prod(group.shape))
        return places

    @property
    def size(self) -> int:
        return sum(math.prod(group.shape) for group in self.groups.values())

    def split(self, values: AnyArray) -> dict[str, AnyArray]:
        """The groups of `values` (P, ...), each shaped (*group, ...). Takes NumPy arrays too."""
        groups = self.groups
        return {
            name: values[place].reshape((*groups[name].shape, *values.shape[1:])) for name, place in self.places.items()
        }

    def constrain(self, free: Array) -> Array:
        """The parameters (P, ...) at free coordinates."""
        groups = self.groups
        return jnp.concatenate([LINKS[groups[name].link](free[place]) for name, place in self.places.items()])

    def log_prior(self, free: Array, prior: Prior) -> Array:
        """The prior's log density of the free coordinates (P,), up to a constant."""
        squares = (prior.combination @ self.constrain(free) - prior.centre) ** 2
        density = -(prior.precision * squares / 2 + prior.rate * jnp.sqrt(squares + prior.rounding**2)).sum()
        for name, place in self.places.items():
            link, x = self.groups[name].link, free[place]
            if name == "initial":
                # A flat Dirichlet law of the first state's probabilities.
                density += jax.nn.log_softmax(jnp.append(0.0, x)).sum()
            elif link.endswith("vague"):
                density += vague_log_density(x).sum()
            elif link != "identity":
                density += log(jax.jvp(LINKS[link], (x,), (jnp.ones_like(x),))[1]).sum()
        return jnp.where(prior.strength > 0, density, 0.0)

    def count_groups(self, zero_intercepts: int, zero_width: int) -> dict[str, Group]:
        """The groups of the zero part and the dispersion, where the distribution has them."""
        groups: dict[str, Group] = {}
        if "zero" in self.distribution.parts:
            groups |= {"zero_intercept": Group((zero_intercepts,)), "zero": Group((zero_width,))}
        if "dispersion" in self.distribution.parts:
            groups["dispersion"] = Group(())
        return groups

    def predictors(self, parts: dict[str, Array], panel: Panel, level: Array) -> dict[str, Array]:
        """The distribution's predictors, broadcastable to (T, K, Q, N), at the states' `level` (K, Q, N)."""
        location = level + (panel.mean.predictor(parts["mean"]) + panel.offset)[:, None, None]
        predictors = {"mean": jnp.minimum(location, LARGEST_LOCATION)}
        if "zero" in parts:
            predictors["zero"] = panel.zero.predictor(parts["zero"])[:, None, None] + parts["zero_intercept"][:, None]
        if "dispersion" in parts:
            predictors["dispersion"] = parts["dispersion"]
        return predictors

    def count_logpmf(self, panel: Panel, predictors: dict[str, Array]) -> Array:
        """Each count's log-probability (T, K, Q, N); 0 where it is missing."""
        law = self.distribution
        count, trials, constant, observed = (
            array[:, None, None] for array in (panel.counts, panel.trials, panel.log_constant, panel.observed)
        )
        if law.zero == "none":
            return jnp.where(observed, law.log_count(count, trials, predictors) + constant, 0.0)
        # The two branches are taken apart so that the zero's is computed once a subject where it can be.
        positive = law.log_count(jnp.maximum(count, 1), trials, predictors)
        zero = law.log_kernel(jnp.zeros(()), trials, predictors)
        positive += computed_once(log_shares(predictors["zero"])[1]) + constant
        return computed_once(jnp.where(observed, jnp.where(count > 0, positive, computed_once(zero)), 0.0))
