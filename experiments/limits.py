"""Try the stated limits on size, at each and just past it, under a cap on memory and time.

python experiments/limits.py [SECONDS [LIMIT ...]]
"""

import multiprocessing
import resource
import sys
import time

import numpy as np
import pandas as pd

import zinflate as zi

GIGABYTES = 8


def table(rows: int, columns: int = 0, **levels: int) -> pd.DataFrame:
    """Counts `y`, normal columns x0, x1, ..., and a factor with each number of `levels`."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    data = data.assign(**{name: rng.permutation(rows) % count for name, count in levels.items()})
    effects = sum(rng.normal(0, 0.4, count)[data[name]] for name, count in levels.items())
    return data.assign(y=rng.poisson(np.exp(1.5 + effects), rows), time=data.groupby(next(iter(levels))).cumcount())


def columns(size):
    return zi.fit("y ~ factor(level)", table(5 * size, level=size), family="poisson")


def count(size):
    return zi.fit("y ~ 1", pd.DataFrame({"y": np.linspace(0, 2.0**size, 50).round()}), zero="hurdle")


def effects(size):
    slopes = " + ".join(f"x{index}" for index in range(size - 1))
    return zi.fit(f"y ~ 1 + (1 + {slopes} || id)", table(2000, size, id=50), family="poisson")


def coarse_effects(size):
    data = table(30_000, id=10_000, clinic=size)
    return zi.fit("y ~ 1 + (1 | id) + (1 | clinic)", data, family="poisson")


def states(size):
    model = {"subject": "id", "time": "time", "family": "poisson", "subject_effects": False, "method": "ml"}
    return zi.hmm("y ~ 1", table(2000, id=100), **model, states=size)


def times(size):
    model = {"subject": "id", "time": "time", "family": "poisson", "subject_effects": False, "method": "ml"}
    data = table(size, id=1)
    return zi.hmm("y ~ 1", data.assign(y=data.y * (1 + data.time // 20 % 2 * 2)), **model)


def items(size):
    data = table(300, size, id=60).eval("drug = time % 2")
    names = list(data.filter(like="x"))
    data[names] = (data[names] > 0).astype(int)
    return zi.bagel(data, subject="id", time="time", items=names, drugs=["drug"], chains=1, warmup=25, draws=25)


LIMITS = {columns: 2000, count: 53, effects: 12, coarse_effects: 6000, states: 8, times: 200_000, items: 100}


def attempt(job, size: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTES * 10**9,) * 2)
    began = time.perf_counter()
    try:
        outcome = f"fitted, converged {job(size).converged}"
    except zi.InputError as error:
        outcome = f"refused: {error}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{job.__name__} {size:,}: {time.perf_counter() - began:.1f} s, {peak:.1f} GB, {outcome}", flush=True)


if __name__ == "__main__":
    seconds = float(sys.argv[1]) if sys.argv[1:] else 600
    for job, limit in LIMITS.items():
        for size in (limit, limit + 1) if job.__name__ in (sys.argv[2:] or [job.__name__]) else ():
            process = multiprocessing.get_context("spawn").Process(target=attempt, args=(job, size))
            process.start()
            process.join(seconds)
            if process.exitcode != 0:
                print(
                    f"{job.__name__} {size:,}: {'CRASHED' if process.exitcode else f'OVER {seconds:g} s'}", flush=True
                )
                process.kill()
