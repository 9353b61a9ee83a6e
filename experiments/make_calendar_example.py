"""Simulate the packaged examples `calendar` and `calendar_subjects`.

A two-arm trial with four weeks of recall before randomisation and twelve weeks after. For each substance
some people never use; the others have their own daily chance of use, which falls after randomisation, and
further under treatment. A quarter drop out. The calendar lists use only.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from zinflate.data.files import EXAMPLES
from zinflate.output.export import export

PEOPLE = 150
DAYS = np.arange(-28, 84)
# Share who ever use, log-odds of use on a baseline day, its change under treatment, mean amount above one.
SUBSTANCES = {
    "alcohol": (0.65, -1.4, -0.3, 3.0),
    "cannabis": (0.45, -1.2, 0.0, 1.0),
    "cocaine": (0.55, -1.0, -0.9, 0.5),
}


def main() -> None:
    rng = np.random.default_rng(3)
    ids = np.array([f"{number:03d}" for number in range(1, PEOPLE + 1)])
    treated, male = rng.permutation(PEOPLE) % 2, rng.binomial(1, 0.6, PEOPLE)
    randomised = np.datetime64("2024-02-01") + rng.integers(0, 300, PEOPLE)
    last_day = np.where(rng.random(PEOPLE) < 0.25, rng.integers(10, DAYS[-1], PEOPLE), DAYS[-1])
    subjects = {
        "id": ids,
        "arm": np.where(treated, "treatment", "control"),
        "age": rng.integers(19, 62, PEOPLE),
        "male": male,
        "rand_date": randomised,
        "first_date": randomised + DAYS[0],
        "last_date": randomised + last_day,
    }

    uses = []
    for substance, (share, usual, effect, extra) in SUBSTANCES.items():
        own = usual + 0.3 * male + rng.normal(0, 1, PEOPLE)
        chance = expit(own[:, None] + (DAYS >= 0) * (-0.5 + effect * treated[:, None]))
        chance *= (rng.random(PEOPLE) < share)[:, None] & (last_day[:, None] >= DAYS)
        person, day = np.nonzero(rng.random(chance.shape) < chance)
        rows = {"id": ids[person], "date": randomised[person] + DAYS[day], "substance": substance}
        uses.append(pd.DataFrame(rows | {"amount": 1 + rng.poisson(extra, len(day))}))

    export(pd.concat(uses).sort_values(["id", "date", "substance"]), EXAMPLES / "calendar.csv")
    export(pd.DataFrame(subjects), EXAMPLES / "calendar_subjects.csv")


if __name__ == "__main__":
    main()
