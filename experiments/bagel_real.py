"""Fit BAGEL to the withdrawal and drug-use scores of two trials, and write a report of each fit.

python experiments/bagel_real.py ordinal_real.csv.gz [FIT ...]

By default it makes the fits `both` and `ctn0030`. The chains of `ctn0051` settle on different partitions.
A stopped run resumes.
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
}
TWO_CLUSTERS = {"covariates": "~ age + male", "modifiers": "~ 1", "time_effect": "linear", "max_clusters": 2}
# Each fit's rows and arguments. The trials score withdrawal on different scales.
FITS = {
    "both": ("ctn51 >= 0", {"covariates": "~ ctn51 + age + male", "modifiers": "~ ctn51", "max_clusters": 1}),
    "ctn0030": ("ctn51 == 0", TWO_CLUSTERS),
    "ctn0051": ("ctn51 == 1", TWO_CLUSTERS),
}

if __name__ == "__main__":
    zi.use_compile_cache()
    converged = []
    for name in sys.argv[2:] or ["both", "ctn0030"]:
        (rows, arguments), path, began = FITS[name], results_folder() / f"bagel_{name}", time.process_time()
        fit = zi.bagel(zi.read(sys.argv[1]).query(rows), **MODEL, **arguments, checkpoint=path.with_suffix(".run"))
        print(f"{fit.summary()}\n\n{time.process_time() - began:.0f} CPU seconds\n", flush=True)
        fit.report(path.with_suffix(".html"))
        converged.append(fit.converged)
    sys.exit(0 if all(converged) else 3)
