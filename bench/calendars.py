"""Time `tlfb` on simulated calendars against reading them: python bench/calendars.py [ROWS]

The target is that aggregating takes at most three times as long as reading the CSV file. Times are CPU
seconds, the best of three.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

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


def best(job: Callable[[], object]) -> float:
    def once() -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    return min(once() for _ in range(3))


def main(rows: int) -> None:
    print(f"{rows:,} rows{'zi.read':>14}{'pandas':>8}{'tlfb':>8}   tlfb / faster read")
    for make in (events, diary, shuffled_diary):
        table, options = make(rows, np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "calendar.csv"
            written = pyarrow.Table.from_pandas(table, preserve_index=False)
            pyarrow.csv.write_csv(written, path, pyarrow.csv.WriteOptions(quoting_style="none"))
            ours, theirs = best(partial(zi.read, path)), best(partial(pd.read_csv, path))
            summed = best(partial(zi.tlfb, zi.read(path), **options))
        print(f"{make.__name__:<21}{ours:8.2f}{theirs:8.2f}{summed:8.2f}{summed / min(ours, theirs):8.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
