"""A study file: TOML whose keys are the arguments of `zinflate.study`, with an optional `[power]` table."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zinflate.errors import InputError, check_choice

_KEYS = ("truth", "design", "candidates", "effect", "subject", "dependence", "replicates", "seed", "power")


def read_plan(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's settings. A saved fit that it names is found from the file's own folder."""
    try:
        plan = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot open '{path}': {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"'{path}' is not TOML in UTF-8: {error}.") from None
    for key in plan:
        check_choice("A key of a study file", key, _KEYS)
    if not isinstance(plan.get("truth"), Mapping) or not isinstance(plan.get("power", {}), Mapping):
        raise InputError(f"'{path}' needs a [truth] table, and power must be a table too.")
    for key in plan.get("power", {}):
        check_choice("A key of [power]", key, ("term", "effect", "target"))
    for truth in [plan["truth"], *plan["truth"].values()]:
        if isinstance(truth, dict) and isinstance(truth.get("fit"), str):
            truth["fit"] = Path(path).parent / truth["fit"]
    return plan
