"""What one set of parameters (P,) and subject effects (2, N) says about states and counts."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from zinflate_kernels.hmm.chain import Chain, beliefs, normalised, sample_path, total, viterbi
from zinflate_kernels.hmm.markov import HiddenMarkov
from zinflate_kernels.hmm.panel import AnyArray, Panel
from zinflate_kernels.special import log


class Scenario(NamedTuple):
    values: AnyArray
    candidate: AnyArray
    scores: AnyArray


class _Setting(NamedTuple):
    parts: dict[str, Array]
    panel: Panel
    levels: Array
    predictors: dict[str, Array]
    emission: Array
    chain: Chain


def _set(model: HiddenMarkov, scenario: Scenario, panel: Panel) -> _Setting:
    parts, panel = model.split(scenario.values[:, None]), panel.at(scenario.candidate)
    levels = model.levels(parts, scenario.scores.reshape(2, -1, panel.subjects))
    predictors = model.predictors(parts, panel, levels)
    emission = model.emissions(parts, panel, predictors)
    return _Setting(parts, panel, levels, predictors, emission, model.chain(parts, panel, emission))


def _emitting(model: HiddenMarkov, by_time: Array) -> Array:
    """For each time's count, the entry of the time whose state emits it."""
    return jnp.concatenate([by_time[:1], by_time[:-1]]) if model.emission_lag else by_time


class Smoothing(NamedTuple):
    """levels: (K, N). smoothed: (T, K, N). left_out: (T, N), each count's log density given all others."""

    levels: Array
    smoothed: Array
    left_out: Array


@partial(jax.jit, static_argnums=0)
def smooth(model: HiddenMarkov, scenario: Scenario, panel: Panel) -> Smoothing:
    setting = _set(model, scenario, panel)
    found = beliefs(setting.chain)
    left_out = -logsumexp(_emitting(model, found.log_smoothed) - setting.emission, 1)
    return Smoothing(setting.levels[:, 0], found.smoothed[:, :, 0], left_out[:, 0])


@partial(jax.jit, static_argnums=0)
def best_path(model: HiddenMarkov, scenario: Scenario, panel: Panel, length: Array) -> tuple[Array, Array]:
    """The Viterbi path (T, N) and its joint log-probability with the data (N,)."""
    path, log_probability = viterbi(_set(model, scenario, panel).chain, length)
    return path[:, 0], log_probability[0]


@partial(jax.jit, static_argnums=0)
def transitions(model: HiddenMarkov, values: Array, candidate: Array, panel: Panel) -> Array:
    """P(state at t | state at t - 1), (T, from, to, N). In second order the state before was the same."""
    logits = model.moves(model.split(values[:, None]), panel.at(candidate))[1][..., 0, :]
    if model.order == 2:
        logits = jnp.stack([logits[:, state, state] for state in range(model.states)], 1)
    return normalised(logits, 2)


class Expectation(NamedTuple):
    """Moments (T, N) of each count given the counts before it, and the states' laws (T, K, N)."""

    mean: Array
    variance: Array
    p_zero: Array
    smoothed: Array
    filtered: Array


@partial(jax.jit, static_argnums=0)
def expect(model: HiddenMarkov, scenario: Scenario, panel: Panel) -> Expectation:
    return Expectation(*(x[..., 0, :] for x in one_step(model, scenario, panel)[0]))


def one_step(model: HiddenMarkov, scenario: Scenario, panel: Panel) -> tuple[Expectation, Array]:
    """At Q scores (2, Q, N) a subject, the expectations and each time's log density (T, Q, N) given the earlier."""
    setting, law = _set(model, scenario, panel), model.distribution
    found, trials = beliefs(setting.chain), panel.trials[:, None, None]
    ahead, filtered = found.predicted, found.filtered
    if model.emission_lag:
        # The chain holds each count one time early, so its prediction for t has seen the count of t.
        once = normalised(setting.chain.initial + setting.emission[0], 0)[None]
        ahead = jnp.concatenate([found.predicted[:1], once, found.predicted[1:-1]])
        filtered = jnp.concatenate([once, found.predicted[1:]])
    moments = law.moments(trials, setting.predictors)
    mean = total(ahead * moments.mean, 1)
    variance = total(ahead * (moments.variance + (moments.mean - mean[:, None]) ** 2), 1)
    p_zero = total(ahead * jnp.exp(law.logpmf(jnp.zeros(()), trials, setting.predictors)), 1)
    peak = setting.emission.max(1)
    logliks = peak + log(total(ahead * jnp.exp(setting.emission - peak[:, None]), 1))
    return Expectation(mean, variance, p_zero, found.smoothed, filtered), logliks


class Replicate(NamedTuple):
    """A path (T, N) given the data, new counts and amounts along it, and the counts' moments along it."""

    path: AnyArray
    counts: AnyArray
    amount: AnyArray
    mean: AnyArray
    variance: AnyArray


@partial(jax.jit, static_argnums=0)
def replicate(model: HiddenMarkov, scenario: Scenario, panel: Panel, seed: int) -> Replicate:
    """With nothing observed in `panel`, this simulates the model."""
    path_key, count_key, amount_key = jax.random.split(jax.random.key(seed), 3)
    setting = _set(model, scenario, panel)
    path = sample_path(path_key, setting.chain)
    emitting = _emitting(model, path)[:, None]

    def along(by_state: Array) -> Array:
        return jnp.take_along_axis(jnp.broadcast_to(by_state, setting.emission.shape), emitting, 1)[:, 0, 0]

    predictors = {part: along(value) for part, value in setting.predictors.items()}
    count, amount = model.distribution.sample(count_key, panel.trials, predictors), None
    if model.amount_family:
        mean, spread = (
            jnp.exp(along(setting.parts["amount"][:, None])),
            jnp.exp(setting.parts["amount_spread"]),
        )
        if model.amount_family == "gamma":
            amount = mean * spread**2 * jax.random.gamma(amount_key, spread**-2, mean.shape)
        else:
            amount = mean * jnp.exp(spread * (jax.random.normal(amount_key, mean.shape) - spread / 2))
    return Replicate(path[:, 0], count, amount, *model.distribution.moments(panel.trials, predictors))
