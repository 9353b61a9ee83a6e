"""The placebo test: half of some real people get a made-up arm, so 5% of the tests of that arm should reject.

python experiments/placebo.py DATA                  # DATA is the folder that holds ctn_weekly.csv.gz
python experiments/placebo.py DATA --arms 200 --only thc
python experiments/placebo.py DATA --bayes          # posteriors, on 100 arms a case
python experiments/placebo.py DATA --glmmtmb        # the same arms beside glmmTMB's default tests

Each rate stands beside that of errors="model" on the same fits. The cases of hmm_placebo.py come last.
"""

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import hmm_placebo
import numpy as np
import pandas as pd

import zinflate as zi

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
import harness


class Case(NamedTuple):
    """The `people` come from so many `sites`, which with `whole` are randomised in their place.

    `verbs` adds the arm's effect in one month, and `compare` with and without an arm by month interaction.
    """

    substance: str
    people: int
    family: str
    zero: str = "none"
    random: str = "(1 | id)"
    cluster: str | None = None
    sites: int = 0
    whole: bool = False
    verbs: bool = False

    def __str__(self) -> str:
        units = " ".join(filter(None, [self.random, self.cluster and f"cluster={self.cluster}"]))
        sites = f" in {self.sites} sites{', randomised whole' * self.whole}" if self.sites else ""
        return f"{self.substance}, {self.people} people{sites}, {self.family}, {self.zero}, {units}"

    def fit(self, data: pd.DataFrame, terms: str = "arm * post", **options):
        bounded = self.family in ("binomial", "betabinomial")
        formula = " + ".join(filter(None, [terms, self.random, "offset(log(days))" * (not bounded)]))
        # Random effects in an inflated model's zero part are slow to fit a thousand times.
        zero = {"zero_formula": f"~ {terms}"} if self.zero == "inflated" else {}
        stated = {"family": self.family, "zero": self.zero, "cluster": self.cluster} | zero | options
        return zi.fit(f"{self.substance} ~ {formula}", data, trials="days" if bounded else None, **stated)


CASES = [
    Case("any_opioid", 45, "binomial", "hurdle"),
    Case("thc", 100, "binomial", "hurdle", verbs=True),
    Case("any_opioid", 300, "binomial", "hurdle"),
    Case("any_opioid", 100, "betabinomial", "hurdle"),
    Case("cocaine", 300, "negbin"),
    Case("alcohol", 1000, "binomial"),
    Case("heroin", 100, "binomial", "inflated"),
    Case("cocaine", 45, "betabinomial"),
    Case("thc", 300, "negbin", "inflated", "", "id"),
    Case("benzodiazepine", 1000, "betabinomial", "hurdle", "", "id", verbs=True),
    Case("alcohol", 100, "binomial", "none", "(1 | site/id)", sites=8),
    Case("any_opioid", 200, "binomial", "none", "(1 | site/id)", sites=8, whole=True),
    Case("heroin", 200, "betabinomial", "none", "(1 | site)", sites=8, whole=True),
    Case("cocaine", 200, "binomial", "none", "(1 | id)", "site", sites=8, whole=True),
    Case("any_opioid", 100, "binomial", "none", "(1 | id) + (1 | week)"),
    Case("any_opioid", 45, "binomial", "inflated"),
    Case("thc", 100, "negbin", "inflated"),
]
POSTERIORS = [Case("thc", 100, "binomial", "hurdle"), Case("any_opioid", 100, "betabinomial")]
IN_R = {
    Case("thc", 100, "binomial"): "cbind(thc, days - thc) ~ arm * post + (1 | id), own, binomial",
    Case("any_opioid", 100, "betabinomial"): "cbind(any_opioid, days - any_opioid) ~ arm * post + (1 | id), own, "
    "betabinomial",
}


def made_up_trials(weeks: pd.DataFrame, case: Case, arms: int, seed: int) -> Iterator[pd.DataFrame]:
    random, rows = np.random.default_rng(seed), weeks.groupby("id").indices
    site_of = weeks.groupby("id").site.first()
    weeks = weeks[[case.substance, "id", "site", "week", "post", "days"]].assign(month=(weeks.week + 4) // 4)
    for _ in range(arms):
        pool = (
            site_of[site_of.isin(random.choice(site_of.unique(), case.sites, replace=False))] if case.sites else site_of
        )
        people = random.choice(pool.index, case.people, replace=False)
        data = weeks.iloc[np.concatenate([rows[person] for person in people])]
        units = data.site if case.whole else data.id
        yield data.assign(arm=units.isin(random.permutation(np.array(units.unique()))[::2]).astype(int))


def by_model(fit):
    """What errors="model" gives, without fitting again."""
    return dataclasses.replace(fit, estimates=dataclasses.replace(fit.estimates, by_model=True))


def rejections(table: pd.DataFrame, names: pd.Series) -> dict[str, float]:
    """1 where an interval leaves out 0, and NaN where there is none."""
    return dict(zip(names, ((table.lower > 0) | (table.upper < 0)).where(table.lower.notna()), strict=True))


def coefficient_tests(fit) -> dict[str, float]:
    table = fit.coefficients.query("term in ['arm', 'arm:post']")
    return rejections(table, table.part + ": " + table.term) if fit.converged else {}


def verb_tests(small, large) -> dict[str, float]:
    if not (small.converged and large.converged):
        return {}
    effect = large.effects("arm", by="month").query("month == 2 and component == 'total'")
    return rejections(effect, ["effects"]) | {"compare": zi.compare([small, large]).tests.p.iloc[0] < 0.05}


def outcomes(case: Case, data: pd.DataFrame, method: str) -> tuple[dict[str, float], dict[str, float]]:
    """Whether each test rejects by default, and by the model."""
    fit = case.fit(data, method=method)
    if method == "bayes":
        pure = case.fit(data, method=method, errors="model") if fit.extra_dependence else fit
        return coefficient_tests(fit), coefficient_tests(pure)
    default, model = coefficient_tests(fit), coefficient_tests(by_model(fit))
    if case.verbs:
        pair = [case.fit(data, f"arm {joined} factor(month)") for joined in "+*"]
        default, model = default | verb_tests(*pair), model | verb_tests(*map(by_model, pair))
    return default, model


def placebo(weeks: pd.DataFrame, case: Case, arms: int, method: str = "ml", seed: int = 0) -> pd.DataFrame:
    """For each test, the shares that reject among the `tested` arms, which are those that gave an interval."""
    found = [outcomes(case, data, method) for data in made_up_trials(weeks, case, arms, seed)]
    default, model = (pd.DataFrame(list(own)).astype(float) for own in zip(*found, strict=True))
    table = pd.DataFrame({"arms": arms, "tested": default.count(), "default": default.mean(), "model": model.mean()})
    return table.rename_axis("term").reset_index().assign(case=str(case))


def beside_glmmtmb(weeks: pd.DataFrame, arms: int) -> None:
    for case, model in IN_R.items():
        trials = [data.assign(trial=number) for number, data in enumerate(made_up_trials(weeks, case, arms, 0))]
        call = f"sapply(split(d, d$trial), function(own) coef(summary(glmmTMB({model})))$cond['arm:post', 4])"
        theirs = np.array(harness.timed_in_r(call, pd.concat(trials), 1e-9)[1], float)
        ours = placebo(weeks, case, arms).set_index("term").default["mean: arm:post"]
        print(
            f"{case}: glmmTMB {np.mean(theirs[theirs >= 0] < 0.05):.3f}, zinflate {ours:.3f} of {arms} arms", flush=True
        )


def report(tables: Iterator[pd.DataFrame]) -> None:
    shown = []
    for table in tables:
        shown.append(table[["term", "tested", "default", "model"]])
        print(f"{table.case.iloc[0]}\n{shown[-1].round(3).to_string(index=False)}\n", flush=True)
    every = pd.concat(shown)
    error = np.sqrt(0.07 * 0.93 / every.tested)
    print(
        f"{len(every)} rates: mean {every.default.mean():.3f}, highest {every.default.max():.3f}, "
        f"{(every.default > 0.07 + 2 * error).sum()} above 7% by over two Monte Carlo errors. "
        f"By the model: mean {every.model.mean():.3f}, highest {every.model.max():.3f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--arms", type=int, help="1,000 by default, or 100 with --bayes")
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--engine", choices=["regression", "hmm"], help="run one engine's cases")
    parser.add_argument("--bayes", action="store_true")
    parser.add_argument("--glmmtmb", action="store_true")
    given = parser.parse_args()
    zi.use_compile_cache()
    real = hmm_placebo.read_weeks(given.data)
    count, how = given.arms or (100 if given.bayes else 1000), "bayes" if given.bayes else "ml"
    jobs = [("regression", placebo, case) for case in (POSTERIORS if given.bayes else CASES)]
    jobs += [("hmm", hmm_placebo.placebo, case) for case in hmm_placebo.CASES]
    if given.glmmtmb:
        beside_glmmtmb(real, count)
    else:
        chosen = [job for job in jobs if given.only in str(job[2]) and given.engine in (None, job[0])]
        report(run(real, case, count, how) for _, run, case in chosen)
