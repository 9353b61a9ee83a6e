"""Settings that a model has no use for: refused if the user gave them, and reset if a refit inherited them."""

import dataclasses
from collections.abc import Collection
from typing import Any

from zinflate.engines.hmm.specification import Specification
from zinflate.errors import InputError
from zinflate.formula.design import columns_of


def settled(given: Specification, chosen: Collection[str]) -> Specification:
    """`chosen` names the arguments that the user gave."""
    bayes, needs_bayes = given.method == "bayes", 'method="bayes"'
    # Each setting's default, whether this model uses it, and what it needs.
    settings: dict[str, tuple[Any, object, str]] = {
        "prior_scale": (1.0, bayes, needs_bayes),
        "lasso": (1.0, bayes and columns_of(given.terms["zero"]), f"{needs_bayes} and a term in the zero part"),
        "chains": (4, bayes, needs_bayes),
        "draws": (None, bayes, needs_bayes),
        "change_shape": ("linear", given.change_point is not None, "a change_point"),
        "amount_family": ("lognormal", given.amount is not None, "an amount"),
        "log_lags": (False, given.model == "lagged", 'model="lagged"'),
    }
    for name, (default, used, need) in settings.items():
        if not used and getattr(given, name) != default:
            if name in chosen:
                raise InputError(f"{name} needs {need}.")
            given = dataclasses.replace(given, **{name: default})
    if given.model != "hmm" and given.subject_effects and "subject_effects" in chosen:
        raise InputError('subject_effects needs model="hmm".')
    return given
