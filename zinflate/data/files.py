"""Read a table from wherever the user has it."""

import os
from pathlib import Path

import pandas as pd

from zinflate.errors import InputError, suggestion

Source = pd.DataFrame | str | os.PathLike[str]
EXAMPLES = Path(__file__).parents[1] / "examples"


def read(data: Source) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str) and data.startswith("example:"):
        name, known = data.removeprefix("example:"), sorted(path.stem for path in EXAMPLES.glob("*.csv"))
        if name not in known:
            raise InputError(f"No example '{name}'; there are {', '.join(known)}.{suggestion(name, known)}")
        data = EXAMPLES / f"{name}.csv"
    if not Path(data).is_file():
        raise InputError(f"There is no file '{data}'.")
    return pd.read_csv(Path(data))
