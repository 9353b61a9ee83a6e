"""Fit any number of samples of one model. Between stages the host only regroups the unfinished fits."""

from collections.abc import Sequence
from typing import Any, TypeVar

from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.likelihoods.blocks import MOST_EFFECTS, Blocks
from zinflate.engines.regression.likelihoods.laplace import Laplace
from zinflate.engines.regression.likelihoods.nested import Nested, Seating
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.search import Optimum, Search, Stages
from zinflate.engines.regression.starts import Starts
from zinflate.errors import InputError

T = TypeVar("T")


def batches(sample: Sample) -> bool:
    """Whether samples of this model can share their stages."""
    groupings = sample.terms.groupings
    exact = len(groupings) == 1 and len(groupings[0].effects) <= MOST_EFFECTS
    return not groupings or (exact and sample.terms.model.integration != "laplace")


def likelihood_of(sample: Sample, scaling: Scaling) -> Likelihood:
    """As exact as the structure allows, unless the model asks for Laplace's approximation."""
    if batches(sample):
        return Blocks([sample], [scaling])
    integration, finest = sample.terms.model.integration, sample.terms.groupings[0]
    few_effects = len(finest.effects) <= MOST_EFFECTS
    if integration != "laplace" and few_effects and (seating := Seating(sample, scaling)).feasible:
        return Nested(sample, scaling, seating)
    if integration == "quadrature":
        reason = (
            "is crossed with too many other groups" if few_effects else f"has over {MOST_EFFECTS} effects"
        )
        raise InputError(
            f"Quadrature is out of reach, because '{finest.name}' {reason}. Use integration auto."
        )
    return Laplace(sample, scaling)


def run_stages(likelihood: Likelihood, jobs: Sequence[tuple[int, Stages[T]]]) -> list[T]:
    """Drive each job, a member's number and its stages, to its end."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(jobs)))
    while answers:
        wanted = {}
        for index, answer in answers.items():
            try:
                wanted[index] = jobs[index][1].send(answer)
            except StopIteration as finished:
                results[index] = finished.value
        climbs = [(jobs[index][0], climb) for index, some in wanted.items() for climb in some]
        peaks = iter(likelihood.climb(climbs) if climbs else ())
        answers = {index: [next(peaks) for _ in some] for index, some in wanted.items()}
    return [results[index] for index in range(len(jobs))]


def search(
    likelihood: Likelihood, samples: Sequence[Sample], scalings: Sequence[Scaling], seed: int
) -> list[Optimum]:
    """The highest maximum of each member."""
    jobs = []
    for member, (sample, scaling) in enumerate(zip(samples, scalings, strict=True)):
        rules = likelihood.level_count(member), likelihood.axes, likelihood.allows
        jobs.append((member, Search(scaling, Starts(sample, scaling, seed), *rules).run()))
    return run_stages(likelihood, jobs)


def maximise_all(
    samples: Sequence[Sample], scalings: Sequence[Scaling], seed: int, width: int | None = None
) -> list[Optimum]:
    if batches(samples[0]):
        return search(Blocks(samples, scalings, width), samples, scalings, seed)
    pairs = zip(samples, scalings, strict=True)
    return [search(likelihood_of(sample, scaling), [sample], [scaling], seed)[0] for sample, scaling in pairs]
