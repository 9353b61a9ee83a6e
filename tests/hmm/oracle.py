"""The documented equations in SciPy, with every path listed. Nothing here shares code with the engine."""

import itertools
import re

import numpy as np
from scipy import stats
from scipy.linalg import toeplitz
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
    emitted = [
        [emission(options, value, row, levels[k], k) * amount_density(options, value, row, k) for k in range(states)]
        for row in rows
    ]
    first, total = [value[f"p_init{k}"] for k in named], 0.0
    for path in itertools.product(range(states), repeat=len(rows)):
        chance = [1 - sum(first), *first][path[0]]
        for t in range(1, len(rows)):
            chance *= move(states, value, rows[t], (path[t - 1], path[max(t - 2, 0)]))[path[t]]
        total += chance * weights @ np.prod([emitted[t][path[max(t - lag, 0)]] for t in range(len(rows))], 0)
    return np.log(total)


def regression_loglik(options, value, rows):
    """A lagged or AR-error regression of three times."""
    first, second = value.get("rho[1]", 0.0), value.get("rho[2]", 0.0)
    acf = np.array([1, first / (1 - second), first**2 / (1 - second) + second])
    covariance = toeplitz(acf) / (1 - first * acf[1] - second * acf[2])
    scores, weights = normal_rule(40, 3)
    levels = value["mean_intercept"] + value["sd_error"] * np.linalg.cholesky(covariance) @ scores
    lags = options["order"] * (options["model"] == "lagged")
    earlier, chance = [np.nan, np.nan, *(row["y"] for row in rows)], 1.0
    earlier = np.log1p(earlier) if options.get("log_lags") else earlier
    for t, row in enumerate(rows):
        if not np.isnan(earlier[t + 2 - lags : t + 2]).any():
            before = {"previous_count": earlier[t + 1], "previous_count2": earlier[t]}
            chance *= emission(options, value, row | before, levels[t])
    return np.log((weights * chance).sum())


def amount_density(options, value, row, state):
    if not options.get("amount") or not row["y"] > 0:
        return 1.0
    mean, spread = np.exp(value[f"log_amount[{state}]"]), np.exp(value["log_amount_spread"])
    if options["amount_family"] == "gamma":
        return stats.gamma.pdf(row["grams"], spread**-2, scale=mean * spread**2)
    return stats.lognorm.pdf(row["grams"], spread, scale=mean * np.exp(-(spread**2) / 2))
