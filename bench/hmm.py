"""Hidden Markov models against Stan, JAGS and depmixS4, in CPU seconds with compilation left out.

python bench/hmm.py small [hmm.csv]        the posterior at 45 x 16, against Stan and JAGS
python bench/hmm.py large [ITERATIONS]     the posterior at 2,500 x 20, against one Stan chain
python bench/hmm.py ml ctn_weekly.csv.gz   maximum likelihood, against depmixS4
python bench/hmm.py gradient               one gradient at 20 weeks, from 10,000 to 1,000,000 people

Stan's chain at 2,500 x 20 takes many minutes even when it is short.
A posterior's cost is the CPU seconds, warm-up included, for each effective draw of its worst parameter.
"""

import dataclasses
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from harness import HERE, install, machine, report, stan, timed

import zinflate as zi
from zinflate import device
from zinflate.engines.hmm.integration import Integrator
from zinflate.runtime import float64
from zinflate.sampling.diagnostics import ess_and_rhat
from zinflate_kernels.hmm.marginal import subject_scores

sys.path.append(str(HERE.parent / "experiments"))
from hmm_example import MODEL, TRUTH, design, study

TRAITS = ["male", "age_z", "black", "smoker"]
PER = 1000


def cpu_seconds(job):
    start = time.process_time()
    result = job()
    return time.process_time() - start, result


def our_cost(data: pd.DataFrame, seeds: range) -> float:
    """CPU seconds for `PER` effective draws. The first seed compiles and is not counted."""
    spent = effective = 0.0
    for seed in seeds:
        options = {**MODEL, "change_point": data.week.max() - 3, "seed": seed}
        seconds, fit = cpu_seconds(lambda options=options: zi.hmm("count ~ 1", data, **options))
        ess = fit.parameters.ess.min()
        print(f"  zinflate: {seconds:.2f} s, least ESS {ess:.0f}, converged {fit.converged}", flush=True)
        if seed != seeds[0]:
            spent, effective = spent + seconds, effective + ess
    return PER * spent / effective


def peer_cost(name: str, seconds: float, draws: np.ndarray) -> float:
    ess, rhat = ess_and_rhat(draws)
    print(f"  {name}: {seconds:.1f} s, least ESS {ess.min():.0f}, largest R-hat {rhat.max():.3f}", flush=True)
    return PER * seconds / ess.min()


def panel_of(data: pd.DataFrame) -> dict:
    counts = data.pivot(index="week", columns="subject", values="count")
    since = counts.index.to_numpy() - (counts.index.max() - 3)
    return {
        "weeks": counts.shape[0],
        "people": counts.shape[1],
        "traits": data.groupby("subject")[TRAITS].first().to_numpy().tolist(),
        "change": np.column_stack([since >= 0, since.clip(0)]).tolist(),
        "count": counts.to_numpy().tolist(),
    }


def stan_cost(data: pd.DataFrame, chains: int, iterations: int) -> float:
    seconds, draws = stan("hmm", panel_of(data), chains, iterations)
    return peer_cost("Stan", seconds, np.stack(draws))


def in_r(script: str, *arguments: object) -> dict:
    rscript = install("r-rjags", "r-depmixs4", "r-jsonlite") / "bin" / "Rscript"
    done = subprocess.run([rscript, HERE / "peers" / script, *map(str, arguments)], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def small(folder: Path, source: str = "example:states") -> None:
    data = zi.read(source)
    ours, job = our_cost(data, range(6)), f"posterior at 45 x 16, {PER:,} effective draws"
    report(job, ours, "Stan", stan_cost(data, 4, 1000), 5)
    (panel := folder / "panel.json").write_text(json.dumps(panel_of(data)))
    jags = in_r("hmm_jags.R", panel, 10_000)
    report(job, ours, "JAGS", peer_cost("JAGS", jags["seconds"][0], np.array(jags["draws"])), 300)


def large(_: Path, iterations: str = "1000") -> None:
    data = study(2500, 20)
    ours, theirs = our_cost(data, range(3)), stan_cost(data, 1, int(iterations))
    report(f"posterior at 2,500 x 20, {PER:,} effective draws", ours, "Stan", theirs, 10)


def ml(folder: Path, source: str) -> None:
    data = zi.read(source).query("trial == 'ctn51'").sort_values(["id", "week"])
    data = data[data.groupby("id").week.transform("min") == -4].assign(count=data.cocaine.where(data.days == 7))
    options = {
        "subject": "id",
        "time": "week",
        "family": "poisson",
        "transition": "~ (post + male) * previous",
    }
    runs = [
        cpu_seconds(lambda: zi.hmm("count ~ 1", data, **options, subject_effects=False, method="ml")) for _ in range(6)
    ]
    data.to_csv(folder / "rows.csv", index=False)
    theirs = in_r("hmm_depmix.R", folder / "rows.csv")
    print(f"  log-likelihood {runs[0][1].loglik:.4f} against {theirs['loglik']:.4f}; first fit {runs[0][0]:.1f} s")
    ours = np.median([seconds for seconds, _ in runs[1:]])
    report("maximum likelihood, two Poisson states, 570 people", ours, "depmixS4", theirs["seconds"], 10)


@float64
def gradient_job(people: int) -> Callable[[], tuple[jax.Array, jax.Array]]:
    """The likelihood and its gradient at 20 weeks without subject effects, on a GPU if there is one."""
    unit = design(min(people, 10_000), 20, 0)
    truth = zi.hmm("count ~ 1", unit, **MODEL, change_point=17, parameters=TRUTH)
    series = zi.hmm("count ~ 1", truth.simulate(), **MODEL, change_point=17, parameters=TRUTH).subjects.series
    panel = jax.tree.map(lambda array: array[..., np.arange(people) % series.subjects], series.panel)
    model = dataclasses.replace(series.layout.model, subject_effects=False)
    integrator = Integrator(model, jax.device_put(panel), people)
    values = np.delete(truth.estimate.point, series.layout.model.places["spread"])
    arguments = jax.device_put((values, integrator.panel, integrator.without_effects()))
    return float64(lambda: jax.block_until_ready(device.compiled(subject_scores, model)(*arguments)))


def gradient(_: Path) -> None:
    for people in (10_000, 100_000, 1_000_000):
        seconds, peak = timed(gradient_job(people))[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"gradient at {people:,} x 20 on {device.name()}: {1000 * seconds:.1f} ms, {peak:.1f} GB at peak")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (small, large, ml, gradient)}
    if not sys.argv[1:] or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        jobs[sys.argv[1]](Path(scratch), *sys.argv[2:])
