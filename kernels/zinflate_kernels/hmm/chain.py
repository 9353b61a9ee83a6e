"""Filtering, smoothing, Viterbi and path sampling for a batch of Markov chains of any order.

The recursion runs over histories: the last `order` states, oldest first, one axis each. Before the first
time the history repeats the first state. Batch axes come last and broadcast.
"""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels.special import log


class Chain(NamedTuple):
    """Log-probabilities of K states over T times. The first two need not be normalised.

    initial: (K, ...). transition: (T, K, [K,] K, ...), from the history to the state at t; row 0 is unused.
    emission: (T, K, ...), 0 at a missing time and past the end of a short series.
    """

    initial: Array
    transition: Array
    emission: Array

    @property
    def order(self) -> int:
        return self.transition.ndim - self.emission.ndim


class Beliefs(NamedTuple):
    """The law (T, K, ...) of the state at t, given the emissions before t, up to t, and at all times."""

    predicted: Array
    filtered: Array
    smoothed: Array
    # Stays finite where `smoothed` underflows.
    log_smoothed: Array


class _Forward(NamedTuple):
    loglik: Array
    initial: Array
    transition: Array
    emission: Array
    # P(history at t, emission t | earlier emissions), with each time's largest emission scaled to 1.
    joint: Array
    scale: Array


def total(x: Array, axis: int = 0, count: int = 1) -> Array:
    """The sum over `count` short axes from `axis` on. Adding slices fuses where a reduction would not."""
    for _ in range(count):
        x = functools.reduce(operator.add, jnp.unstack(x, axis=axis))
    return x


def _largest(x: Array, axis: int) -> Array:
    return jnp.expand_dims(functools.reduce(jnp.maximum, jnp.unstack(x, axis=axis)), axis)


def normalised(logits: Array, axis: int) -> Array:
    """Softmax over a short axis."""
    odds = jnp.exp(logits - lax.stop_gradient(_largest(logits, axis)))
    return odds / jnp.expand_dims(total(odds, axis), axis)


def _first_history(state: Array, order: int, elsewhere: float = 0.0) -> Array:
    if order == 1:
        return state
    same = jnp.eye(len(state), dtype=bool).reshape(len(state), len(state), *[1] * (state.ndim - 1))
    return jnp.where(same, state[None], elsewhere)


def _by_history(by_state: Array, order: int) -> Array:
    """(T, K, ...) with axes of length 1 for the older states."""
    return jnp.expand_dims(by_state, tuple(range(1, order)))


def _move(history: Array, transition: Array, order: int) -> Array:
    return total(jnp.expand_dims(history, order) * transition)


def _forward(chain: Chain) -> _Forward:
    order = chain.order
    initial, transition = normalised(chain.initial, 0), normalised(chain.transition, order + 1)
    peak = _largest(chain.emission, 1)
    emission = _by_history(jnp.exp(chain.emission - peak), order)
    batch = jnp.broadcast_shapes(initial.shape[1:], transition.shape[order + 2 :], peak.shape[2:])
    first = jnp.broadcast_to(_first_history(initial, order) * emission[0], (len(initial),) * order + batch)

    def step(before: Array, t: Array) -> tuple[Array, Array]:
        return _move(before, transition[t], order) * emission[t] / total(before, 0, order), before

    # Step t stores time t - 1, so the last step's own result, past the end, is dropped.
    joint = lax.scan(step, first, jnp.arange(1, len(emission) + 1))[1]
    scale = total(joint, 1, order)
    return _Forward((log(scale) + peak[:, 0]).sum(0), initial, transition, emission, joint, scale)


def _backward(forward: _Forward, order: int) -> Array:
    """P(later emissions | history at t) over P(later emissions | emissions up to t)."""

    def step(after: Array, t: Array) -> tuple[Array, Array]:
        return total(forward.transition[t] * (forward.emission[t] * after)[None], order) / forward.scale[t], after

    return lax.scan(step, jnp.ones_like(forward.joint[0]), jnp.arange(len(forward.joint)), reverse=True)[1]


@jax.custom_vjp
def log_likelihood(chain: Chain) -> Array:
    """The log-probability of each series, with its states summed out. Reverse mode only."""
    return _forward(chain).loglik


def _log_likelihood_forward(chain: Chain) -> tuple[Array, tuple[Chain, _Forward]]:
    forward = _forward(chain)
    return forward.loglik, (chain, forward)


def _log_likelihood_backward(saved: tuple[Chain, _Forward], weight: Array) -> tuple[Chain]:
    chain, forward = saved
    order = chain.order
    scale = jnp.expand_dims(forward.scale, tuple(range(1, order + 1)))
    later = _backward(forward, order) * weight / scale
    smoothed = forward.joint * later
    by_state = total(smoothed, 1, order - 1)
    # The slope by a transition logit is P(history, state | y) - P(history | y) P(state | history).
    before = jnp.expand_dims(forward.joint / scale, order + 1)[:-1]
    arrival = (forward.emission * later)[1:, None] * before - jnp.expand_dims(smoothed, order + 1)[:-1]
    moves = _sum_to(arrival, forward.transition[1:].shape) * forward.transition[1:]
    slopes = Chain(
        _sum_to(by_state[0] - weight * forward.initial, chain.initial.shape),
        jnp.concatenate([jnp.zeros_like(forward.transition[:1]), moves]),
        _sum_to(by_state, chain.emission.shape),
    )
    return (slopes,)


def _sum_to(x: Array, shape: tuple[int, ...]) -> Array:
    return x.sum([axis for axis, size in enumerate(shape) if size != x.shape[axis]], keepdims=True)


log_likelihood.defvjp(_log_likelihood_forward, _log_likelihood_backward)


def beliefs(chain: Chain) -> Beliefs:
    order, forward = chain.order, _forward(chain)
    scale = jnp.expand_dims(forward.scale, tuple(range(1, order + 1)))
    filtered = forward.joint / scale
    first = jnp.broadcast_to(_first_history(forward.initial, order), filtered.shape[1:])
    moved = jax.vmap(lambda history, move: _move(history, move, order))(filtered[:-1], forward.transition[1:])
    predicted = jnp.concatenate([first[None], moved])
    without_emission = total(predicted * _backward(forward, order) / scale, 1, order - 1)
    log_smoothed = log(without_emission) + chain.emission - _largest(chain.emission, 1)
    return Beliefs(total(predicted, 1, order - 1), total(filtered, 1, order - 1), jnp.exp(log_smoothed), log_smoothed)


def viterbi(chain: Chain, length: Array) -> tuple[Array, Array]:
    """The most probable path (T, ...) over the first `length` times, and its joint log-probability."""
    order = chain.order
    transition = jax.nn.log_softmax(chain.transition, order + 1)
    emission = _by_history(chain.emission, order)
    first = _first_history(jax.nn.log_softmax(chain.initial, 0), order, -jnp.inf) + emission[0]
    # Past the end any move is free, so the padding cannot sway the path.
    times = jnp.arange(len(emission)).reshape(-1, *[1] * (transition.ndim - 1))
    transition = jnp.where(times < length, transition, 0.0)

    def step(before: Array, t: Array) -> tuple[Array, Array]:
        return (jnp.expand_dims(before, order) + transition[t]).max(0) + emission[t], before

    best = lax.scan(step, first, jnp.arange(1, len(emission) + 1))[1]
    return _trace_back(best, transition, order, None), best[-1].max(tuple(range(order)))


def sample_path(key: Array, chain: Chain) -> Array:
    """One path (T, ...) of each chain, given all its emissions."""
    order = chain.order
    return _trace_back(log(_forward(chain).joint), jax.nn.log_softmax(chain.transition, order + 1), order, key)


def _trace_back(scores: Array, transition: Array, order: int, key: Array | None) -> Array:
    """Choose the last history, then each earlier state in turn: the best, or with a key at random."""
    times, states, batch = len(scores), scores.shape[1], scores.shape[order + 1 :]
    noise = jnp.zeros((times, states**order, *batch))
    if key is not None:
        noise = jax.random.gumbel(key, noise.shape)
    # The score of each oldest state at t - 1 (axis 1) for each history at t (axis 2, flattened).
    options = (jnp.expand_dims(scores[:-1], order + 1) + transition[1:]).reshape(-1, states, states**order, *batch)

    def step(history: Array, at: tuple[Array, Array]) -> tuple[Array, Array]:
        oldest = (jnp.take_along_axis(at[0], history[None, None], 1)[:, 0] + at[1]).argmax(0)
        return oldest * states ** (order - 1) + history // states, history

    last = (scores[-1].reshape(-1, *batch) + noise[-1]).argmax(0)
    first, later = lax.scan(step, last, (options, noise[:-1, :states]), reverse=True)
    return jnp.concatenate([first[None], later]) % states
