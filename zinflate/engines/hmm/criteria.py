"""Log-likelihoods of the units that a criterion leaves out."""

from dataclasses import dataclass

import numpy as np

from zinflate.engines.hmm.integration import Anchors, Integrator, anchor_count
from zinflate.engines.hmm.subjects import Subjects
from zinflate.sampling import Criterion, dic, loo, waic
from zinflate_kernels.hmm import paths


@dataclass(frozen=True)
class Criteria:
    """`lpml.pointwise` is each unit's log CPO, and `lpml.pareto_k` says how far to trust it."""

    lpml: Criterion
    waic: Criterion
    dic: Criterion


def subject_logliks(subjects: Subjects, scored: np.ndarray | None = None) -> np.ndarray:
    """Each subject's marginal log-likelihood: a row for each draw, then one for the point estimate.

    With `scored`, it is that of those cells given the subject's others.
    """
    series, estimate = subjects.series, subjects.estimate
    anchors = estimate.anchors
    if estimate.posterior is not None:
        anchors = Anchors(*(np.concatenate(pair) for pair in zip(anchors, estimate.centre, strict=True)))

    def of(observed: np.ndarray) -> np.ndarray:
        integrator = Integrator.of(series, observed)
        tolerance = integrator.close_tolerance / (1 if estimate.posterior else 10)
        return integrator.logliks(
            anchors, integrator.place(anchors.spaced(anchor_count(series.subjects)), tolerance).rule
        )

    given = series.observed & ~(series.observed if scored is None else scored)
    whole = subjects.integrator.logliks(anchors, subjects.rule) if estimate.posterior else of(series.observed)
    return whole - (of(given) if given.any() else 0)


def by_subject(logliks: np.ndarray) -> Criteria:
    return Criteria(loo(logliks[:-1]), waic(logliks[:-1]), dic(logliks[:-1], logliks[-1]))


def by_time(subjects: Subjects) -> Criteria:
    """Each count given all others, in the order of the table of states."""
    timeline, observed = subjects.series.timeline, subjects.series.observed
    logliks = np.stack([timeline.cells(found.left_out)[observed] for found in subjects.each(paths.smooth)])
    return Criteria(loo(logliks), waic(logliks), dic(logliks))
