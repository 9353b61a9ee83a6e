"""Fit BAGEL to the withdrawal and drug-use scores of two trials, and write a report of each fit.

python experiments/bagel_real.py ordinal_real.csv.gz

The trials score withdrawal on different scales, so each has a fit and thresholds of its own. A run resumes.
"""

import sys
import time

from figures_for_docs import results_folder

import zinflate as zi

MODEL = {
    "subject": "id",
    "time": "years",
    "items": ["withdrawal", "next_opioid", "next_cocaine"],
    "drugs": ["heroin", "opioid", "cocaine", "thc", "alcohol", "benzodiazepine", "amphetamine", "study_drug"],
    "covariates": "~ age + male",
    "modifiers": "~ 1",
    "time_effect": "linear",
    "max_clusters": 2,
}

if __name__ == "__main__":
    zi.use_compile_cache()
    converged = []
    for ctn51, rows in zi.read(sys.argv[1]).groupby("ctn51"):
        path, began = results_folder() / ("bagel_ctn0051" if ctn51 else "bagel_ctn0030"), time.process_time()
        fit = zi.bagel(rows, **MODEL, checkpoint=path.with_suffix(".run"))
        print(f"{fit.summary()}\n\n{time.process_time() - began:.0f} CPU seconds\n", flush=True)
        fit.report(path.with_suffix(".html"))
        converged.append(fit.converged)
    sys.exit(0 if all(converged) else 3)
