"""The placebo test of hidden Markov models: half of some real people get a made-up arm, and 5% of tests should reject.

python experiments/hmm_placebo.py DATA                       # DATA is the folder that holds ctn_weekly.csv.gz
python experiments/hmm_placebo.py DATA --arms 200 --only heroin
python experiments/hmm_placebo.py DATA --bayes               # posteriors, on 100 arms a case
python experiments/hmm_placebo.py DATA --coverage            # counts simulated from each case's own fit
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import zinflate as zi
from zinflate.engines.hmm.parameters import reported
from zinflate.levels import Z_95


class Case(NamedTuple):
    """With `sites`, the arm is given to that many whole sites, and `people` come from those."""

    substance: str
    people: int
    family: str = "betabinomial"
    subject_effects: bool = False
    model: str = "hmm"
    sites: int = 0

    def __str__(self) -> str:
        kind = "subject effects" if self.subject_effects else "no effects" if self.model == "hmm" else self.model
        sites = f" in {self.sites} sites" if self.sites else ""
        return f"{self.substance}, {self.people} people{sites}, {self.family}, {kind}"

    def fit(self, data: pd.DataFrame, **options: Any) -> Any:
        """The arm enters the transitions and the mean of one fit."""
        bounded = self.family in ("binomial", "betabinomial")
        return zi.hmm(
            f"{self.substance} ~ arm" + ("" if bounded else " + offset(log(days))"),
            data,
            subject="id",
            time="week",
            family=self.family,
            trials="days" if bounded else None,
            transition="~ post + arm",
            subject_effects=self.subject_effects,
            model=self.model,
            cluster="site" if self.sites else None,
            **options,
        )


CASES = [
    Case("heroin", 300, "binomial"),
    Case("any_opioid", 45),
    Case("thc", 100, "binomial"),
    Case("cocaine", 200, "poisson"),
    Case("alcohol", 1000, "binomial"),
    Case("any_opioid", 200, "binomial", sites=8),
    Case("thc", 100, "binomial", model="lagged"),
    Case("any_opioid", 45, "binomial", True),
    Case("thc", 100, "binomial", True),
    Case("heroin", 300, "binomial", True),
]
TERMS = ("trans_coef[arm]", "mean_coef[arm]")


def made_up_trial(weeks: pd.DataFrame, case: Case, random: np.random.Generator) -> pd.DataFrame:
    unit = "site" if case.sites else "id"
    people = weeks.drop_duplicates("id")
    if case.sites:
        sizes = people.site.value_counts().sort_index()
        sites = random.choice(sizes.index[sizes >= case.people / case.sites], case.sites, replace=False)
        people = people[people.site.isin(sites)]
    data = weeks[weeks.id.isin(random.choice(people.id, case.people, replace=False))]
    units = random.permutation(data[unit].unique())
    data = data.assign(arm=data[unit].isin(units[::2]).astype(int))
    # A transition's covariates are needed in the weeks without an interview too.
    everyone = pd.MultiIndex.from_product([data.id.unique(), range(-4, 16)], names=["id", "week"])
    return data.set_index(["id", "week"]).reindex(everyone).reset_index().assign(post=lambda rows: 1 * (rows.week >= 0))


def intervals(fit: Any) -> pd.DataFrame:
    """The default's `lower` and `upper`, and from the same fit those that `errors="model"` gives."""
    table, estimate = fit.parameters, fit.estimate
    if estimate.posterior is None:
        reach = Z_95 * table.se / estimate.ratios
        lower, upper = table.estimate - reach, table.estimate + reach
    else:
        lower, upper = np.quantile(reported(fit.layout, estimate.values), [0.025, 0.975], axis=0)
    return table.assign(model_lower=lower, model_upper=upper, extra_dependence=fit.extra_dependence)


def summarised(case: Case, fits: Iterable[Any], truth: pd.Series) -> pd.DataFrame:
    """For each term of `truth`, the share of intervals that miss it. Fits without an interval are not `tested`."""
    rows = pd.concat([intervals(fit).assign(converged=fit.converged) for fit in fits])
    arms, rows = (
        rows.index.value_counts().max(),
        rows[rows.converged].dropna(subset="lower").join(truth.rename("truth"), how="inner"),
    )
    rows = rows.assign(
        default=~rows.truth.between(rows.lower, rows.upper),
        model=~rows.truth.between(rows.model_lower, rows.model_upper),
        width=(rows.upper - rows.lower) / (rows.model_upper - rows.model_lower),
    )
    shares = {name: (name, "mean") for name in ("default", "model", "extra_dependence")}
    table = rows.groupby(level=0).agg(tested=("default", "size"), **shares, width=("width", "median"))
    table = table.rename_axis("term").reset_index()
    table.insert(0, "case", str(case))
    table.insert(2, "arms", arms)
    return table


def placebo(weeks: pd.DataFrame, case: Case, arms: int, method: str = "ml", seed: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    fits = (case.fit(made_up_trial(weeks, case, random), method=method) for _ in range(arms))
    return summarised(case, fits, pd.Series(0.0, TERMS))


def coverage(weeks: pd.DataFrame, case: Case, arms: int, method: str = "ml", seed: int = 0) -> pd.DataFrame:
    """The same rates for every parameter where the model is right."""
    truth = case.fit(made_up_trial(weeks, case, np.random.default_rng(seed)), method="ml")
    fits = (truth.refit(truth.simulate(seed=seed * arms + number), method=method) for number in range(arms))
    return summarised(case, fits, truth.parameters.estimate)


def read_weeks(folder: str | Path) -> pd.DataFrame:
    return pd.read_csv(Path(folder) / "ctn_weekly.csv.gz")


def rates(
    folder: str | Path, arms: int = 1000, method: str = "ml", cases: Iterable[Case] = CASES
) -> Iterator[pd.DataFrame]:
    """A table for each case in turn, with a row for each `term`: the shares of the `tested` arms that the `default`
    and the `model` reject, the share with `extra_dependence`, and the median `width` over the model's."""
    weeks = read_weeks(folder)
    return (placebo(weeks, case, arms, method) for case in cases)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--arms", type=int, help="1,000 by default, or 100 with --bayes")
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--bayes", action="store_true")
    parser.add_argument("--coverage", action="store_true")
    given = parser.parse_args()
    zi.use_compile_cache()
    arms, method = given.arms or (100 if given.bayes else 1000), "bayes" if given.bayes else "ml"
    chosen = [case for case in CASES if given.only in str(case)]
    if given.coverage:
        tables = (coverage(read_weeks(given.data), case, arms, method) for case in chosen if case.model == "hmm")
    else:
        tables = rates(given.data, arms, method, chosen)
    for table in tables:
        print(table.round(3).to_string(index=False), flush=True)
