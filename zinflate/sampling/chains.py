"""The one loop that runs Markov chains: blocks, progress, checkpoints, and stopping once converged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from zinflate.device import on_cpu, put, side_by_side
from zinflate.progress import progress
from zinflate.runtime import float64
from zinflate.sampling.checkpoint import checkpointing
from zinflate.sampling.diagnostics import Draws, columns, shortfall
from zinflate.sampling.kept import MAX_KEPT, Kept
from zinflate.sampling.posterior import Posterior
from zinflate.sampling.settings import Settings
from zinflate_kernels.sampling.blocks import Step, run_block, run_blocks

MAX_BULKY = 1_000
# Convergence is judged whenever the run has grown by this factor, so judging costs a bounded share.
GROWTH = 1.25
MAX_RESTARTS = 4

Watch = Sequence[str] | Callable[[Draws], tuple[Sequence[str], np.ndarray]] | None


@dataclass(frozen=True)
class _Run:
    """Everything that a checkpoint holds. Draws are kept from iteration `start`."""

    leaves: list[list[Any]]
    start: int
    judge_at: int
    iteration: int
    kept: Kept
    bulky: Kept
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
    check: Callable[[Draws], str] | None = None,
    between: Callable[[list[Any], int], list[Any]] | None = None,
    calm: Callable[[Any], Any] | None = None,
    bulky: Sequence[str] = (),
    patience: int | None = None,
    batched: bool | None = None,
) -> Posterior:
    """Run a chain from each of `states` until R-hat and the effective sample size pass, or to the cap.

    Args:
        step: Pure `(key, state, data, iteration) -> (state, draw)`. Iterations count from 0 and include the
            warm-up. The state is a pytree of plain arrays and the draw a dict of arrays, in which
            `diverging` is counted and not kept.
        watch: The names judged for convergence (default: all), or a function from the draws to scalar
            parameters' names and their values, (chains, draws, parameters).
        check: A further test, for draws that pass the others: it says what is wrong, or nothing.
        between: `(states, iterations done) -> states`, called after each block, to pool tuning over chains
            or to enlarge the states. Draws that grow are padded with zeros.
        calm: Makes a state's steps more cautious. After a divergence it is applied to every chain and the
            draws start afresh, at most `MAX_RESTARTS` times.
        bulky: Names of which at most `MAX_BULKY` draws are kept, so possibly fewer than of the rest.
        patience: For every three iterations past this many, one more of the earliest is dropped, so that a
            run which has to go on for long outgrows a warm-up that was too short.
        batched: Run the chains as one batch, not on threads. The default does so on an accelerator.
    """
    block = settings.block
    warmup = math.ceil(settings.warmup / block) * block
    limit = settings.draws or settings.max_draws
    structure = jax.tree.structure(states[0])
    batched = not on_cpu() if batched is None else batched
    # The cap is left out, so that a run which reached it can be taken further.
    choices = [settings.seed, warmup, block, settings.draws or 0, settings.min_draws]
    identity = (sampler, choices, states, data)
    data = put(data)

    def begin(states: Sequence[Any], iteration: int, start: int) -> _Run:
        leaves = [[np.asarray(leaf) for leaf in jax.tree.leaves(state)] for state in states]
        judge_at = start + (settings.draws or settings.min_draws)
        return _Run(leaves, start, judge_at, iteration, Kept(MAX_KEPT), Kept(MAX_BULKY))

    def advance(first: int, states: list[Any], chain: int) -> tuple[Any, Draws]:
        state, draws = run_block(step, block, settings.seed, chain, first, states[chain], data)
        return state, jax.device_get(draws)

    def judge(run: _Run) -> Posterior:
        dropped = 0 if patience is None else max(run.kept.seen - patience, 0) // 3
        draws = run.kept.after(dropped)
        watched = watch(draws) if callable(watch) else columns(draws, dict.fromkeys(watch or draws))
        diverged = f"{run.divergences:,} transitions diverged" if run.divergences else ""
        reason = " and ".join(filter(None, [diverged, shortfall(*watched)])) or (check(draws) if check else "")
        reason = reason and f"After {run.iteration:,} iterations of each chain, {reason}."
        draws |= run.bulky.after(dropped)
        return Posterior(draws, sampler, reason, run.start + dropped, run.kept.seen - dropped, run.divergences)

    with (
        checkpointing(settings.checkpoint, identity) as (earlier, keep),
        progress("Sampling") as update,
    ):
        run = _Run(**earlier) if earlier else begin(states, 0, warmup)
        while not run.finished and run.iteration < run.start + limit:
            update(completed=run.iteration, total=min(run.judge_at, run.start + limit))
            current = [jax.tree.unflatten(structure, leaves) for leaves in run.leaves]
            if batched:
                results = run_blocks(step, block, settings.seed, run.iteration, current, data)
            else:
                results = side_by_side(partial(advance, run.iteration, current), range(len(current)))
            current = [state for state, _ in results]
            run = _extended(run, [draws for _, draws in results], block, bulky)
            if between:
                current = between(current, run.iteration)
            run = replace(run, leaves=[jax.tree.leaves(state) for state in current])
            if run.divergences and calm and run.restarts < MAX_RESTARTS:
                afresh = begin([calm(state) for state in current], run.iteration, run.iteration)
                run = replace(afresh, restarts=run.restarts + 1)
            if run.iteration >= run.judge_at:
                posterior = judge(run)
                # More iterations cannot undo a divergence.
                if posterior.converged or run.divergences or settings.draws:
                    keep(vars(replace(run, finished=True)))
                    return posterior
                run = replace(run, judge_at=run.start + math.ceil(run.kept.seen * GROWTH))
            keep(vars(run))
    return judge(run)


def _extended(run: _Run, chains: list[dict[str, Any]], length: int, bulky: Sequence[str]) -> _Run:
    """`run` after one more block, whose draws are `chains`."""
    if run.iteration >= run.start:
        draws = {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
        run = replace(
            run,
            divergences=run.divergences + int(np.sum(draws.pop("diverging", 0))),
            bulky=run.bulky.extended({name: draws.pop(name) for name in bulky}, length),
            kept=run.kept.extended(draws, length),
        )
    return replace(run, iteration=run.iteration + length)
