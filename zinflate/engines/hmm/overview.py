"""What a summary says of the data and the states, kept so that a saved fit needs no rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from zinflate import device
from zinflate.engines.hmm.integration import Anchors
from zinflate.engines.hmm.intervals import described
from zinflate.engines.hmm.subjects import Subjects, draw_scenarios
from zinflate.sampling.posterior import summarised
from zinflate.storage import stored
from zinflate_kernels.hmm import paths
from zinflate_kernels.hmm.marginal import Rule

# A state that holds less than this share of the counts, or fewer than this many, is nearly empty.
_LEAST_SHARE, _LEAST_COUNTS = 0.01, 3


@stored("hmm.overview")
@dataclass(frozen=True, eq=False)
class Overview:
    """`state_means` has each state's `share` of the counts and a typical subject's mean count in it."""

    n_subjects: int
    n_obs: int
    n_missing: int
    n_dropped: int
    state_means: pd.DataFrame | None
    device: str

    @property
    def empty_states(self) -> list[int]:
        if self.state_means is None:
            return []
        return np.flatnonzero(self.state_means.share < max(_LEAST_SHARE, _LEAST_COUNTS / max(self.n_obs, 1))).tolist()


def overview_of(subjects: Subjects, rule: Rule | None) -> Overview:
    """`rule` integrates near the estimate; without one the states are not described."""
    series = subjects.series
    means = _state_means(subjects, rule) if rule and series.layout.specification.model == "hmm" else None
    missing = int(np.isnan(series.cells.count).sum())
    return Overview(
        series.subjects, int(series.observed.sum()), missing, int(series.dropped.sum()), means, device.name()
    )


def _state_means(subjects: Subjects, rule: Rule) -> pd.DataFrame:
    """The family's mean, before any zeros are added or removed, at average covariates and effects."""
    integrator, estimate, panel = subjects.integrator, subjects.estimate, subjects.series.panel
    model, observed = integrator.model, panel.observed
    scenarios = draw_scenarios(integrator, estimate.centre, rule, 16, 0)
    smoothed = np.mean(
        [np.asarray(paths.smooth(model, scenario, integrator.panel).smoothed) for scenario in scenarios], 0
    )

    def average(array: np.ndarray) -> np.ndarray:
        return (array * observed).sum((-2, -1)) / observed.sum()

    covariates = np.append(average(panel.mean.fixed[:, None]), average(panel.mean.varying[0]))

    def mean_count(levels: np.ndarray) -> np.ndarray:
        location = levels + average(panel.offset)
        return average(panel.trials) * expit(location) if model.distribution.bounded else np.exp(location)

    def levels(anchors: Anchors) -> np.ndarray:
        parts = model.split(anchors.values.T)
        return np.cumsum(np.vstack([parts["low"] + covariates @ parts["mean"], np.exp(parts["log_gap"])]), 0).T

    if "low" in model.groups:
        found = described(estimate, levels, mean_count, len(estimate.values))
    else:
        found = summarised(mean_count(np.median(subjects.levels, 2) + covariates @ model.split(estimate.point)["mean"]))
    share = average(smoothed.swapaxes(0, 1))
    return pd.DataFrame({"state": np.arange(len(share)), "share": share, **found})
