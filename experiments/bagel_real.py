"""Fit BAGEL to withdrawal and drug-use scores of the CTN-0030 and CTN-0051 trials, and write its report.

python experiments/bagel_real.py ordinal_real.csv.gz report.html [--max-clusters 2]
"""

import argparse

import zinflate as zi

DRUGS = ["heroin", "opioid", "cocaine", "thc", "alcohol", "benzodiazepine", "amphetamine", "study_drug"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("report")
    parser.add_argument("--max-clusters", type=int)
    parser.add_argument("--max-draws", type=int, default=4000)
    parser.add_argument("--checkpoint")
    options = vars(parser.parse_args())
    data, report = options.pop("data"), options.pop("report")
    zi.use_compile_cache()
    fit = zi.bagel(
        data,
        subject="id",
        time="years",
        items=["withdrawal", "next_opioid", "next_cocaine"],
        drugs=DRUGS,
        covariates="~ ctn51 + age + male",
        modifiers="~ ctn51",
        **options,
    )
    print(fit.summary())
    fit.report(report)
