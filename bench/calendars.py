"""Time `tlfb` on simulated calendars against reading them: python bench/calendars.py [ROWS]

The target is that aggregating takes at most three times as long as reading the CSV file.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from harness import machine, report, timed

import zinflate as zi

SUBSTANCES = ["alcohol", "amphetamine", "benzodiazepine", "cocaine", "heroin", "methadone", "opioid", "thc"]
DAYS = 200
Case = tuple[pd.DataFrame, dict[str, Any]]


def events(rows: int, rng: np.random.Generator) -> Case:
    """Uses of eight substances and a union, with day numbers and windows."""
    people = rows // 100
    person, day = np.divmod(np.sort(rng.integers(0, people * DAYS, rows)), DAYS)
    substance = pd.Index(SUBSTANCES)[rng.integers(0, len(SUBSTANCES), rows)]
    subjects = pd.DataFrame({"id": np.arange(people), "first_day": -28, "last_day": DAYS - 29, "age": 30})
    options = {"subjects": subjects, "unions": {"any_opioid": "heroin,methadone,opioid"}}
    return pd.DataFrame({"id": person, "day": day - 28, "substance": substance}), options


def diary(rows: int, rng: np.random.Generator) -> Case:
    """A row a day with an amount, with text ids and dates; one day in fifty is reported twice."""
    unique = rows * 49 // 50
    cell = np.sort(np.append(np.arange(unique), rng.integers(0, unique, rows - unique)))
    person, day = np.divmod(cell, DAYS)
    ids = pd.Index([f"P{number:06d}" for number in range(person[-1] + 1)])
    dates = pd.date_range("2020-01-01", periods=1000 + DAYS).strftime("%m/%d/%Y")
    amount = (rng.poisson(3, unique) * (rng.random(unique) < 0.3))[cell]
    table = pd.DataFrame({"id": ids[person], "date": dates[person % 1000 + day], "amount": amount})
    return table, {"day0": "first"}


def shuffled_diary(rows: int, rng: np.random.Generator) -> Case:
    table, options = diary(rows, rng)
    return table.iloc[rng.permutation(rows)], options


def main(rows: int) -> None:
    print(f"{rows:,} rows on {machine()}")
    for make in (events, diary, shuffled_diary):
        table, options = make(rows, np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "calendar.csv"
            written = pyarrow.Table.from_pandas(table, preserve_index=False)
            pyarrow.csv.write_csv(written, path, pyarrow.csv.WriteOptions(quoting_style="none"))
            reading, table = timed(partial(zi.read, path))
            reading_in_pandas, _ = timed(partial(pd.read_csv, path))
        summing, _ = timed(partial(zi.tlfb, table, **options))
        report(f"tlfb: {make.__name__}", summing, "zi.read", reading, 1 / 3)
        report(f"tlfb: {make.__name__}", summing, "pd.read_csv", reading_in_pandas, 1 / 3)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
