"""What the user asked to fit, checked and with its defaults filled in."""

import dataclasses
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from zinflate.errors import InputError, check_choice
from zinflate.formula.expressions import expression
from zinflate.formula.spellings import respelled
from zinflate.formula.syntax import Formula, parse, pieces, quoted, summands
from zinflate.inference.choices import PENALTIES, check_errors
from zinflate.storage import earlier, stored
from zinflate_kernels.distributions import ZEROS, Distribution
from zinflate_kernels.families import FAMILIES

INTEGRATIONS = ("auto", "quadrature", "laplace")
_DEFAULT_FORMULAS = {"zero": "~ .", "dispersion": "~ 1"}


@stored("regression.model")
@dataclass(frozen=True)
class Model:
    """The arguments of `zinflate.fit` that describe the model."""

    formula: str
    family: str
    zero: str = "none"
    zero_formula: str | None = None
    dispersion_formula: str | None = None
    ceiling_formula: str | None = None
    trials: str | float | None = None
    weights: str | None = None
    integration: str = "auto"
    errors: str = field(default="jackknife", metadata=earlier("model"))
    cluster: str | None = None
    penalty: str = field(default="auto", metadata=earlier("none"))

    def __post_init__(self) -> None:
        check_choice("family", self.family, FAMILIES)
        check_choice("zero", self.zero, ZEROS)
        check_choice("integration", self.integration, INTEGRATIONS)
        check_errors(self.errors, self.cluster)
        check_choice("penalty", self.penalty, PENALTIES)
        if self.penalty == "weak" and self.zero == "none":
            raise InputError("penalty weak holds the zero part, but zero is 'none'. Set zero to inflated or hurdle.")
        self._check_trials()
        if not isinstance(self.weights, str | None):
            raise InputError("weights must be the name of a column.")
        if self.ceiling_formula is not None and not (self.distribution.bounded and self.zero != "none"):
            raise InputError("ceiling_formula needs a family with trials, and zero set to inflated or hurdle.")
        unused = {
            "zero": "zero is 'none'. Set zero to inflated or hurdle",
            "dispersion": f"the {self.family} family has none",
        }
        for part, reason in unused.items():
            text = getattr(self, f"{part}_formula")
            if part not in self.distribution.parts and text and parse(text, "1") != parse(_DEFAULT_FORMULAS[part], "1"):
                raise InputError(f"{part}_formula was given, but {reason}.")
        if self.formulas["mean"].response is None:
            raise InputError(f"The formula '{self.formula}' needs the outcome before its '~'.")

    @classmethod
    def stated(cls, arguments: Mapping[str, Any], frame: pd.DataFrame | None) -> Model:
        """The model of a user's arguments, which may be spelt as in R."""
        own = respelled({"zero": "none", **arguments}, frame)
        return cls(**own | {"family": own.get("family") or default_family(own.get("trials"))})

    @classmethod
    def adapted(cls, formula: str, family: str, zero: str, **options: Any) -> Model:
        """A model from arguments meant for several distributions, less those that this one has no use for.

        The days observed enter once: as trials for a bounded family, and as an offset for the others.
        """
        check_choice("family", family, FAMILIES)
        kind, trials = FAMILIES[family], options.get("trials")
        if isinstance(trials, str):
            formula = _with_exposure(formula, trials, kind.bounded)
        useless = {
            "trials": not kind.bounded,
            "zero_formula": zero == "none",
            "dispersion_formula": not kind.dispersed,
            "ceiling_formula": zero == "none" or not kind.bounded,
            "penalty": zero == "none" and options.get("penalty") == "weak",
        }
        return cls(formula, family, zero, **{name: value for name, value in options.items() if not useless.get(name)})

    def changed(self, arguments: Mapping[str, Any], frame: pd.DataFrame | None = None) -> Model:
        """With these arguments replaced, less the formulas of parts that it then lacks."""
        merged = dataclasses.asdict(self) | respelled(arguments, frame, dataclasses.asdict(self))
        model = Model.adapted(**merged)
        # An offset that stood beside the trials was meant.
        stays_bounded = self.distribution.bounded and model.distribution.bounded
        return dataclasses.replace(model, formula=merged["formula"]) if stays_bounded else model

    @property
    def distribution(self) -> Distribution:
        return Distribution(self.family, self.zero, self.ceiling_formula is not None)

    @property
    def outcome(self) -> str:
        return str(self.formulas["mean"].response).strip("`")

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        """Each part's formula. Random terms that share a tag and a group are correlated."""
        mean = parse(self.formula)
        mean = _tagged(mean, "mean")
        found = {"mean": mean}
        for part in self.distribution.parts[1:]:
            text = getattr(self, f"{part}_formula") or _DEFAULT_FORMULAS[part]
            formula = _tagged(parse(text if "~" in str(text) else f"~ {text}", mean.fixed), part)
            if formula.response is not None:
                raise InputError(f"{part}_formula must have nothing before its '~', not '{formula.response}'.")
            found[part] = dataclasses.replace(formula, random=mean.random * formula.inherits + formula.random)
        return found

    def _check_trials(self) -> None:
        if self.distribution.bounded and self.trials is None:
            raise InputError(f"The {self.family} family needs trials: a column or a number, such as days asked about.")
        if self.trials is None:
            return
        if not self.distribution.bounded:
            raise InputError(
                f"The {self.family} family takes no trials. Use binomial or betabinomial, or add "
                f"offset(log({self.trials})) to the formula."
            )
        if not isinstance(self.trials, str) and not (
            isinstance(self.trials, numbers.Real) and float(self.trials).is_integer() and float(self.trials) > 0
        ):
            raise InputError("trials must be the name of a column, or a whole number above 0.")


def _tagged(formula: Formula, part: str) -> Formula:
    random = (dataclasses.replace(term, tag=term.tag or f"{part} {i}") for i, term in enumerate(formula.random))
    return dataclasses.replace(formula, random=tuple(random))


def _with_exposure(formula: str, trials: str, bounded: bool) -> str:
    offsets = [f"offset({text})" for text in parse(formula).offsets if trials in expression(text).readers]
    if not bounded:
        return formula if offsets else f"{formula} + offset(log({trials if '`' in trials else quoted(trials)}))"
    if not offsets:
        return formula
    split = pieces(formula)
    response, terms = split[: split.index("~")], split[split.index("~") + 1 :]
    kept = " ".join(f"{sign} {' '.join(part)}" for sign, part in summands(terms, formula) if part[0] not in offsets)
    return f"{' '.join(response)} ~ {kept.removeprefix('+ ') or 1}"


def default_family(trials: object) -> str:
    return "negbin" if trials is None else "betabinomial"
