"""The hidden Markov model: from parameters and data to a `Chain`."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from zinflate_kernels.distributions import Distribution
from zinflate_kernels.hmm.chain import Chain, log_likelihood
from zinflate_kernels.hmm.panel import AnyArray, Panel
from zinflate_kernels.hmm.parameters import Group, Model, log_vague, vague_log_density
from zinflate_kernels.special import log_factorial
from zinflate_kernels.taylor import computed_once


def _lognormal(log_amount: Array, log_mean: Array, log_sd: Array) -> Array:
    score = (log_amount - log_mean) * jnp.exp(-log_sd) + jnp.exp(log_sd) / 2
    return -(score * score + math.log(2 * math.pi)) / 2 - log_sd - log_amount


def _gamma(log_amount: Array, log_mean: Array, log_cv: Array) -> Array:
    shape, log_ratio = jnp.exp(-2 * log_cv), log_amount - log_mean
    # Gamma(shape) = (shape + 2)! / (shape (shape + 1) (shape + 2)), which keeps the argument above 1.
    log_gamma = log_factorial(shape + 2) - jnp.log(shape * (shape + 1) * (shape + 2))
    return shape * (log_ratio - jnp.exp(log_ratio) - 2 * log_cv) - log_gamma - log_amount


# Log densities of an amount, given the log of its mean and the log of its spread.
AMOUNT_FAMILIES = {"lognormal": _lognormal, "gamma": _gamma}


@dataclass(frozen=True)
class HiddenMarkov(Model):
    """State k has the level `low + gap_1 + ... + gap_k`. A subject's effects shift `low` and scale every gap.

    Attributes:
        origins: For each history (flattened), what multiplies each transition column.
        widths: The number of columns of the mean and of the zero part, without intercepts.
        emission_lag: 1 lets the count at t depend on the state at t - 1.
        vague: The paper's prior: `low` and the gap are each Gamma(0.01, 0.01), with nothing pooled.
    """

    distribution: Distribution
    states: int
    order: int
    origins: tuple[tuple[float, ...], ...]
    widths: tuple[int, int]
    subject_effects: bool
    emission_lag: int = 0
    amount_family: str | None = None
    vague: bool = False

    @property
    def groups(self) -> dict[str, Group]:
        higher = self.states - 1
        groups = {"initial": Group((higher,)), "transition": Group((higher, len(self.origins[0])))}
        groups |= self.count_groups(self.states if self.distribution.zero == "hurdle" else 1, self.widths[1])
        if not self.vague:
            groups |= {"low": Group(()), "log_gap": Group((higher,), "log_gap")}
            if self.subject_effects:
                groups["spread"] = Group((2,), "spread")
        elif not self.subject_effects:
            groups |= {"low": Group((), "vague"), "log_gap": Group((higher,), "log_vague")}
        groups["mean"] = Group((self.widths[0],))
        if self.amount_family:
            groups |= {"amount": Group((self.states,)), "amount_spread": Group(())}
        return groups

    def effect_law(self, values: AnyArray) -> tuple[AnyArray, AnyArray]:
        if "spread" not in self.groups:
            return super().effect_law(values)
        parts = self.split(values)
        return (parts["low"], parts["log_gap"].mean(0)), parts["spread"]

    def effect_log_density(self, scores: Array) -> Array:
        if self.vague:
            return vague_log_density(scores[0]) + vague_log_density(scores[1])
        return super().effect_log_density(scores)

    def levels(self, parts: dict[str, Array], scores: Array) -> Array:
        """Each state's log mean or logit (K, Q, N) before covariates."""
        if "low" not in parts:
            low, log_gaps = jnp.exp(log_vague(scores[0])), log_vague(scores[1])[None]
        else:
            spread = parts.get("spread", (0.0, 0.0))
            low = parts["low"] + spread[0] * scores[0]
            log_gaps = parts["log_gap"][:, None] + spread[1] * scores[1]
        levels = [low]
        for gap in jnp.exp(log_gaps):
            levels.append(levels[-1] + gap)
        return computed_once(jnp.stack(levels))

    def moves(self, parts: dict[str, Array], panel: Panel) -> tuple[Array, Array]:
        """The logits of the first state (K, 1, N) and of the transitions (T, K, [K,] K, 1, N)."""
        times, subjects = panel.counts.shape
        origins = np.array(self.origins)[:, None, :, None]
        logits = panel.transition.predictor(origins * parts["transition"])
        logits = jnp.pad(computed_once(logits), [(0, 0), (0, 0), (1, 0), (0, 0)])
        logits = jnp.broadcast_to(logits, (times, *logits.shape[1:]))
        initial = jnp.pad(parts["initial"], [(1, 0), (0, 0)])[:, None]
        return initial, logits.reshape(times, *[self.states] * (self.order + 1), 1, subjects)

    def emissions(self, parts: dict[str, Array], panel: Panel, predictors: dict[str, Array]) -> Array:
        """The log-probability (T, K, Q, N) of each time's data, given the state that emits them."""
        emission = self.count_logpmf(panel, predictors)
        if self.amount_family:
            density = AMOUNT_FAMILIES[self.amount_family](
                panel.log_amount[:, None], parts["amount"], parts["amount_spread"]
            )
            emission += jnp.where((panel.has_amount & panel.observed)[:, None], density, 0.0)[:, :, None]
        return emission

    def chain(self, parts: dict[str, Array], panel: Panel, emission: Array) -> Chain:
        if self.emission_lag:
            # Each emission moves back to the time of its state; the first state emits twice.
            emission = jnp.concatenate([emission[:1] + emission[1:2], emission[2:], jnp.zeros_like(emission[:1])])
        return Chain(*self.moves(parts, panel), emission)

    def logliks(self, values: Array, panel: Panel, scores: Array) -> Array:
        parts = self.split(values)
        predictors = self.predictors(parts, panel, self.levels(parts, scores))
        return log_likelihood(self.chain(parts, panel, self.emissions(parts, panel, predictors)))
