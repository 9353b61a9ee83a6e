"""Run BAGEL's chains on a table's visits."""

import math
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from zinflate import device
from zinflate.engines.bagel.agreement import disagreement
from zinflate.engines.bagel.design import Layout, Visits
from zinflate.engines.bagel.outcomes import thresholds
from zinflate.engines.bagel.priors import Priors
from zinflate.runtime import release_freed_memory
from zinflate.sampling import Posterior, Settings, run_chains
from zinflate.sampling.diagnostics import Draws, Labels, columns
from zinflate_kernels.bagel import step
from zinflate_kernels.bagel.model import Data, State
from zinflate_kernels.padding import padded_size
from zinflate_kernels.sampling.blocks import run_block

SAMPLER = "Gibbs sampling with split-merge, edge and Hamiltonian moves"
FIRST_SLOTS, MORE_SLOTS, MAX_SLOTS = 8, 8, 64
WARMUP = 100
MIN_DRAWS, MAX_DRAWS, PATIENCE = 250, 4_000, 500
# Iterations between split-merge moves. With more than `WIDE` columns one move costs several iterations.
WIDE, PERIODS, WIDE_PERIODS = 200, (1, 4, 25), (2, 10, 100)
# Past this many scores an iteration takes long enough for short blocks.
MANY_SCORES = 200_000


def _rounded_up(size: int) -> int:
    """To one of four sizes in each doubling, so that similar data share a compiled program."""
    grain = padded_size(size, 64) // 8
    return math.ceil(size / grain) * grain


def arrays(layout: Layout, visits: Visits, priors: Priors, sparse: bool) -> Data:
    devices, people = device.mesh_size(), len(visits.subjects)
    size = math.ceil(_rounded_up(len(visits)) / devices) * devices
    padding = size - len(visits)
    padded: dict[str, Any] = {
        "design": device.spread(layout.design(visits, size)),
        "scores": np.pad(visits.scores.T, [(0, 0), (0, padding)], constant_values=np.nan),
        "person": device.spread(np.pad(visits.person, (0, padding), mode="edge")),
        "present": np.arange(_rounded_up(people)) < people,
        "group": layout.group,
    }
    return Data(
        **padded,
        prior=priors.arrays(sparse),
        covariates=len(layout.covariates.names),
        drugs=len(layout.drugs),
        continuous=layout.outcomes.continuous,
    )


def shared_draws(layout: Layout, draws: Draws) -> tuple[Draws, Labels]:
    """The parameters that all clusters share, and their elements' names."""
    if layout.outcomes.categories is None:
        scale = {"sigma": layout.outcomes.units(draws["log_gaps"])}
        names = {"sigma": [f"sigma[{item}]" for item in layout.items]}
    else:
        cuts = zip(layout.outcomes.categories[1:], layout.outcomes.categories[2:], strict=False)
        scale = {"thresholds": thresholds(draws["log_gaps"])[..., 1:]}
        names = {"thresholds": [f"threshold[{low}|{high}]" for low, high in cuts]}
    names["correlation"] = [f"correlation[{one}, {other}]" for one, other in combinations(layout.items, 2)]
    groups = ["covariates", "modifiers", "spline"][: layout.group.max() + 1]
    names["prior_variances"], names["edge_rate"] = [f"variance[{group}]" for group in groups], ["edge_rate"]
    found = {name: draws[name] for name in names if name in draws}
    return scale | found | {"prior_variances": draws["prior_variances"][..., : len(groups)]}, names


def _enlarged(limit: int, states: list[State], _: int) -> list[State]:
    """With more slots, if any chain has filled its own."""
    count = states[0].edges.shape[1]
    if count == limit or max(int(state.most_clusters) for state in states) < count:
        return states
    growth = [(0, 0), (0, min(max(MORE_SLOTS, count // 2), limit - count)), (0, 0)]
    grown: list[Any] = [(np.pad(state.edges, growth), np.pad(state.coefficients, growth)) for state in states]
    return [
        state._replace(edges=edges, coefficients=values) for state, (edges, values) in zip(states, grown, strict=True)
    ]


def _with_shorter_steps(state: State) -> State:
    log_step: Any = np.asarray(state.tuning.log_step) - 0.3
    return state._replace(tuning=state.tuning._replace(log_step=log_step))


def sample(
    layout: Layout, visits: Visits, priors: Priors, sparse: bool, max_clusters: int | None, settings: Settings
) -> Posterior:
    # The design twice, and for each chain a copy of it by drug and some dozens of arrays of scores.
    cells = (2 + 1.5 * settings.chains) * len(layout.group) + 40 * settings.chains * len(layout.items)
    device.require_memory(8 * cells * len(visits) / device.mesh_size(), "This model")
    data, limit = device.put(arrays(layout, visits, priors, sparse)), max_clusters or MAX_SLOTS
    settings = replace(settings, block=5 if data.scores.size > MANY_SCORES else 25, min_draws=MIN_DRAWS)
    periods = WIDE_PERIODS if len(layout.group) > WIDE else PERIODS
    schedule = step.Schedule._make(map(np.array, (settings.warmup, periods)))
    gaps = len(layout.items) if layout.outcomes.categories is None else len(layout.outcomes.categories) - 2
    start = step.start(data, min(FIRST_SLOTS, limit), gaps)
    with device.sharing():
        if device.on_cpu() and data.scores.size > MANY_SCORES:
            run_block.lower(step.step, settings.block, settings.seed, 0, 0, start, (data, schedule)).compile()
            release_freed_memory()
        posterior = run_chains(
            step.step,
            [start] * settings.chains,
            (data, schedule),
            settings,
            sampler=SAMPLER,
            watch=lambda draws: columns(*shared_draws(layout, draws)),
            check=partial(disagreement, layout, len(visits.subjects)),
            between=partial(_enlarged, limit),
            calm=_with_shorter_steps,
            bulky=["coefficients", "coefficients_iteration"],
            patience=None if settings.draws else PATIENCE,
        )
    if max_clusters is None and posterior.draws["clusters"].max() == MAX_SLOTS:
        reason = f"The clusters reached the limit of {MAX_SLOTS}. {posterior.reason}"
        return replace(posterior, reason=reason.strip())
    return posterior
