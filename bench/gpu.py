"""The largest jobs, compiled, beside their targets for an H100: python bench/gpu.py [DEVICE [DIVISOR]]

`python bench/gpu.py cpu 1000` tries the script itself on jobs a thousandth the size.
"""

import sys

import harness
from hmm import gradient_seconds
from regression_data import FIVE, inflated_negbin
from studies import MODEL

import zinflate as zi
from zinflate import device
from zinflate.engines.bagel.simulation import published_design
from zinflate.engines.bagel.truth import recovery

sys.path.append(str(harness.HERE.parent / "experiments"))
from make_regression_examples import weekly
from study_truths import STUDY_A, WEEKLY


def jobs(kind: str, divisor: int):
    """Each job's name, seconds and target."""
    replicates, people = 10_000 // divisor, 1_000_000 // divisor
    seconds, _ = harness.timed(lambda: zi.study(STUDY_A, design=WEEKLY, replicates=replicates, device=kind))
    yield f"{replicates:,} replicates of Study A's model", seconds, 2
    cohort, rows = weekly(people), inflated_negbin(10 * people)
    seconds, _ = harness.timed(lambda: zi.fit(data=cohort, **MODEL, device=kind))
    yield f"Study A's model, {people:,} people x 16 weeks", seconds, 3
    seconds, _ = harness.timed(lambda: zi.fit(f"y ~ {FIVE}", rows, zero="inflated", device=kind))
    yield f"zero-inflated negative binomial, {len(rows):,} rows", seconds, 2
    with device.using(kind):
        seconds = gradient_seconds(people)
    yield f"hidden Markov gradient, {people:,} people x 20 weeks", seconds, 0.007
    truth, visits = published_design(people // 10)
    data = truth.simulate(visits)
    seconds, fit = harness.timed(lambda: zi.bagel(data, **truth.arguments, chains=1, draws=25, device=kind))
    rand = recovery(fit, data, truth.edges)["adjusted Rand index"]
    yield f"BAGEL, {people // 10:,} people: {len(fit.sizes)} clusters, ARI {rand:.3f}", seconds, 60


if __name__ == "__main__":
    print(harness.machine())
    chosen, share = [*sys.argv[1:], *["gpu", "1"][len(sys.argv) - 1 :]]
    for name, ours, target in jobs(chosen, int(share)):
        harness.report(name, ours, "target", target, 1)
