"""What is reported of the parameters: the coefficients, then each block's SDs and correlations."""

import itertools
from typing import NamedTuple

import numpy as np

from zinflate.engines.regression.estimates import ATANH, IDENTITY, LOG, Estimates, Inference, wald_interval
from zinflate.engines.regression.terms import Terms

LINKS = {"coef": IDENTITY, "sd": LOG, "corr": ATANH}


class Quantity(NamedTuple):
    """An SD or a correlation has the `part` "sd by id" or "corr by id", and the `block` of its effects."""

    kind: str
    part: str
    term: str
    block: tuple[str, str] | None = None


def quantities(terms: Terms) -> list[Quantity]:
    found = [Quantity("coef", part, term) for part, term in terms.labels]
    for grouping in terms.groupings:
        for members in grouping.blocks:
            labels = [grouping.effects[j].label for j in members]
            block = grouping.name, grouping.effects[members[0]].block
            found += [Quantity("sd", f"sd by {grouping.name}", label, block) for label in labels]
            pairs = map(", ".join, itertools.combinations(labels, 2))
            found += [Quantity("corr", f"corr by {grouping.name}", pair, block) for pair in pairs]
    return found


def values_of(terms: Terms, parameters: np.ndarray) -> np.ndarray:
    """The quantities, for parameters along the first axis. They may be complex."""
    found = [parameters[: len(terms.labels)]]
    for grouping, where in zip(terms.groupings, terms.roots, strict=True):
        for members in grouping.blocks:
            root, (first, second) = parameters[where[members]], np.triu_indices(len(members), 1)
            sds = np.sqrt((root * root).sum(axis=1))
            with np.errstate(all="ignore"):
                found += [sds, (root[first] * root[second]).sum(axis=1) / (sds[first] * sds[second])]
    return np.concatenate(found)


def infer_all(terms: Terms, estimates: Estimates) -> Inference:
    """Every quantity. An aliased one is all NaN, and one on a boundary has no interval."""
    found = estimates.infer_from_parameters(lambda parameters: values_of(terms, parameters))
    table = np.array(found)
    if estimates.draws is None and terms.groupings:
        listed = quantities(terms)
        for kind in ("sd", "corr"):
            own = np.array([quantity.kind == kind for quantity in listed])
            singular = np.array([quantity.block in estimates.singular for quantity in listed])[own]
            estimate = found.estimate[own].clip(-1, 1 if kind == "corr" else np.inf)
            se = np.where(singular & ((estimate == 0) | (kind == "corr")), np.nan, found.se[own])
            table[:, own] = wald_interval(estimate, se, found.df[own], LINKS[kind])
    table[:, np.flatnonzero(estimates.aliased)] = np.nan
    return Inference(*table)
