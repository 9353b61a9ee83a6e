"""Every shape of regression, data to fit each to, and its likelihood by brute force."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp

TRIALS = 6
GROUPS = {
    "subjects": "({} | s | id)",
    "nested": "({} | s | id) + (1 | t | site)",
    "crossed": "({} | s | id) + (1 | t | rater)",
}


class Shape(NamedTuple):
    """`random` names the parts with random effects, which are all correlated; the first may have a `slope` too."""

    zero: str
    ceiling: bool
    random: tuple[str, ...]
    slope: bool
    structure: str
    weights: bool
    offset: bool
    method: str

    def __str__(self):
        return "-".join([self.zero, *self.random, *(key for key, value in self._asdict().items() if value is True)])

    @property
    def family(self):
        plain, dispersed = ("binomial", "betabinomial") if self.ceiling else ("poisson", "negbin")
        return dispersed if "dispersion" in self.random else plain

    @property
    def arguments(self):
        def terms(part):
            slopes = "1 + x" if self.slope and part == self.random[0] else "1"
            random = [GROUPS[self.structure].format(slopes)] * (part in self.random)
            return " + ".join(["1" if part == "dispersion" else "x", *random, *["offset(shift)"] * self.offset])

        parts = ["zero"] * (self.zero != "none") + ["ceiling"] * self.ceiling + [*{"dispersion"} & {*self.random}]
        return {f"{part}_formula": f"~ {terms(part)}" for part in parts} | {
            "formula": f"{'days' if self.ceiling else 'count'} ~ {terms('mean')}",
            "family": self.family,
            "zero": self.zero,
            "trials": TRIALS if self.ceiling else None,
            "weights": "copies" if self.weights else None,
            "integration": "laplace" if self.method == "laplace" else "auto",
        }


def shapes():
    mechanisms = [("none", False), *itertools.product(["inflated", "hurdle"], [False, True])]
    for zero, ceiling in mechanisms:
        parts = ["mean", *["zero"] * (zero != "none"), "ceiling" if ceiling else "dispersion"]
        placements = [chosen for size in range(4) for chosen in itertools.combinations(parts, size)]
        both = [False, True]
        for rest in itertools.product(placements, both, GROUPS, both, both, ["ml", "laplace", "bayes"]):
            shape = Shape(zero, ceiling, *rest)
            if shape.random or (not shape.slope and shape.structure == "subjects" and shape.method != "laplace"):
                yield shape


def data(seed, people=60, visits=6):
    """Both outcomes have people, sites and raters who differ in every part."""
    rng = np.random.default_rng(seed)
    person, size = np.arange(people).repeat(visits), people * visits
    frame = pd.DataFrame({"id": person, "site": person % 4, "rater": rng.integers(3, size=size)})
    frame = frame.assign(x=rng.choice([-1.0, 0.0, 1.0], size), shift=rng.choice([0.0, 0.3], size))
    mean, zero, top, spread = (
        0.6 * rng.normal(size=(4, people))[:, person]
        + 0.3 * rng.normal(size=(4, people))[:, person] * frame.x.to_numpy()
        + 0.4 * rng.normal(size=(4, 4))[:, frame.site]
        + 0.3 * frame.x.to_numpy()
    )
    at_risk, shape = rng.random(size) > expit(zero - 0.7), np.exp(1.5 + spread)
    days = np.where(rng.random(size) < expit(top - 1), TRIALS, rng.binomial(TRIALS, expit(mean)))
    count = rng.poisson(rng.gamma(shape, np.exp(1.3 + mean) / shape))
    return frame.assign(count=count * at_risk, days=days * at_risk, copies=rng.integers(1, 3, size))


def probability(shape, y, predictors):
    if shape.ceiling:
        family = stats.binom(TRIALS, expit(predictors["mean"]))
    elif shape.family == "poisson":
        family = stats.poisson(np.exp(predictors["mean"]))
    else:
        family = stats.nbinom(np.exp(predictors["dispersion"]), expit(predictors["dispersion"] - predictors["mean"]))
    ends = {0: "zero", TRIALS: "ceiling"} if shape.ceiling else {0: "zero"} if shape.zero != "none" else {}
    count = family.pmf(y)
    if shape.zero == "hurdle":
        count = count * (y not in ends) / np.maximum(family.sf(0) - shape.ceiling * family.pmf(TRIALS), 1e-300)
    odds = {end: np.exp(predictors[part]) for end, part in ends.items()}
    return (count + odds.get(y, 0)) / (1 + sum(odds.values()))


def loglik(shape, frame, fit):
    """At the fit's estimates, on an even grid over each person's effects, within one over any site's."""
    found = fit.to_dict()
    effects = [(block, term.split(":")) for block in found["random"] for term in block["terms"]]
    axes = np.meshgrid(*[np.linspace(-6, 6, 61 if len(effects) < 3 else 25)] * len(effects), indexing="ij")
    nodes, values = np.reshape(axes, (len(effects), -1)), []
    for block in found["random"]:
        sizes, vectors = np.linalg.eigh(
            np.outer(block["sd"], block["sd"]) * np.nan_to_num(np.array(block["corr"], float))
        )
        values += list(vectors * np.sqrt(np.abs(sizes)) @ nodes[len(values) :][: len(sizes)])
    y, cells = frame["days" if shape.ceiling else "count"], {}
    for key in set(zip(y, frame.x, frame["shift"] * shape.offset, strict=True)):
        slopes = {"Intercept": 1.0, "x": key[1]}
        predictors = {
            part: sum(slopes[term] * b for term, b in own["coef"].items()) + key[2] + 0 * nodes[0]
            for part, own in found["parts"].items()
        }
        for (_, (part, term)), value in zip(effects, values, strict=True):
            predictors[part] += slopes[term] * value
        cells[key] = np.log(np.maximum(probability(shape, key[0], predictors), 1e-300))
    rows = np.array([cells[key] for key in zip(y, frame.x, frame["shift"] * shape.offset, strict=True)])
    rows *= frame[["copies"]].to_numpy() if shape.weights else 1
    # The people's axes come first, and any site's last.
    own = len(found["random"][0]["terms"])
    people = pd.DataFrame(rows).groupby([frame.site, frame.id]).sum()
    inner, outer = (-(part**2).sum(axis=0).reshape(len(axes[0]) ** own, -1) / 2 for part in np.split(nodes, [own]))
    given_site = logsumexp(
        people.to_numpy().reshape(len(people), *inner.shape) + inner - logsumexp(inner[:, 0]), axis=1
    )
    sites = pd.DataFrame(given_site, people.index).groupby(level=0).sum().to_numpy()
    return logsumexp(sites + outer[0] - logsumexp(outer[0]), axis=1).sum()
