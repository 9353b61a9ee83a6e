"""The posterior, by whichever sampler suits the data.

A small study whose subjects' effects are nearly normal samples those effects beside the parameters, which
is the cheapest. Otherwise they are integrated out: a large study is nearly normal in what remains, and takes
importance sampling; NUTS takes the rest, and whatever another sampler fails on.
"""

import dataclasses
from dataclasses import dataclass

import jax
import numpy as np

from zinflate.engines.hmm.design import Layout
from zinflate.engines.hmm.estimate import Estimate, change_probabilities, draw_candidates
from zinflate.engines.hmm.integration import Anchors, Placement
from zinflate.engines.hmm.optimum import Peak, Search, unresolved_reason
from zinflate.engines.hmm.parameters import names_of, reported
from zinflate.sampling import Posterior, Settings, sample_hamiltonian, sample_importance
from zinflate_kernels.hmm.objective import JointDensity, MarginalDensity, Parameters, Problem

# The most subjects, and the roughest posterior of one subject's effects, for sampling the effects.
_JOINT_SUBJECTS, _JOINT_ROUGHNESS = 400, 6.0
# Below this many cells and nodes, a gradient is so cheap that NUTS is the first choice.
_CHEAP_WORK = 5_000
# The standard deviation, over draws, that the log-likelihood's error of integration may have.
_ALLOWED_ERROR = 0.15
_MAX_RULES = 3
# The longest run, in iterations of a chain, before the next sampler is tried.
_PATIENCE = 3_000


def settings_of(layout: Layout) -> Settings:
    given = layout.specification
    return Settings(seed=given.seed, chains=given.chains, draws=given.draws)


def anchor_count(subjects: int) -> int:
    """The fewer the subjects, the further the parameters move, and the more anchors a rule needs."""
    return 32 if subjects < 100 else 12 if subjects < 1000 else 6


@dataclass(frozen=True, eq=False)
class _Sampler:
    """`problem` is whitened: its position 0 is the mode, where the curvature is the identity."""

    search: Search
    problem: Problem
    settings: Settings

    def _watched(self, draws: dict[str, np.ndarray]) -> tuple[list[str], np.ndarray]:
        layout = self.search.series.layout
        return names_of(layout), reported(layout, draws["values"])

    def joint(self) -> Posterior:
        model, rule = self.search.integrator.model, self.problem.rule
        # Only the sites are used, and without the nodes the program is the same for any rule.
        problem = self.problem._replace(
            rule=rule._replace(subject=None, nodes=None, log_weight=None, rows=None)
        )
        posterior = sample_hamiltonian(
            JointDensity(model),
            model.size + 2 * problem.panel.subjects,
            problem,
            dataclasses.replace(self.settings, max_draws=_PATIENCE),
            Parameters(model),
            watch=self._watched,
            trajectory=TRAJ,
            target_acceptance=ACC,
        )
        return dataclasses.replace(
            posterior, sampler=f"{posterior.sampler} on the parameters and subject effects"
        )

    def nuts(self) -> Posterior:
        model = self.search.integrator.model
        settings = dataclasses.replace(self.settings, max_draws=_PATIENCE)
        return sample_hamiltonian(
            MarginalDensity(model), model.size, self.problem, settings, Parameters(model), watch=self._watched
        )

    def importance(self) -> Posterior:
        search, problem, size = self.search, self.problem, self.search.integrator.model.size
        live = np.flatnonzero(np.isfinite(problem.log_weights))

        def log_density(positions: np.ndarray, _: object) -> np.ndarray:
            values, log_prior = search.locate(problem, positions)
            anchors = (Anchors(values, np.full(len(values), candidate)) for candidate in live)
            logliks = [search.integrator.logliks(each, problem.rule).sum(1) for each in anchors]
            with np.errstate(invalid="ignore"):
                return log_prior + np.logaddexp.reduce(logliks)

        settings = dataclasses.replace(self.settings, max_draws=_PATIENCE)
        posterior = sample_importance(log_density, np.zeros(size), np.eye(size), None, settings)
        return dataclasses.replace(
            posterior, draws={"values": search.locate(problem, posterior.flat("position"))[0][None]}
        )

    def anchors(self, values: np.ndarray, random: np.random.Generator) -> tuple[Anchors, np.ndarray]:
        """`values` with a change point drawn for each, and the mean law of the change point."""
        law = change_probabilities(
            self.search.integrator, values, self.problem.rule, self.problem.log_weights
        )
        return Anchors(values, draw_candidates(law, random)), law.mean(0)

    def placed(self, anchors: Anchors) -> tuple["_Sampler", Placement]:
        placement = self.search.integrator.place(anchors, self.search.integrator.tolerance)
        return dataclasses.replace(
            self, problem=self.problem._replace(rule=jax.device_put(placement.rule))
        ), placement


def _spaced(posterior: Posterior, count: int) -> np.ndarray:
    values = posterior.flat("values")
    return values[np.unique(np.linspace(0, len(values) - 1, count).astype(int))]


def _sample_marginal(sampler: _Sampler, random: np.random.Generator) -> tuple[_Sampler, Posterior]:
    """Sample on a fixed rule, then check that rule against one placed for the draws."""
    search, integrator = sampler.search, sampler.search.integrator
    count = anchor_count(integrator.subjects)
    guesses = search.locate(sampler.problem, 1.3 * random.standard_normal((count, integrator.model.size)))[0]
    sampler, placement = sampler.placed(sampler.anchors(guesses, random)[0])
    work = sampler.problem.rule.rows * len(sampler.problem.rule.log_weight) * len(integrator.panel.count)
    try_importance = work * getattr(integrator.model, "points", 1) > _CHEAP_WORK
    for _ in range(_MAX_RULES):
        posterior = sampler.importance() if try_importance else None
        if posterior is None or not posterior.converged:
            posterior, try_importance = sampler.nuts(), False
        if not integrator.model.subject_effects or not posterior.converged:
            return sampler, posterior
        old, anchors = sampler.problem.rule, sampler.anchors(_spaced(posterior, 2 * count), random)[0]
        sampler, placement = sampler.placed(anchors)
        error = np.subtract(
            *(integrator.logliks(anchors, rule).sum(1) for rule in (old, sampler.problem.rule))
        )
        if VERB:
            print("rule error", error.std(), error.mean())
        if error.std() < _ALLOWED_ERROR:
            return sampler, dataclasses.replace(posterior, reason=unresolved_reason(placement))
        count *= 2
    reason = f"The error of integrating out the subject effects varies by {error.std():.2g} between draws."
    return sampler, dataclasses.replace(posterior, reason=reason)


def posterior_estimate(search: Search, peak: Peak) -> Estimate:
    layout, integrator = search.series.layout, search.integrator
    size, axes = np.linalg.eigh(search.curvature(peak)[1])
    problem = peak.problem._replace(
        centre=peak.problem.basis @ peak.position,
        basis=peak.problem.basis @ axes / np.sqrt(np.abs(size).clip(0.05)),
        prior=peak.problem.prior._replace(rounding=np.array(1e-12)),
    )
    sampler, random = (
        _Sampler(search, problem, settings_of(layout)),
        np.random.default_rng(layout.specification.seed),
    )
    posterior = None
    smooth = peak.placement.roughness < _JOINT_ROUGHNESS and "spread" in integrator.model.groups
    if integrator.model.subject_effects and smooth and integrator.subjects <= _JOINT_SUBJECTS:
        posterior = sampler.joint()
        if VERB:
            print(posterior.describe(), posterior.reason)
        if len(layout.candidates) > 1:
            sampler = sampler.placed(
                sampler.anchors(_spaced(posterior, anchor_count(integrator.subjects)), random)[0]
            )[0]
    # A run of a length that the user chose is reported as it is.
    if posterior is None or not (posterior.converged or layout.specification.draws):
        sampler, posterior = _sample_marginal(sampler, random)
    anchors, change = sampler.anchors(_spaced(posterior, 1000 if integrator.subjects <= 200 else 400), random)
    names, shown = names_of(layout), reported(layout, posterior.draws["values"])
    table = dataclasses.replace(posterior, draws={"shown": shown}).table({"shown": names})
    table = table.rename(columns={"mean": "estimate", "sd": "se"})
    point = np.median(posterior.flat("values"), 0)
    return Estimate(point, *anchors, change, table, posterior.reason, None, posterior)


TRAJ = 4.0
ACC = 0.8
VERB = False
