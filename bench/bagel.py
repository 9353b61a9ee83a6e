"""BAGEL's speed and memory.

    python bench/bagel.py [mixing] [application] [memory]

`mixing` compares effective draws per CPU second, on the slowest of the thresholds and item correlations, with
plain Gibbs sampling given the latent scores in vectorised NumPy. That baseline is handed the true clusters
and edges, starts at the true values and needs no warm-up; zinflate starts cold and pays for everything.
"""

import sys
import time

import numpy as np
import pandas as pd
from harness import machine, peak_gigabytes, report
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import ndtr, ndtri
from threadpoolctl import threadpool_limits

import zinflate as zi
from zinflate.engines.bagel.simulation import StatedModel, published_design
from zinflate.engines.bagel.truth import recovery
from zinflate.sampling.diagnostics import ess_and_rhat


def plain_gibbs(design, scores, cluster, live, truth, iterations, random):
    """Draws of the thresholds and correlations. `live` is (clusters, items, columns)."""
    items, upper = scores.shape[1], np.triu_indices(scores.shape[1], 1)
    cuts, correlation = np.array([-np.inf, *truth.thresholds, np.inf]), truth.correlation
    blocks = []
    for own, item in np.ndindex(live.shape[:2]):
        rows = np.flatnonzero(cluster == own)
        columns = design[np.ix_(rows, live[own, item])]
        blocks.append((rows, item, columns, np.linalg.cholesky(columns.T @ columns + np.eye(columns.shape[1]) / 2)))
    members = [np.flatnonzero(scores == score) for score in range(len(cuts) - 1)]
    mean, shared, draws = np.clip(cuts[scores] + 4, -4, None), np.zeros(scores.shape), []

    def log_density(matrix, scatter):
        covariance = matrix + np.eye(items)
        return -(len(scores) * np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, scatter))) / 2

    for iteration in range(-500, iterations):
        low, high = cuts[scores] - mean - shared, cuts[scores + 1] - mean - shared
        sign = np.where(low + high > 0, -1, 1)
        low, high = ndtr(sign * low), ndtr(sign * high)
        latent = mean + shared + sign * ndtri(low + random.random(scores.shape) * (high - low))
        for rows, item, columns, root in blocks:
            centre = cho_solve((root, True), (latent[rows, item] - shared[rows, item]) @ columns, check_finite=False)
            noise = solve_triangular(root, random.standard_normal(len(root)), lower=True, trans=1, check_finite=False)
            mean[rows, item] = columns @ (centre + noise)
        residual = latent - mean
        # Untimed iterations first bring the coefficients to the true thresholds and correlations.
        if iteration == 0:
            began = time.process_time()
        if iteration >= 0:
            for cut in range(2, len(cuts) - 1):
                cuts[cut] = random.uniform(latent.flat[members[cut - 1]].max(), latent.flat[members[cut]].min())
            change, scatter = np.triu(random.normal(0, 0.05, (items, items)), 1), residual.T @ residual
            proposed = correlation + change + change.T
            gain = log_density(proposed, scatter) - log_density(correlation, scatter)
            if np.linalg.eigvalsh(proposed)[0] > 0 and np.log(random.random()) < gain:
                correlation = proposed
            draws.append([*cuts[2:-1], *correlation[upper]])
        spread = np.linalg.inv(np.linalg.inv(correlation) + np.eye(items))
        shared = residual @ spread + random.standard_normal(scores.shape) @ np.linalg.cholesky(spread).T
    return draws, time.process_time() - began


def timed_fit(data, truth, **options):
    cpu, wall = time.process_time(), time.perf_counter()
    fit = zi.bagel(data, **truth.arguments, **options)
    return fit, time.process_time() - cpu, time.perf_counter() - wall


def mixing():
    truth, visits = published_design(200)
    data = truth.simulate(visits)
    cold, warm = (timed_fit(data, truth, chains=1, warmup=0, draws=25) for _ in range(2))
    print(f"Compiling: {cold[1] - warm[1]:.1f} CPU s, {cold[2] - warm[2]:.1f} s wall (target 17.5 s)")
    fit, seconds, wall = timed_fit(data, truth)
    print(
        f"200 people: converged {fit.converged} in {seconds:.1f} CPU s, {wall:.1f} s wall. {fit.posterior.describe()}"
    )
    edges = truth.edges.mT.repeat(fit.layout.blocks(fit.layout.group).shape[1], axis=2)
    live = np.concatenate([np.ones(truth.covariate_effects.shape, bool), edges], axis=2)
    inputs = (
        fit.layout.design(fit.visits),
        fit.visits.scores.astype(int),
        data.true_cluster.to_numpy() - 1,
        live,
        truth,
    )
    with threadpool_limits(1):
        draws, times = zip(
            *(plain_gibbs(*inputs, 10_000, np.random.default_rng(chain)) for chain in range(4)), strict=True
        )
    ours, (theirs, rhat) = fit.parameters.ess[:5].to_numpy(), ess_and_rhat(np.array(draws))
    rates = {"zinflate ESS/s": ours / seconds, "NumPy ESS/s": theirs / sum(times), "NumPy R-hat": rhat}
    print(pd.DataFrame(rates, fit.parameters.parameter[:5]).round(2).to_string())
    report(
        "one effective draw, 200 people (CPU)",
        seconds / ours.min(),
        "NumPy Gibbs",
        sum(times) / theirs.min(),
        20,
    )


def application():
    """The published application's size, with drugs from common to rare and weak effects."""
    random, (people, drugs, items, terms) = np.random.default_rng(0), (214, 23, 20, 9)
    person = np.arange(people).repeat(np.maximum(random.poisson(5.8, people), 1))
    visits = pd.DataFrame({"id": person})
    visits["years"] = visits.groupby("id").cumcount() + random.uniform(0, 0.4, len(person))
    names = [
        [f"{kind}{index}" for index in range(count)] for kind, count in [("item", items), ("drug", drugs), ("x", terms)]
    ]
    visits[names[1]] = random.binomial(1, np.geomspace(0.6, 0.01, drugs), (len(person), drugs))
    visits[names[2]] = np.hstack([random.normal(size=(people, 6))[person], random.normal(size=(len(person), 3))])
    sizes, edges = [-0.75, -0.5, -0.25, 0.25, 0.5, 0.75], random.random((3, drugs, items)) < 0.1
    effects = (
        random.choice(sizes, (3, items, terms + 1)),
        edges[..., None] * random.choice(sizes, (*edges.shape, terms + 1)),
    )
    truth = StatedModel(*names, names[2], *effects, 0.15 * edges, 0.6 + 0.4 * np.eye(items), (0, 1.5, 3))
    data = truth.simulate(visits)
    fit, seconds, wall = timed_fit(data, truth)
    print(f"Application size: converged {fit.converged} in {seconds:.0f} CPU s, {wall:.0f} s wall, with compiling.")
    print(fit.posterior.describe(), fit.posterior.reason, recovery(fit, data, truth.edges))


def cohort(people):
    """A short run that takes every kind of step, two chains at a time."""
    truth, visits = published_design(people)
    zi.bagel(truth.simulate(visits), **truth.arguments, chains=2, warmup=5, draws=10)


def memory():
    print(f"20,000 people: {peak_gigabytes('import bagel; bagel.cohort(20_000)'):.2f} GB at most (target 2 GB)")


if __name__ == "__main__":
    print(machine())
    for job in sys.argv[1:] or ["mixing", "application", "memory"]:
        {"mixing": mixing, "application": application, "memory": memory}[job]()
