"""The posterior, by whichever sampler suits the data.

A small study whose subjects' effects are nearly normal samples those effects beside the parameters, which
is the cheapest. Otherwise they are integrated out and the parameters take importance sampling. Where a
sampler fails, the next one starts from what its draws showed of the posterior's shape.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from zinflate.engines.hmm.curvature import Curvature
from zinflate.engines.hmm.design import Layout
from zinflate.engines.hmm.estimate import Estimate, change_probabilities, draw_candidates
from zinflate.engines.hmm.integration import ROUGH, Anchors, Integrator, Placement, anchor_count, spaced
from zinflate.engines.hmm.optimum import Peak, Search, unresolved_reason
from zinflate.engines.hmm.parameters import free_coordinates, names_of, reported
from zinflate.inference.widening import widened
from zinflate.sampling import Posterior, Settings, checked_against, run_chains, sample_hamiltonian, sample_importance
from zinflate.sampling.hamiltonian import shorten_steps
from zinflate_kernels.hmm.autoregression import Autoregression
from zinflate_kernels.hmm.objective import JointDensity, MarginalDensity, Parameters, Problem
lazy from zinflate_kernels.hmm.unpooled import UnpooledStep

# The most subjects, and the roughest posterior of one subject's effects, for sampling the effects first.
_JOINT_SUBJECTS, _JOINT_ROUGHNESS = 200, 6.0
_TRAJECTORY = 5.0
# Without subject effects, a gradient on up to this many cells is so cheap that NUTS is the first choice.
_CHEAP_CELLS = 5_000
# Past this many products in a regression's filter, NUTS would take hours.
_AFFORDABLE_WORK = 3e7
# The standard deviation, over draws, that the log-likelihood's error of integration may have.
_ALLOWED_ERROR = 0.15
_MAX_RULES = 3
# The most iterations of a chain (or proposals for each chain) in a first attempt and in a last one.
_BRIEF, _PATIENT = 2_000, 5_000


@dataclass(eq=False)
class _Sampler:
    """`problem` is kept whitened: by the mode and its curvature at first, then by the latest draws.

    `runs` gives the settings of each run in turn, which differ in their checkpoints.
    """

    search: Search
    problem: Problem
    random: np.random.Generator
    runs: Iterator[Settings]

    @property
    def integrator(self) -> Integrator:
        return self.search.integrator

    def _attempts(self, peak: Peak) -> list[Callable[[], Posterior]]:
        model, cells = self.integrator.model, self.integrator.panel.counts.size * len(self._live)
        if isinstance(model, Autoregression):
            return [self._importance, *[self._nuts] * (cells * model.work < _AFFORDABLE_WORK)]
        if not model.subject_effects:
            return [self._nuts if cells <= _CHEAP_CELLS else self._importance, self._nuts]
        if not self._normal_effects:
            return [self._unpooled]
        first = self.integrator.subjects <= _JOINT_SUBJECTS and self._smooth(peak)
        return [*[self._joint] * first, self._importance, self._patient_joint]

    def run(self, peak: Peak) -> Posterior:
        attempts = self._attempts(peak)
        posterior = attempts[0]()
        # A run of a length that the user chose is reported as it is.
        for attempt in attempts[1:] if not self._fixed_length else ():
            if posterior.converged:
                break
            self._learn_from(posterior, ROUGH)
            posterior = checked_against(attempt(), posterior, "values")
        return posterior

    @property
    def _normal_effects(self) -> bool:
        return self.integrator.model.subject_effects and "spread" in self.integrator.model.groups

    @property
    def _live(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.problem.log_weights))

    @property
    def _fixed_length(self) -> bool:
        return self.search.series.layout.specification.draws is not None

    def _next_run(self, patience: int) -> Settings:
        return dataclasses.replace(next(self.runs), max_draws=patience)

    def _watched(self, draws: dict[str, np.ndarray]) -> tuple[list[str], np.ndarray]:
        layout = self.search.series.layout
        return names_of(layout), reported(layout, draws["values"])

    def _smooth(self, peak: Peak) -> bool:
        """Whether the subjects' effects stay nearly normal when their spreads are as wide as they may be."""
        spreads = self.problem.basis[self.integrator.model.places["spread"]]
        wide = 2 * (spreads / np.linalg.norm(spreads, axis=1, keepdims=True)).sum(0)
        roughness = self.integrator.place(self.search.anchor(self.problem, wide, peak.candidate), ROUGH).roughness
        return max(roughness, peak.placement.roughness) < _JOINT_ROUGHNESS

    def _without_nodes(self) -> Problem:
        """The problem for a sampler of the effects, whose program is then the same for any rule."""
        return self.problem._replace(
            rule=self.problem.rule._replace(subject=None, nodes=None, log_weight=None, rows=None)
        )

    def _unpooled(self) -> Posterior:
        settings = dataclasses.replace(self._next_run(2 * _PATIENT), warmup=500)
        step, subjects = UnpooledStep(self.integrator.model, settings.warmup), self.integrator.panel.subjects
        states = [
            step.start(start, subjects) for start in self.random.standard_normal((settings.chains, step.model.size))
        ]

        def calm(state: Any) -> Any:
            return state._replace(chain=shorten_steps(state.chain))

        sampler = "NUTS on the parameters, with jumps of the subject effects"
        return run_chains(
            step, states, self._without_nodes(), settings, sampler=sampler, watch=self._watched, calm=calm
        )

    def _joint(self, patience: int = _BRIEF) -> Posterior:
        model, problem = self.integrator.model, self._without_nodes()
        posterior = sample_hamiltonian(
            JointDensity(model),
            model.size + 2 * problem.panel.subjects,
            problem,
            self._next_run(patience),
            Parameters(model),
            watch=self._watched,
            trajectory=_TRAJECTORY,
        )
        if len(self._live) > 1:
            # The change point's law is found with the effects integrated out.
            self._place(spaced(posterior.flat("values"), anchor_count(self.integrator.subjects)), ROUGH)
        return dataclasses.replace(posterior, sampler=f"{posterior.sampler} on the parameters and subject effects")

    def _patient_joint(self) -> Posterior:
        return self._joint(_PATIENT)

    def _nuts(self) -> Posterior:
        model, settings = self.integrator.model, self._next_run(_PATIENT)
        return sample_hamiltonian(
            MarginalDensity(model), model.size, self.problem, settings, Parameters(model), watch=self._watched
        )

    def _importance(self) -> Posterior:
        """Sample on a fixed rule, then check that rule against a finer one placed for the draws."""
        integrator, count = self.integrator, anchor_count(self.integrator.subjects)
        guesses = 1.3 * self.random.standard_normal((count, integrator.model.size))
        self._place(self.search.locate(self.problem, guesses)[0], ROUGH)
        for number in range(_MAX_RULES):
            posterior, used = self._propose(_PATIENT if number else _BRIEF), self.problem.rule
            anchors, placement = self._learn_from(posterior, integrator.tolerance if posterior.converged else ROUGH)
            if posterior.converged:
                error = np.subtract(
                    *(integrator.logliks(anchors, rule).sum(1) for rule in (used, self.problem.rule))
                ).std()
                reason = f"The error of integrating out the subject effects varies by {error:.2g} between draws."
                posterior = dataclasses.replace(
                    posterior, reason=unresolved_reason(placement) if error < _ALLOWED_ERROR else reason
                )
            elif number or (self._normal_effects and integrator.subjects <= _JOINT_SUBJECTS):
                break
            if posterior.converged or self._fixed_length:
                break
        # The problem is now whitened by these draws, so their positions say nothing more.
        return dataclasses.replace(posterior, draws={"values": posterior.draws["values"]})

    def _propose(self, patience: int) -> Posterior:
        search, problem, size = self.search, self.problem, self.integrator.model.size

        def log_density(positions: np.ndarray, _: object) -> np.ndarray:
            values, log_prior = search.locate(problem, positions)
            anchors = (Anchors(values, np.full(len(values), candidate)) for candidate in self._live)
            logliks = [search.integrator.logliks(each, problem.rule).sum(1) for each in anchors]
            with np.errstate(invalid="ignore"):
                return log_prior + np.logaddexp.reduce(logliks)

        posterior = sample_importance(log_density, np.zeros(size), np.eye(size), problem, self._next_run(patience))
        return posterior.with_draws(values=search.locate(problem, posterior.flat("position"))[0][None])

    def _learn_from(self, pilot: Posterior, tolerance: float) -> tuple[Anchors, Placement]:
        """Whiten by the moments of a pilot's draws, and place the rule for them."""
        if "position" in pilot.draws:
            positions, problem = pilot.flat("position"), self.problem
            root = np.linalg.cholesky(0.9 * np.cov(positions.T) + 0.1 * np.eye(positions.shape[1]))
            self.problem = problem._replace(
                centre=problem.centre + problem.basis @ positions.mean(0), basis=problem.basis @ root
            )
        return self._place(spaced(pilot.flat("values"), 2 * anchor_count(self.integrator.subjects)), tolerance)

    def _place(self, values: np.ndarray, tolerance: float) -> tuple[Anchors, Placement]:
        anchors = self.anchors(values)[0]
        placement = self.integrator.place(anchors, tolerance)
        self.problem = self.problem._replace(rule=jax.device_put(placement.rule))
        return anchors, placement

    def anchors(self, values: np.ndarray) -> tuple[Anchors, np.ndarray]:
        """`values` with a change point drawn for each, and the mean law of the change point."""
        law = change_probabilities(self.integrator, values, self.problem.rule, self.problem.log_weights)
        return Anchors(values, draw_candidates(law, self.random)), law.mean(0)


def posterior_estimate(search: Search, peak: Peak, runs: Iterator[Settings]) -> Estimate:
    layout = search.series.layout
    curvature = Curvature.at(search, search.with_exact_rule(peak))
    size, axes = np.linalg.eigh(curvature.information)
    centre, root = peak.position, axes / np.sqrt(np.abs(size).clip(0.05))
    covariance = curvature.covariance(layout.specification.errors, root)
    if peak.rivals is not None and np.linalg.norm(np.linalg.solve(root, (peak.rivals - centre).T), axis=0).max() > 3:
        # Chains and proposals start around every mode, so that the diagnostics see them all.
        centre = peak.rivals.mean(0)
        root = np.linalg.cholesky(root @ root.T + np.cov(peak.rivals.T, bias=True))
    problem = peak.problem._replace(
        centre=peak.problem.basis @ centre,
        basis=peak.problem.basis @ root,
        prior=peak.problem.prior._replace(rounding=np.array(1e-12)),
    )
    sampler = _Sampler(search, problem, np.random.default_rng(layout.specification.seed), runs)
    posterior = sampler.run(peak)
    posterior = dataclasses.replace(posterior, draws={"values": posterior.draws["values"]})
    values = posterior.flat("values")
    anchors, change = sampler.anchors(spaced(values, 1000 if search.series.subjects <= 200 else 400))
    table = _table(layout, posterior)
    pure = Estimate(
        np.median(values, 0), *anchors, change, table, posterior.reason, None, posterior, covariance=covariance
    )
    if not covariance.extra_dependence:
        return pure
    positions = np.linalg.solve(peak.problem.basis, free_coordinates(layout.model, values).T).T
    wider = search.locate(peak.problem, widened(positions, covariance))[0]
    posterior = posterior.with_draws(values=wider.reshape(posterior.draws["values"].shape))
    spreads = _table(layout, posterior)[["se", "lower", "upper"]]
    pure = dataclasses.replace(pure, ratios=(spreads.se / table.se).to_numpy())
    if layout.specification.errors == "model":
        return pure
    # The estimates and the diagnostics stay those of the draws as they were sampled.
    return dataclasses.replace(
        pure, table=table.assign(**spreads), posterior=posterior, wider=spaced(wider, len(anchors.values))
    )


def _table(layout: Layout, posterior: Posterior) -> pd.DataFrame:
    shown = dataclasses.replace(posterior, draws={"shown": reported(layout, posterior.draws["values"])})
    return shown.estimates({"shown": names_of(layout)})
