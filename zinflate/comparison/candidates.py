"""The models that suit an outcome."""

import itertools
from collections.abc import Sequence
from typing import Any

import pandas as pd

from zinflate.engines.regression.model import Model
from zinflate.formula.spellings import outcome_columns, respelled
from zinflate.formula.syntax import sides
from zinflate_kernels.distributions import ZEROS
from zinflate_kernels.families import FAMILIES

PLACEHOLDER = "{outcome}"


def candidates(
    formula: str,
    outcome: str,
    frame: pd.DataFrame,
    families: Sequence[str] | None,
    zeros: Sequence[str] | None,
    options: dict[str, Any],
) -> list[Model]:
    """Each family with each zero mechanism; with a `ceiling_formula`, the bounded ones also with a ceiling."""
    name, given = outcome.strip("`"), options | {"formula": f"{outcome} ~ {sides(formula)[1]}"}
    filled = {key: text.replace(PLACEHOLDER, name) if isinstance(text, str) else text for key, text in given.items()}
    own = respelled(filled, frame, taken=outcome_columns(formula))
    suitable = [key for key, kind in FAMILIES.items() if own["trials"] is not None or not kind.bounded]
    # A logical outcome settles the family.
    suitable = [own["family"]] if "family" in own else suitable
    kinds = itertools.product(families or suitable, zeros or ZEROS, [None, own["ceiling_formula"]])
    changes = (
        respelled({"family": family, "zero": zero, "ceiling_formula": top}, frame, own) for family, zero, top in kinds
    )
    return list(dict.fromkeys(Model.adapted(**own | change) for change in changes))
