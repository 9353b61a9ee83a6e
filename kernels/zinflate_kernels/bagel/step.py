"""One iteration of the sampler, and the state it starts from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.bagel import (
    base_measure,
    exchange,
    ghk,
    items,
    labels,
    noise,
    slots,
    split_merge,
)
from zinflate_kernels.bagel.model import Data, State, Tuning, noise_covariance

SEARCH = 50  # the first iterations, in which clusters are found
EXCHANGE_EVERY = 5  # of the moves that change whole clusters; the others split or merge


class Schedule(NamedTuple):
    warmup: Array
    periods: Array  # (3,) iterations between split-merge moves: in the search, the warm-up and after it


def start(data: Data, count: int, gaps: int) -> State:
    """Everyone in the first of `count` slots, with no effects and independent items."""
    items, visits = data.scores.shape
    observed = float(np.isfinite(data.scores).sum())
    information = np.concatenate([np.full(items, observed / items), np.full(gaps + 2, observed)]) + 100
    arrays: dict[str, Any] = {
        "labels": np.zeros(len(data.present), int),
        "edges": np.full((items, count, data.drugs), not np.asarray(data.prior.sparse)),
        "coefficients": np.zeros((items, count, data.design.shape[1])),
        "log_gaps": np.zeros(gaps),
        "loadings": np.eye(items, items + 1),
        "variances": np.ones(3),
        "edge_rate": np.array(0.5),
        "latent": np.zeros((items, visits)),
        "tuning": Tuning._make([np.log(np.array(items * visits) ** -0.25), information]),
        "most_clusters": np.array(1),
    }
    return State(**arrays)


def _move_people(
    key: Array, state: State, data: Data, log_weights: Array, move: Array, turn: Array
) -> tuple[State, Array]:
    """New labels and perhaps a split, merge or exchange, at fixed shares; and the latent scores' means."""
    mean = slots.means(data.design, state.coefficients, state.labels[data.person])
    if len(log_weights) == 1:
        return state, mean
    label_key, move_key = jax.random.split(key)
    (lower, upper), root = data.bounds(state.log_gaps), block_matrices.cholesky(noise_covariance(state.loadings))
    shares = ghk.to_shares(lower - mean, upper - mean, state.latent - mean, root)
    scores = labels.Scores(lower, upper, shares, root)
    log_likelihood = scores.log_likelihood(data, state.coefficients)
    state = state._replace(labels=labels.draw(label_key, state.labels, data, log_likelihood, log_weights))
    moves = [
        lambda: state,
        lambda: split_merge.update(move_key, state, data, scores, log_likelihood, turn),
        lambda: exchange.update(move_key, state, data, scores, log_likelihood),
    ]
    state = jax.lax.switch(move, moves)
    mean = slots.means(data.design, state.coefficients, state.labels[data.person])
    residual, _ = ghk.from_shares(lower - mean, upper - mean, shares, root)
    return state._replace(latent=mean + residual), mean


def step(key: Array, state: State, inputs: tuple[Data, Schedule], iteration: Array) -> tuple[State, dict[str, Array]]:
    data, schedule = inputs
    keys, warm = jax.random.split(key, 4), iteration / jnp.maximum(schedule.warmup, 1)
    period = schedule.periods[jnp.where(iteration < schedule.warmup, iteration >= SEARCH, 2)]
    exchanges, place = divmod(iteration // period, EXCHANGE_EVERY)
    move = jnp.where((iteration + 1) % period == 0, 1 + (place == EXCHANGE_EVERY - 1), 0)
    turn = jnp.where(iteration < schedule.warmup, iteration // period - exchanges, -1)
    gain = jnp.where(iteration < schedule.warmup, jnp.clip(0.6 * (1 - warm), 0.03, 0.4), 0.0)
    state = items.update(keys[0], state, data)
    state, log_weights = base_measure.update(keys[1], state, data)
    state, mean = _move_people(keys[2], state, data, log_weights, move, turn)
    state, diverging = noise.update(keys[3], state, data, mean, gain)
    clusters = jnp.count_nonzero(slots.sizes(state.labels, data.present, len(log_weights)))
    state = state._replace(most_clusters=jnp.maximum(state.most_clusters, clusters))
    coefficients = state.coefficients.swapaxes(0, 1).astype(jnp.float32)
    draw = {
        "log_gaps": state.log_gaps,
        "correlation": noise_covariance(state.loadings)[np.triu_indices(len(mean), 1)],
        "prior_variances": state.variances,
        "edge_rate": state.edge_rate,
        "clusters": clusters,
        "labels": state.labels.astype(jnp.int8),
        "edges": state.edges.swapaxes(0, 1),
        "covariate_effects": coefficients[:, :, : data.covariates],
        "iteration": iteration,
        "coefficients": coefficients,
        "coefficients_iteration": iteration,
        "diverging": diverging,
    }
    return state, draw
