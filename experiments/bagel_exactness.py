"""Show that BAGEL's sampler has the right stationary law.

    python experiments/bagel_exactness.py [--iterations 200000]

The joint-distribution test (Geweke) alternates the sampler with fresh scores, so its draws must follow the
prior. The enumeration test compares partitions and edges with sums over every one of them.
"""

import argparse
import itertools
import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special, stats

from zinflate.runtime import float64
from zinflate.sampling.diagnostics import ess_and_rhat
from zinflate_kernels import block_matrices
from zinflate_kernels.bagel import (
    base_measure,
    exchange,
    ghk,
    items,
    labels,
    model,
    slots,
    split_merge,
    step,
)
from zinflate_kernels.sampling.blocks import run_block

DRUGS, COVARIATES, WIDTH = 2, 2, 2
MOVES = ["split-merge", "labels", "exchange"]
GROUP = np.array([0, 0, 1, 2, 1, 2])


def tiny_data(people, item_count, prior, continuous):
    """Two visits a person, a few missing scores, and one padding person with a padding visit."""
    random = np.random.default_rng(0)
    visits = 2 * people
    covariates, effects = (np.column_stack([np.ones(visits), random.normal(size=visits)]) for _ in range(2))
    covariates[:, 1] = np.arange(visits) // 2 % 2
    design = np.hstack([covariates, *(effects * (random.random((visits, 1)) < 0.7) for _ in range(DRUGS))])
    scores = random.normal(0, 2, (item_count, visits + 1))
    scores[:, -1] = scores[0, 1] = np.nan
    person, present = np.arange(visits + 1) // 2, np.arange(people + 1) < people
    design = np.vstack([design, np.zeros(len(GROUP))])
    return model.Data(design, scores, person, present, GROUP, prior, COVARIATES, DRUGS, continuous)


def run(one_step, state, inputs, iterations):
    blocks = []
    for first in range(0, iterations, 1000):
        state, draws = run_block(one_step, 1000, 0, 0, first, state, inputs)
        blocks.append(jax.device_get(draws))
    return {name: np.concatenate([block[name] for block in blocks]).astype(float) for name in blocks[0]}


def against(draws, expected, expected_error=0.0):
    """Each statistic's mean in a chain, and its distance from `expected` in standard errors."""
    ess = ess_and_rhat(draws.to_numpy()[None])[0]
    error = np.hypot(draws.std() / np.sqrt(ess), expected_error)
    return pd.DataFrame(
        {"chain": draws.mean(), "expected": expected, "z": (draws.mean() - expected) / error, "ess": ess}
    )


def statistics(labels, edges, coefficients, log_gaps, correlation, variances, edge_rate):
    """`edges` (Q, D) and `coefficients` (Q, P) are those of the first person's cluster."""
    together = labels[:, None] == labels
    linear = {
        "clusters": (1 / together.sum(axis=1)).sum(),
        "size of the first person's cluster": together[0].sum(),
        "edges": edges.sum(),
        "edge rate": edge_rate,
        **{f"log variance {group}": jnp.log(variances[group]) for group in range(3)},
        **{f"log gap {gap}": log_gaps[gap] for gap in range(len(log_gaps))},
        "correlation 1, 2": correlation[0, 1],
        "correlation 2, 3": correlation[1, 2],
        **{f"coefficient {column}": coefficients[1, column] for column in range(4)},
    }
    return {
        **linear,
        **{f"{name}, squared": value**2 for name, value in linear.items()},
        "together 1, 2": together[0, 1],
        "together 4, 5": together[3, 4],
    }


def geweke_step(key, state, data, iteration):
    key, noise_key = jax.random.split(key)
    root = block_matrices.cholesky(model.noise_covariance(state.loadings))
    mean = slots.means(data.design, state.coefficients, state.labels[data.person])
    latent = mean + root @ jax.random.normal(noise_key, mean.shape)
    if data.continuous:
        scores = latent * jnp.exp(-state.log_gaps)[:, None]
    else:
        scores = (latent[..., None] > model.thresholds(state.log_gaps)).sum(axis=-1)
    data = replace(data, scores=jnp.where(jnp.isnan(data.scores), jnp.nan, scores))
    schedule = step.Schedule(0, jnp.ones(3, int))
    state, _ = step.step(key, state._replace(latent=latent), (data, schedule), iteration)
    own = state.edges[:, state.labels[0]], state.coefficients[:, state.labels[0]]
    shared = state.log_gaps, model.noise_covariance(state.loadings), state.variances, state.edge_rate
    return state, statistics(state.labels[:-1], *own, *shared)


def prior_draws(prior, people, count, continuous, size):
    random = np.random.default_rng(1)
    seats = np.zeros((size, people), int)
    for person in range(1, people):
        neighbour = seats[np.arange(size), random.integers(person, size=size)]
        alone = random.random(size) < prior.concentration / (prior.concentration + person)
        seats[:, person] = np.where(alone, seats.max(axis=1) + 1, neighbour)
    seats = seats[seats.max(axis=1) < count]
    size = len(seats)
    variances = prior.variance_scale / random.gamma(prior.variance_shape, size=(size, 3))
    edge_rate = random.beta(*prior.edge_rate, size)
    edges = random.random((size, 3, DRUGS)) < edge_rate[:, None, None]
    live = np.concatenate([np.ones((size, 3, COVARIATES)), edges.repeat(WIDTH, axis=2)], axis=2)
    coefficients = live * random.normal(0, np.sqrt(variances[:, None, GROUP]), live.shape)
    log_gaps = random.normal(0, prior.gap_sd, (size, 2))
    if continuous:
        log_gaps = np.log(random.gamma(prior.noise[0], 1 / prior.noise[1], (size, 3))) / 2
    # Uniform over correlation matrices, by rejection from the cube.
    upper = np.triu(random.uniform(-1, 1, (2 * size, 3, 3)), 1)
    candidates = upper + upper.mT + np.eye(3)
    correlation = candidates[np.linalg.det(candidates) > 0][:size]
    draws = jax.jit(jax.vmap(statistics))(seats, edges, coefficients, log_gaps, correlation, variances, edge_rate)
    return pd.DataFrame(jax.device_get(draws)).astype(float)


@float64
def geweke(iterations, continuous=False):
    people, count = 5, 4
    shapes = np.full(3, 8.0), np.array([5.0, 4.0, 3.0])
    prior = model.Prior(1.3, *shapes, np.array([2.0, 3.0]), 0.3, np.array([8.0, 6.0]), True)
    data, gaps = tiny_data(people, 3, prior, continuous), 3 if continuous else 2
    tuning = model.Tuning(np.log(0.25), np.array([90.0] * 3 + [60.0] * gaps + [240.0, 120.0]))
    state = step.start(data, count, gaps)._replace(tuning=tuning)
    draws = pd.DataFrame(run(geweke_step, state, data, iterations))[200:]
    direct = prior_draws(prior, people, count, continuous, 200_000)
    return against(draws, direct.mean(), direct.sem())


def partition_step(key, state, inputs, iteration):
    """The edges and coefficients, then one of `MOVES`. All else is fixed."""
    (data, move), keys = inputs, jax.random.split(key, 3)
    state, log_weights = base_measure.update(keys[0], items.update(keys[1], state, data), data)
    (lower, upper), root = (
        data.bounds(state.log_gaps),
        block_matrices.cholesky(model.noise_covariance(state.loadings)),
    )
    mean = slots.means(data.design, state.coefficients, state.labels[data.person])
    shares = ghk.to_shares(lower - mean, upper - mean, state.latent - mean, root)
    scores = labels.Scores(lower, upper, shares, root)
    fits = scores.log_likelihood(data, state.coefficients)
    moves = [
        lambda: split_merge.update(keys[2], state, data, scores, fits, -1),
        lambda: state._replace(labels=labels.draw(keys[2], state.labels, data, fits, log_weights)),
        lambda: exchange.update(keys[2], state, data, scores, fits),
    ]
    # An exchange cannot change the number of clusters, so every other move is then a split or merge.
    state = jax.lax.switch(jnp.where((move == 2) & (iteration % 2 == 0), 0, move), moves)
    mean = slots.means(data.design, state.coefficients, state.labels[data.person])
    latent = mean + ghk.from_shares(lower - mean, upper - mean, shares, root)[0]
    return state._replace(latent=latent), {
        "labels": state.labels[:-1],
        "edges": state.edges[:, state.labels[0]],
    }


def exact_posterior(data, noise, variances, edge_rate, count):
    """The probability of each partition, and of each edge in the first person's cluster."""
    graphs = np.array(list(itertools.product([0, 1], repeat=2 * DRUGS))).reshape(-1, 2, DRUGS)

    def evidence(members):
        visits = np.isin(data.person, members)
        design, values = data.design[visits], data.scores[:, visits].ravel()
        seen, terms = np.isfinite(values), []
        for graph in graphs:
            live = np.hstack([np.ones((2, COVARIATES)), graph.repeat(WIDTH, axis=1)])
            covariance = np.kron(noise, np.eye(len(design)))
            for item, spread in enumerate(live * variances[GROUP]):
                covariance += np.kron(np.diag(np.arange(2) == item), design * spread @ design.T)
            density = stats.multivariate_normal.pdf(values[seen], cov=covariance[np.ix_(seen, seen)])
            terms.append(density * stats.bernoulli.pmf(graph, edge_rate).prod())
        return np.array(terms)

    partitions, edges = {}, 0
    for seats in sorted({canonical(seats) for seats in itertools.product(range(count), repeat=4)}):
        clusters = [np.flatnonzero(np.array(seats) == seat) for seat in range(max(seats) + 1)]
        terms = [evidence(members) for members in clusters]
        partitions[seats] = math.prod(
            data.prior.concentration * special.gamma(len(members)) * term.sum()
            for members, term in zip(clusters, terms, strict=True)
        )
        edges = edges + partitions[seats] * np.tensordot(terms[0] / terms[0].sum(), graphs, 1)
    total = sum(partitions.values())
    return {seats: weight / total for seats, weight in partitions.items()}, edges / total


def canonical(seats):
    order = list(dict.fromkeys(seats))
    return tuple(order.index(seat) for seat in seats)


@float64
def enumeration(iterations, move):
    """Four people with continuous outcomes, whose marginal law is normal. Tight priors fix the rest."""
    count, variances, edge_rate, tight = 3, np.array([1.5, 1.0, 0.6]), 0.4, 1e10
    rates = tight * np.array([edge_rate, 1 - edge_rate])
    prior = model.Prior(0.8, np.full(3, tight), tight * variances, rates, 1.0, np.ones(2), True)
    data = tiny_data(4, 2, prior, continuous=True)
    state = step.start(data, count, 2)._replace(loadings=np.array([[1, 0, 0], [0.8, 0.6, 0]]))
    draws = run(partition_step, state, (data, MOVES.index(move)), iterations)
    partitions, edges = exact_posterior(data, np.array([[2, 0.8], [0.8, 2]]), variances, edge_rate, count)
    visited = pd.Series([canonical(seats) for seats in draws["labels"].tolist()])
    table = {f"partition {seats}": (visited == seats, chance) for seats, chance in partitions.items()}
    table |= {f"edge {at}": (draws["edges"][:, *at], edges[at]) for at in np.ndindex(edges.shape)}
    indicators = pd.DataFrame({name: seen for name, (seen, _) in table.items()}).astype(float)
    return against(indicators[100:], [chance for _, chance in table.values()])


def total_variation(table):
    partitions = table.filter(like="partition", axis=0)
    return (partitions.chain - partitions.expected).abs().sum() / 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=200_000)
    length = parser.parse_args().iterations
    worst = 0.0
    for title, test, option in [
        ("Joint distribution, ordinal", geweke, False),
        ("Joint distribution, continuous", geweke, True),
        *((f"Enumeration, {move}", enumeration, move) for move in MOVES),
    ]:
        result = test(length, option)
        worst = max(worst, result.z.abs().max(skipna=False))
        print(f"\n{title}: largest |z| {result.z.abs().max():.2f}, least ESS {result.ess.min():.0f}")
        if test is enumeration:
            print(f"Total variation over partitions: {total_variation(result):.4f}")
        print(result.round(3).to_string(), flush=True)
    raise SystemExit(0 if worst < 4 else "The sampler failed: some |z| is above 4.")
