"""Whether three seeds converge and agree within Monte Carlo error.

python experiments/hmm_seeds.py                              # simulated studies of 45 and 300 people
python experiments/hmm_seeds.py ctn_weekly.csv.gz 45 300 0   # samples of real people; 0 is everyone
"""

import itertools
import sys
import time

import numpy as np
from hmm_analysis import EXAMPLE, cohort
from hmm_example import study

import zinflate as zi


def compare_seeds(arguments: dict) -> None:
    tables = []
    for seed in range(3):
        start = time.process_time()
        fit = zi.hmm(**arguments, seed=seed)
        tables.append(fit.parameters)
        spent = time.process_time() - start
        print(f"  seed {seed}: converged {fit.converged}, {spent:.0f} s. {fit.estimate.posterior.describe()}")
    pairs = list(itertools.combinations(tables, 2))
    errors = max(((a.estimate - b.estimate).abs() / np.sqrt(a.se**2 / a.ess + b.se**2 / b.ess)).max() for a, b in pairs)
    sds = max(((a.estimate - b.estimate).abs() / a.se).max() for a, b in pairs)
    print(
        f"{fit.overview.n_subjects} people: means differ by at most {errors:.1f} Monte Carlo errors, "
        f"{sds:.2f} posterior sd",
        flush=True,
    )


if __name__ == "__main__":
    if not sys.argv[1:]:
        for people in (45, 300):
            compare_seeds(EXAMPLE | {"data": study(people)})
    for people in map(int, sys.argv[2:]):
        arguments = cohort(sys.argv[1])
        data = arguments["data"]
        chosen = np.random.default_rng(0).permutation(data.id.unique())[: people or None]
        compare_seeds(arguments | {"data": data[data.id.isin(chosen)]})
