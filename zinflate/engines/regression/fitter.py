"""Fit any number of samples of one model. Between stages the host only regroups the unfinished fits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from zinflate import device
from zinflate.engines.regression.climbs import Optimum, Pull, Stages, pulled
from zinflate.engines.regression.finite import highest_finite, penalised
from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.likelihoods.blocks import MOST_EFFECTS, Blocks, ShardedBlocks
from zinflate.engines.regression.likelihoods.laplace import Laplace
from zinflate.engines.regression.likelihoods.nested import Nested, Seating
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.search import Search
from zinflate.engines.regression.starts import Starts
from zinflate.errors import InputError

_CPU_BATCH_CELLS = 10_000_000


def batches(sample: Sample) -> bool:
    """Whether samples of this model can share their stages."""
    groupings = sample.terms.groupings
    exact = len(groupings) == 1 and len(groupings[0].effects) <= MOST_EFFECTS
    return not groupings or (exact and sample.terms.model.integration != "laplace")


def likelihood_of(sample: Sample, scaling: Scaling) -> Likelihood:
    """As exact as the structure allows, unless the model asks for Laplace's approximation."""
    mesh = device.mesh()
    if batches(sample):
        return ShardedBlocks((sample, scaling), mesh) if mesh else Blocks([(sample, scaling)])
    if mesh:
        raise InputError("device all takes models with one grouping factor at most, integrated by quadrature.")
    integration, finest = sample.terms.model.integration, sample.terms.groupings[0]
    few_effects = len(finest.effects) <= MOST_EFFECTS
    if integration != "laplace" and few_effects and (seating := Seating(sample, scaling)).feasible:
        return Nested(sample, scaling, seating)
    if integration == "quadrature":
        reason = "is crossed with too many other groups" if few_effects else f"has over {MOST_EFFECTS} effects"
        raise InputError(f"Quadrature is out of reach, because '{finest.name}' {reason}. Use integration auto.")
    return Laplace(sample, scaling)


def run_stages[T](likelihood: Likelihood, jobs: Sequence[tuple[int, Stages[T]]]) -> list[T]:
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
    likelihood: Likelihood, members: Sequence[tuple[Sample, Scaling]], seed: int, pull: Pull | None = None
) -> list[Optimum]:
    """Each member's maximum by its model's `penalty`, or the highest under a prior's `pull`."""
    jobs = []
    for member, (sample, scaling) in enumerate(members):
        rules = likelihood.level_count(member), likelihood.least_rungs, likelihood.allows
        # A default fit is one answer to its data, whatever the seed.
        stream = seed if pull or sample.terms.model.penalty == "none" else 0
        own = Search(scaling, Starts(sample, scaling, stream), *rules)
        jobs.append((member, pulled(own.run(), pull) if pull else _by_penalty(own, sample)))
    optima = run_stages(likelihood, jobs)
    if pull:
        return optima
    for member, found in enumerate(optima):
        peak = likelihood.with_gradients(member, likelihood.with_exact_hessian(found.peak, found.pull), found.pull)
        optima[member] = dataclasses.replace(found, peak=peak)
    return optima


def _by_penalty(search: Search, sample: Sample) -> Stages[Optimum]:
    penalty = sample.terms.model.penalty
    if penalty == "weak":
        return penalised(search, sample)
    can_separate = search.starts.mixture and search.starts.has_class_terms
    return highest_finite(search, sample) if penalty == "auto" and can_separate else search.run()


def maximise_all(members: Sequence[tuple[Sample, Scaling]], seed: int, width: int | None = None) -> list[Optimum]:
    """On a GPU, or given a `width`, the members share each stage. A CPU's cores take one member each."""
    if batches(members[0][0]) and (width or not (device.on_cpu() or device.mesh())):
        return search(Blocks(members, width), members, seed)
    return device.side_by_side(lambda member: search(likelihood_of(*member), [member], seed)[0], members)


def batch_size(sample: Sample) -> int:
    """How many samples like this to hold at once."""
    if device.on_cpu():
        return max(device.core_count(), min(64, _CPU_BATCH_CELLS // (len(sample.y) * sample.terms.size)))
    # Quadrature's working arrays are far larger than the tables.
    row_bytes = 8 * sample.terms.size * (200 if sample.groups else 10)
    return max(1, min(device.GPU_WIDTH, device.memory_limit() // (4 * row_bytes * len(sample.y))))
