"""The documented equations in SciPy, with every path listed. Nothing here shares code with the engine."""

import itertools
import re

import numpy as np
from scipy import stats
from scipy.special import expit, softmax


def count_law(family, location, dispersion, trials):
    mean, share, size = np.exp(location), expit(location), np.exp(dispersion)
    if family == "poisson":
        return stats.poisson(mean)
    if family == "binomial":
        return stats.binom(trials, share)
    if family == "betabinomial":
        return stats.betabinom(trials, share * size, expit(-location) * size)
    shape = size if family == "negbin" else mean / size
    return stats.nbinom(shape, shape / (shape + mean))


def linear(value, quantity, row, suffix=""):
    """The sum of a part's coefficients times the row's terms."""
    total = 0.0
    for name, coefficient in value.items():
        if found := re.fullmatch(rf"{quantity}\[(.*){suffix}\]", name):
            total += coefficient * np.prod([row[factor] for factor in found[1].split(":")])
    return total


def emission(options, value, row, level, state=0):
    """The probability of the row's count at the levels `level`."""
    if np.isnan(row["y"]):
        return np.ones_like(level)
    location = level + linear(value, "mean_coef", row) + np.log(row["hours"]) * ("offset" in options["formula"])
    law = count_law(options["family"], location, value.get("log_dispersion", 0.0), row["days"])
    if options["zero"] == "none":
        return law.pmf(row["y"])
    intercept = value.get("zero_intercept", value.get(f"zero_intercept[{state}]"))
    forced, counted = expit(intercept + linear(value, "zero_coef", row)), law.pmf(row["y"])
    if options["zero"] == "hurdle":
        counted = (row["y"] > 0) * counted / law.sf(0)
    return forced * (row["y"] == 0) + (1 - forced) * counted


def move(states, value, row, history):
    """The law of the next state. `history` is the last state, then the one before."""
    row = row | {"previous": history[0]} | {f"previous[T.{k}]": history[0] == k for k in range(states)}
    logits = [0.0]
    for to in range(1, states):
        logit = value["trans_intercept" if states == 2 else f"trans_intercept[{to}]"]
        for quantity, origin in zip(("persistence", "persistence2"), history, strict=True):
            logit += value.get(quantity if states == 2 else f"{quantity}[{origin},{to}]", 0.0) * (origin > 0)
        logits.append(logit + linear(value, "trans_coef", row, "" if states == 2 else f",{to}"))
    return softmax(logits)


def normal_rule(points, dimensions):
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    index = np.indices((points,) * dimensions).reshape(dimensions, -1)
    return nodes[index], (weights / weights.sum())[index].prod(0)


def hidden_loglik(options, value, rows):
    states, lag = options["states"], options.get("emission_lag", 0)
    named = [""] if states == 2 else [f"[{k}]" for k in range(1, states)]
    (a, b), weights = normal_rule(40 if options["subject_effects"] else 1, 2)
    gaps = [np.exp(value[f"mu_log_gap{k}"] + value.get("sd_log_gap", 0) * b) for k in named]
    levels = np.cumsum([value["mu_low"] + value.get("sd_low", 0) * a, *gaps], 0).clip(max=30)
    emitted = [[emission(options, value, row, levels[k], k) for k in range(states)] for row in rows]
    first, total = [value[f"p_init{k}"] for k in named], 0.0
    for path in itertools.product(range(states), repeat=len(rows)):
        chance = [1 - sum(first), *first][path[0]]
        for t in range(1, len(rows)):
            chance *= move(states, value, rows[t], (path[t - 1], path[max(t - 2, 0)]))[path[t]]
        total += chance * weights @ np.prod([emitted[t][path[max(t - lag, 0)]] for t in range(len(rows))], 0)
    return np.log(total)


def regression_loglik(options, value, rows):
    """A first-order lagged or AR-error regression of three times."""
    rho, (scores, weights) = value.get("rho[1]", 0.0), normal_rule(20, len(rows))
    covariance = rho ** np.abs(np.subtract.outer(range(len(rows)), range(len(rows)))) / (1 - rho**2)
    levels = value["mean_intercept"] + value["sd_error"] * np.linalg.cholesky(covariance) @ scores
    earlier = [np.nan, *(row["y"] for row in rows[:-1])]
    emitted = [
        emission(options, value, row | {"previous_count": before}, level)
        for row, before, level in zip(rows, earlier, levels, strict=True)
        if options["model"] != "lagged" or not np.isnan(before)
    ]
    return np.log(weights @ np.prod(emitted, 0))
