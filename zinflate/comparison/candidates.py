"""The models that suit an outcome."""

import itertools
from collections.abc import Sequence
from typing import Any

from zinflate.engines.regression.model import Model
from zinflate.errors import InputError
from zinflate.formula.syntax import parse, pieces, summands
from zinflate_kernels.distributions import ZEROS
from zinflate_kernels.families import FAMILIES

PLACEHOLDER = "{outcome}"


def outcomes_of(formula: str) -> list[str]:
    """The outcomes before the '~', which are joined by '+'."""
    response = parse(formula.replace(PLACEHOLDER, "outcome")).response or ""
    if not response:
        raise InputError(f"The formula '{formula}' needs the outcome before its '~'.")
    return list(dict.fromkeys(" ".join(summand) for _, summand in summands(pieces(response), formula)))


def candidates(
    formula: str,
    outcome: str,
    families: Sequence[str] | None,
    zeros: Sequence[str] | None,
    options: dict[str, Any],
) -> list[Model]:
    """Each family with each zero mechanism; with a `ceiling_formula`, the bounded ones also with a ceiling."""
    name = outcome.strip("`")
    filled = {
        key: value.replace(PLACEHOLDER, name) if isinstance(value, str) else value for key, value in options.items()
    }
    own = f"{outcome} ~ {formula.split('~', 1)[1].replace(PLACEHOLDER, name).strip()}"
    suitable = [key for key, kind in FAMILIES.items() if options["trials"] is not None or not kind.bounded]
    kinds = itertools.product(families or suitable, zeros or ZEROS, [None, filled["ceiling_formula"]])
    models = (Model.adapted(own, family, zero, **filled | {"ceiling_formula": top}) for family, zero, top in kinds)
    return list(dict.fromkeys(models))
