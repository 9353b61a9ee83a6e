"""The largest jobs beside their goals for a GPU: python bench/gpu.py [DEVICE [JOB[=SIZE] ...]]

`python bench/gpu.py cpu cohort=10000 study=100` times two smaller jobs on the CPU.
A job's first run includes compiling. Its last column should be the same on every device.
"""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import harness
from hmm import gradient_job
from regression_data import FIVE, inflated_negbin
from studies import MODEL

import zinflate as zi
from zinflate import device
from zinflate.engines.bagel.simulation import published_design

sys.path.append(str(harness.HERE.parent / "experiments"))
import hmm_example
from make_regression_examples import weekly
from study_truths import STUDY_A, WEEKLY

# Runs a job whose data are ready, and gives one number of its answer.
Run = Callable[[], float]


def study(replicates: int) -> Run:
    return lambda: zi.study(STUDY_A, design=WEEKLY, replicates=replicates).estimates.estimate.mean()


def cohort(people: int) -> Run:
    data = weekly(people)
    return lambda: zi.fit(data=data, **MODEL).loglik


def rows(count: int) -> Run:
    data = inflated_negbin(count)
    return lambda: zi.fit(f"y ~ {FIVE}", data, zero="inflated").loglik


def gradient(people: int) -> Run:
    job = gradient_job(people)
    return lambda: job()[0][-1].item()


def hmm(people: int) -> Run:
    data = hmm_example.study(people, 20)
    return lambda: zi.hmm("count ~ 1", data, **hmm_example.MODEL, change_point=17, method="ml").loglik


def bagel(people: int, warmup: int = 100, draws: int = 25) -> Run:
    truth, visits = published_design(people)
    data = truth.simulate(visits)
    return lambda: zi.bagel(data, **truth.arguments, warmup=warmup, draws=draws).parameters.estimate.iloc[0]


class Job(NamedTuple):
    prepare: Callable[[int], Run]
    unit: str
    size: int
    goal: float | None


JOBS = {
    "study": Job(study, "replicates of a 45 x 16 mixed hurdle", 10_000, 2),
    "cohort": Job(cohort, "people x 16 weeks, mixed hurdle", 1_000_000, 3),
    "rows": Job(rows, "rows, zero-inflated negative binomial", 10_000_000, 2),
    "gradient": Job(gradient, "people x 20 weeks, hidden Markov gradient", 1_000_000, 0.007),
    "hmm": Job(hmm, "people x 20 weeks, hidden Markov maximum", 10_000, None),
    "bagel": Job(bagel, "people, BAGEL, four chains of 125 iterations", 100_000, 60),
}


def main(kind: str = "gpu", *wanted: str) -> None:
    with device.using(kind):
        print(harness.machine(), "on", device.name())
        for name, _, given in (each.partition("=") for each in wanted or JOBS):
            job = JOBS[name]
            run, start = job.prepare(size := int(given or job.size)), time.perf_counter()
            run()
            first = time.perf_counter() - start
            repeat, answer = harness.timed(run, warm=False)
            goal = f" (goal {job.goal} s)" if job.goal and size == job.size else ""
            print(f"{size:,} {job.unit}: first {first:.1f} s, repeat {repeat:.3g} s{goal} | {answer:.12g}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
