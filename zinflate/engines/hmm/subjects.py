"""What a fit says about each subject: its states, its effects, its transitions and its future."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

from zinflate.device import side_by_side, spare_cores
from zinflate.engines.hmm.design import Series
from zinflate.engines.hmm.estimate import Estimate
from zinflate.engines.hmm.integration import Anchors, Integrator, anchor_count
from zinflate.engines.hmm.intervals import blank_where_undetermined, described
from zinflate.errors import InputError
from zinflate.sampling.posterior import summarised
from zinflate_kernels.hmm import paths
from zinflate_kernels.hmm.marginal import Rule

SCENARIOS = 400


def draw_scenarios(integrator: Integrator, anchors: Anchors, rule: Rule, count: int, seed: int) -> list[paths.Scenario]:
    """About `count` draws of the subject effects given the data, shared out among the anchors."""
    each = max(count // len(anchors.values), 1) if integrator.model.subject_effects else 1
    random, count = np.random.default_rng(seed), each * len(anchors.values)
    # A subject's draws come one from each stratum of its posterior, which steadies their averages.
    strata = random.permuted(np.repeat(np.arange(count)[:, None], integrator.subjects, 1), axis=0)
    marks = ((strata + random.uniform(size=strata.shape)) / count).reshape(-1, each, integrator.subjects)
    rule = jax.device_put(rule)
    calls = list(zip(*anchors, marks, strict=True))
    drawn = side_by_side(lambda call: integrator.draw_scores(call[0], call[1], rule, call[2]), calls)
    return [paths.Scenario(*call[:2], scores) for call, own in zip(calls, drawn, strict=True) for scores in own]


@dataclass(frozen=True, eq=False)
class Subjects:
    """The subjects of `series` under `estimate`, which may come from other data.

    A maximum is taken as known and a posterior as it was sampled, but for the intervals of functions of parameters.
    """

    series: Series
    estimate: Estimate

    @cached_property
    def integrator(self) -> Integrator:
        return Integrator.of(self.series)

    @cached_property
    def rule(self) -> Rule:
        anchors = self.estimate.anchors.covering(anchor_count(self.series.subjects))
        return jax.device_put(self.integrator.place(anchors, self.integrator.close_tolerance).rule)

    @cached_property
    def scenarios(self) -> list[paths.Scenario]:
        subjects, seed = self.series.subjects, self.series.layout.specification.seed
        count = SCENARIOS if subjects <= 10_000 else SCENARIOS // 8
        anchors = self.estimate.anchors.spaced(count if subjects <= 200 else count // 8)
        return draw_scenarios(self.integrator, anchors, self.rule, count, seed)

    def each(self, kernel: Callable[..., Any]) -> Iterator[Any]:
        return self._in_turn(kernel, [(scenario,) for scenario in self.scenarios])

    def replicates(self, seed: int) -> Iterator[tuple[paths.Scenario, paths.Replicate]]:
        seeds = np.random.default_rng(seed).integers(2**62, size=SCENARIOS)
        calls = list(zip(itertools.cycle(self.scenarios), seeds))
        return zip((scenario for scenario, _ in calls), self._in_turn(paths.replicate, calls), strict=True)

    def _in_turn(self, kernel: Callable[..., Any], calls: list[tuple[Any, ...]]) -> Iterator[Any]:
        """Each call is a scenario and any further arguments. Only a few results are held at once."""
        model, panel, size = self.integrator.model, self.integrator.panel, 4 * spare_cores()
        for start in range(0, len(calls), size):
            some = calls[start : start + size]
            yield from side_by_side(lambda call: jax.device_get(kernel(model, call[0], panel, *call[1:])), some)

    @cached_property
    def smoothed(self) -> np.ndarray:
        """(T, K, N)."""
        return self._average(found.smoothed for found in self.each(paths.smooth))

    @cached_property
    def levels(self) -> np.ndarray:
        """(draws, K, subjects)."""
        return np.stack([found.levels[:, : self.series.subjects] for found in self.each(paths.smooth)])

    @cached_property
    def expected(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, variance and probability of zero of each cell's count, given the counts before it."""
        moments = (np.stack([at.mean, at.variance + at.mean**2, at.p_zero]) for at in self.each(paths.expect))
        mean, square, p_zero = map(self.series.timeline.cells, self._average(moments))
        return mean, square - mean**2, p_zero

    def _average(self, by_scenario: Iterator[np.ndarray]) -> np.ndarray:
        return functools.reduce(np.add, by_scenario) / len(self.scenarios)

    def _keys(self) -> pd.DataFrame:
        return self.series.timeline.keys(self.series.layout.specification)

    def state_table(self) -> pd.DataFrame:
        shares = self.series.timeline.cells(self.smoothed)
        return self._keys().assign(state=shares.argmax(1), **{f"p_state_{k}": p for k, p in enumerate(shares.T)})

    def best_path(self) -> pd.DataFrame:
        scores = np.median([scenario.scores for scenario in self.scenarios], 0)
        scenario = paths.Scenario(self.estimate.point, self.estimate.change.argmax(), scores)
        length = np.pad(self.series.timeline.length, (0, scores.shape[1] - self.series.subjects))
        path = paths.best_path(self.integrator.model, scenario, self.integrator.panel, length)[0]
        return self._keys().assign(state=self.series.timeline.cells(np.asarray(path)))

    def effect_table(self) -> pd.DataFrame:
        model, estimate = self.integrator.model, self.estimate
        states, labels = self.series.layout.specification.states, self.series.timeline.labels

        def typical(anchors: Anchors) -> np.ndarray:
            parts = model.split(anchors.values.T)
            return np.vstack([parts["low"], parts["log_gap"]]).T

        if not model.subject_effects:
            # Everyone has the population's levels, which are only as certain as the parameters.
            shared = described(estimate, typical, lambda x: np.hstack([x[:, :1], np.exp(x[:, 1:])]), SCENARIOS)
            found = {name: values.repeat(len(labels)) for name, values in shared.items()}
        else:
            found = summarised(np.diff(self.levels, axis=1, prepend=0))
            if estimate.boundaries:
                linked = typical(estimate.along_flat)
                # Held at 0, a spread would leave no width at all.
                for name in estimate.boundaries.get("boundary_variance", ()):
                    linked[:, slice(1) if name == "sd_low" else slice(1, None)] = np.nan
                found = blank_where_undetermined(found, linked.repeat(len(labels), 1))
        names = ["low", *(["gap"] if states == 2 else [f"gap[{state}]" for state in range(1, states)])]
        subject = {self.series.layout.specification.subject: labels[np.tile(np.arange(len(labels)), states)]}
        return pd.DataFrame({**subject, "effect": np.repeat(names, len(labels)), **found})

    def transition_table(self, times: list[float] | None) -> pd.DataFrame:
        timeline, layout = self.series.timeline, self.series.layout
        if times is None:
            arrivals = np.unique(timeline.time[timeline.position > 0])
            change = layout.candidates[self.estimate.change.argmax()] if layout.candidates else np.inf
            around = np.isin(np.round((change - arrivals) / layout.step, 2), (0, 1))
            times = (arrivals[around] if around.any() else arrivals[-1:]).tolist()
        chosen = np.zeros(len(timeline.time), bool)
        for time in times:
            if not (found := (timeline.since(time) == 0) & (timeline.position > 0)).any():
                raise InputError(f"No subject has a transition into time {time:g}.")
            chosen |= found
        place, states = (timeline.position[chosen], ..., timeline.subject[chosen]), layout.specification.states

        def at(values: np.ndarray, candidate: np.integer) -> np.ndarray:
            return np.asarray(paths.transitions(self.integrator.model, values, candidate, self.integrator.panel))[place]

        def logits(anchors: Anchors) -> np.ndarray:
            shares = np.stack(list(map(at, *anchors, strict=True))).clip(1e-300)
            # The other moves are summed, because 1 - p is lost to rounding at a boundary.
            return np.log(shares / (shares @ (1 - np.eye(states)))).reshape(len(shares), -1)

        found = described(self.estimate, logits, expit, SCENARIOS)
        cell, origin, destination = np.indices((chosen.sum(), states, states)).reshape(3, -1)
        table = self._keys()[chosen].iloc[cell].reset_index(drop=True)
        return table.assign(origin=origin, destination=destination, **found)

    def forecast_table(self, ahead: np.ndarray, seed: int) -> pd.DataFrame:
        """For the cells marked `ahead`, which follow their subject's last count."""
        timeline, (mean, _, p_zero) = self.series.timeline, self.expected
        counts = np.stack([timeline.cells(new.counts)[ahead] for _, new in self.replicates(seed)])
        lower, upper = np.quantile(counts, [0.025, 0.975], axis=0, method="inverted_cdf")
        table = self.state_table()[ahead].reset_index(drop=True)
        return table.assign(estimate=mean[ahead], lower=lower, upper=upper, p_zero=p_zero[ahead])
