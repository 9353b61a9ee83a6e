"""The one loop that runs Markov chains: blocks, progress, checkpoints, and stopping once converged."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import jax
import numpy as np

from zinflate.progress import progress
from zinflate.runtime import float64
from zinflate.sampling.checkpoint import checkpointing
from zinflate.sampling.diagnostics import Draws, columns, shortfall
from zinflate.sampling.posterior import Posterior
from zinflate.sampling.settings import Settings
from zinflate.sampling.threads import side_by_side
from zinflate_kernels.sampling.blocks import Step, run_block, run_blocks

# Past this many draws or bytes, every other draw is dropped, but never for the sake of fewer than `FEW_KEPT`.
MAX_KEPT, MAX_KEPT_BYTES, FEW_KEPT = 16_000, 2**27, 3_000
# Convergence is judged whenever the run has grown by this factor, so judging costs a bounded share.
GROWTH = 1.25
MAX_RESTARTS = 4

Watch = Sequence[str] | Callable[[Draws], tuple[Sequence[str], np.ndarray]] | None


@dataclass(frozen=True)
class _Run:
    """Everything that a checkpoint holds. Draws are kept at iterations `start`, `start + thin`, ..."""

    leaves: list[list[Any]]
    start: int
    judge_at: int
    iteration: int = 0
    thin: int = 1
    kept: tuple[Draws, ...] = ()
    divergences: int = 0
    restarts: int = 0
    finished: bool = False


@float64
def run_chains(
    step: Step,
    states: Sequence[Any],
    data: Any,
    settings: Settings,
    *,
    sampler: str,
    watch: Watch = None,
    between: Callable[[list[Any], int], list[Any]] | None = None,
    calm: Callable[[Any], Any] | None = None,
    discard: float = 0.0,
    batched: bool | None = None,
) -> Posterior:
    """Run a chain from each of `states` until R-hat and the effective sample size pass, or to the cap.

    Args:
        step: Pure `(key, state, data, iteration) -> (state, draw)`. Iterations count from 0 and include the
            warm-up. The state is a pytree of plain arrays and the draw a dict of arrays, in which
            `diverging` is counted and not kept.
        watch: The names judged for convergence (default: all), or a function from the draws to scalar
            parameters' names and their values, (chains, draws, parameters).
        between: `(states, iterations done) -> states`, called after each block, to pool tuning over chains
            or to enlarge the states. Draws that grow are padded with zeros.
        calm: Makes a state's steps more cautious. After a divergence it is applied to every chain and the
            draws start afresh, at most `MAX_RESTARTS` times.
        discard: This share of the iterations after the warm-up is dropped too, so that a run which has to go
            on for long outgrows a warm-up that was too short.
        batched: Run the chains as one batch, not on threads. The default does so on an accelerator.
    """
    block = settings.block
    warmup = math.ceil(settings.warmup / block) * block
    limit = settings.draws or settings.max_draws
    structure = jax.tree.structure(states[0])
    batched = jax.default_backend() != "cpu" if batched is None else batched
    # The cap is left out, so that a run which reached it can be taken further.
    choices = [settings.seed, warmup, block, settings.draws or 0, settings.min_draws, discard]
    identity = (sampler, choices, states, data)
    data = jax.device_put(data)

    def advance(chain: int, first: int, state: Any) -> tuple[Any, Draws]:
        state, draws = run_block(step, block, settings.seed, chain, first, state, data)
        return state, jax.device_get(draws)

    def judge(run: _Run) -> Posterior:
        dropped = int(discard * (run.iteration - run.start)) // run.thin
        draws = {name: values[:, dropped:] for name, values in _joined(run.kept).items()}
        chosen = watch(draws) if callable(watch) else columns(draws, dict.fromkeys(watch or draws))
        diverged = f"{run.divergences:,} transitions diverged" if run.divergences else ""
        faults = " and ".join(filter(None, [diverged, shortfall(*chosen)]))
        reason = faults and f"After {run.iteration:,} iterations of each chain, {faults}."
        first = run.start + dropped * run.thin
        return Posterior(draws, sampler, reason, first, run.iteration - first, run.divergences)

    with (
        checkpointing(settings.checkpoint, identity) as (earlier, keep),
        progress("Sampling") as update,
        side_by_side() as parallel,
    ):
        leaves = [[np.asarray(leaf) for leaf in jax.tree.leaves(state)] for state in states]
        first_look = settings.draws or settings.min_draws
        run = _Run(**earlier) if earlier else _Run(leaves, warmup, warmup + first_look)
        while not run.finished and run.iteration < run.start + limit:
            update(completed=run.iteration, total=min(run.judge_at, run.start + limit))
            current = [jax.tree.unflatten(structure, leaves) for leaves in run.leaves]
            if batched:
                results = run_blocks(step, block, settings.seed, run.iteration, current, data)
            else:
                results = parallel(advance, range(len(current)), repeat(run.iteration), current)
            current = [state for state, _ in results]
            run = _extended(run, [draws for _, draws in results], block)
            if between:
                current = between(current, run.iteration)
            if run.divergences and calm and run.restarts < MAX_RESTARTS:
                current = [calm(state) for state in current]
                run = _Run(
                    [], run.iteration, run.iteration + first_look, run.iteration, 1, (), 0, run.restarts + 1
                )
            run = dataclasses.replace(run, leaves=[jax.tree.leaves(state) for state in current])
            if run.iteration >= run.judge_at:
                posterior = judge(run)
                judge_at = run.start + math.ceil((run.iteration - run.start) * GROWTH)
                run = dataclasses.replace(run, judge_at=judge_at)
                # More iterations cannot undo a divergence.
                if posterior.converged or (run.divergences and not settings.draws):
                    keep(vars(dataclasses.replace(run, finished=True)))
                    return posterior
            keep(vars(run))
    return judge(run)


def _extended(run: _Run, chains: list[dict[str, Any]], length: int) -> _Run:
    """`run` after one more block, whose draws are `chains`."""
    if run.iteration < run.start:
        return dataclasses.replace(run, iteration=run.iteration + length)
    draws = {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
    divergences = run.divergences + int(np.sum(draws.pop("diverging", 0)))
    offset, thin = (run.start - run.iteration) % run.thin, run.thin
    kept = (*run.kept, {name: values[:, offset::thin].copy() for name, values in draws.items()})
    count = len(chains) * (run.iteration + length - run.start) / thin
    size = sum(values[0, 0].nbytes for values in draws.values())
    if count > FEW_KEPT and (count > MAX_KEPT or count * size > MAX_KEPT_BYTES):
        kept, thin = ({name: values[:, ::2].copy() for name, values in _joined(kept).items()},), 2 * thin
    return dataclasses.replace(
        run, iteration=run.iteration + length, kept=kept, thin=thin, divergences=divergences
    )


def _joined(blocks: Sequence[Draws]) -> Draws:
    def padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        growth = [(0, new - old) for new, old in zip(shape[2:], values.shape[2:], strict=True)]
        return values if values.shape[2:] == shape[2:] else np.pad(values, [(0, 0), (0, 0), *growth])

    return {
        name: np.concatenate([padded(block[name], last.shape) for block in blocks], axis=1)
        for name, last in blocks[-1].items()
    }
