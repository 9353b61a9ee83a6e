"""Fit many samples of one model, keeping only what a bootstrap or a study needs of each."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from zinflate.data.resampling import resampled_rows
from zinflate.engines.regression import fitter
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.verdict import Verdict, judge


class Refit(NamedTuple):
    sample: Sample
    verdict: Verdict
    loglik: float
    n_params: int


def refit_all(samples: Iterable[Sample], seed: int, width: int | None = None, errors: bool = True) -> Iterator[Refit]:
    """The same fit as `zinflate.fit` makes, a batch at a time. Without `errors` it has only the model's."""
    samples = iter(samples)
    for first in samples:
        members: list[tuple[Sample, Scaling]] = []
        for sample in [first, *itertools.islice(samples, fitter.batch_size(first) - 1)]:
            same = members and sample.covariates is members[-1][0].covariates
            members.append((sample, members[-1][1] if same else Scaling.of(sample)))
        for (sample, scaling), optimum in zip(members, fitter.maximise_all(members, seed, width), strict=True):
            loglik = optimum.loglik + float(sample.constants.sum())
            yield Refit(sample, judge(sample, scaling, optimum, errors), loglik, scaling.size)


def resample(sample: Sample, units: np.ndarray, count: int, rng: np.random.Generator) -> Sample:
    """`count` of the `units` (each row's code) with replacement. Each copy's groups are new groups."""
    rows, copy = resampled_rows(units, count, rng)
    drawn = sample.take(rows)
    groups = tuple(pd.factorize(copy * (codes.max() + 1) + codes)[0] for codes in drawn.groups)
    return dataclasses.replace(drawn, terms=sample.terms.with_groups(groups), groups=groups)


def independent_units(sample: Sample) -> np.ndarray | None:
    """Each row's code in the grouping that holds all others, or the rows; None if the factors are crossed."""
    if not sample.groups:
        return np.arange(len(sample.y))
    top = sample.groups[-1]
    nested = (len(np.unique(codes * (top.max() + 1) + top)) == codes.max() + 1 for codes in sample.groups)
    return top if all(nested) else None
