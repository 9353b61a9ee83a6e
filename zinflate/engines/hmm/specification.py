"""The model that the user asked for, checked once."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from zinflate.errors import InputError, check_choice, check_whole
from zinflate.formula.syntax import Formula, parse
from zinflate.inference.choices import check_errors
from zinflate.sampling import Settings
from zinflate.storage import earlier, stored
from zinflate_kernels.distributions import ZEROS, Distribution
from zinflate_kernels.families import FAMILIES
from zinflate_kernels.hmm.markov import AMOUNT_FAMILIES

MAX_STATES = 8
PREVIOUS = "previous"
LAGS = ("previous_count", "previous_count2")
MODELS = {"hmm": "Hidden Markov model", "lagged": "Lagged regression", "ar_error": "AR-error regression"}
CHANGE_SHAPES = {
    "step": ["post"],
    "linear": ["post", "post_weeks"],
    "quadratic": ["post", "post_weeks", "I(post_weeks^2)"],
}


_RESULT_COLUMNS = {"state", "effect", "origin", "destination", "estimate", "lower", "upper", "lag", "pairs"}


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_seed(seed: int) -> int:
    check_whole("seed", seed, 0)
    return seed


@stored("hmm.specification")
@dataclass(frozen=True)
class Specification:
    """The arguments of `zinflate.hmm`, which describes them."""

    formula: str
    subject: str
    time: str
    family: str | None
    zero: str
    zero_formula: str | None
    trials: str | float | None
    transition: str
    change_point: float | str | tuple[float, ...] | None
    change_shape: str
    states: int
    order: int
    subject_effects: bool
    emission_lag: int
    amount: str | None
    amount_family: str
    model: str
    log_lags: bool
    step: float | None
    method: str
    prior: str
    prior_scale: float
    lasso: float
    seed: int
    chains: int
    draws: int | None
    device: str
    errors: str = field(default="jackknife", metadata=earlier("model"))
    cluster: str | None = None

    def __post_init__(self) -> None:
        check_choice("device", self.device, ("auto", "cpu", "gpu", "all"))
        check_errors(self.errors, self.cluster)
        check_choice("family", self.distribution.family, FAMILIES)
        choices: dict[str, Iterable[str]] = {
            "zero": ZEROS,
            "model": MODELS,
            "method": ("bayes", "ml"),
            "prior": ("default", "paper"),
            "change_shape": CHANGE_SHAPES,
            "amount_family": AMOUNT_FAMILIES,
        }
        for name, allowed in choices.items():
            check_choice(name, getattr(self, name), allowed)
        check_whole("states", self.states, 2, MAX_STATES)
        check_whole("order", self.order, 1, 2)
        check_whole("emission_lag", self.emission_lag, 0, 1)
        for name in ("subject_effects", "log_lags"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        for name in ("prior_scale", "lasso", "step"):
            value = getattr(self, name)
            if not (is_number(value) and value > 0) and (name, value) != ("step", None):
                raise InputError(f"{name} must be a positive number, not {value!r}.")
        if isinstance(self.change_point, list | tuple | range | np.ndarray):
            object.__setattr__(self, "change_point", tuple(np.ravel(self.change_point).tolist()))
        given = self.change_point
        times = given if isinstance(given, tuple) else (given,)
        if given not in (None, "unknown") and not (times and all(map(is_number, times))):
            raise InputError(f'change_point must be a time, a list of times or "unknown", not {given!r}.')
        self._check_combinations()
        # Both check their arguments as they are made.
        _ = self.formulas, self.settings

    def _check_combinations(self) -> None:
        family = self.distribution.family
        if self.subject == self.time:
            raise InputError(f"subject and time are the same column, '{self.time}'.")
        if taken := _RESULT_COLUMNS.intersection([self.subject, self.time]):
            raise InputError(f"The results have a column '{taken.pop()}' of their own. Rename yours.")

        if self.distribution.bounded and self.trials is None:
            raise InputError(f"The {family} family needs trials: a column or a number.")
        if self.trials is not None and not self.distribution.bounded:
            raise InputError(f"The {family} family takes no trials. Add offset(log(...)) to the formula.")
        if self.zero_formula is not None and self.zero == "none":
            raise InputError('zero_formula needs zero="inflated" or zero="hurdle".')
        if self.model != "hmm" and (self.amount is not None or self.emission_lag or self.states != 2):
            raise InputError(f'model="{self.model}" has no states, so it takes no states, amount or emission_lag.')
        if self.prior == "paper" and (self.method != "bayes" or self.states != 2):
            raise InputError('prior="paper" is for two states and method="bayes".')
        if self.prior == "paper" and self.subject_effects and isinstance(self.change_point, str | tuple):
            raise InputError('prior="paper" with subject effects needs a known change_point.')

    @property
    def distribution(self) -> Distribution:
        default = "negbin" if self.trials is None else "betabinomial"
        return Distribution(default if self.family is None else self.family, self.zero)

    @property
    def formulas(self) -> dict[str, Formula]:
        """The formula of each part, as the user wrote it."""
        mean = parse(self.formula)
        if mean.response is None:
            raise InputError(f"The formula '{self.formula}' needs the count before its '~'.")
        zero = "~ 1" if self.zero == "none" else self.zero_formula or "~ ."
        formulas = {
            "mean": mean,
            "zero": parse(zero, mean.fixed),
            "transition": parse(self.transition, mean.fixed),
        }
        for part, formula in formulas.items():
            if formula.random:
                raise InputError(f"The {part} formula takes no random terms here. Use subject_effects.")
            if part != "mean" and (formula.response or formula.offsets):
                raise InputError(f'The {part} formula takes no response and no offset. Write it like "~ x".')
        return formulas

    @property
    def terms(self) -> dict[str, str]:
        """The fixed terms of each part, with those that the model adds."""
        terms = {part: formula.fixed for part, formula in self.formulas.items()}
        change = CHANGE_SHAPES[self.change_shape] if self.change_point is not None else []
        if self.model == "hmm":
            return terms | {"transition": _joined(PREVIOUS, *change, terms["transition"])}
        lags = LAGS[: self.order] if self.model == "lagged" else ()
        return {"mean": _joined(*lags, *change, terms["mean"], terms["transition"]), "zero": terms["zero"]}

    @property
    def settings(self) -> Settings:
        return Settings(seed=self.seed, chains=self.chains, draws=self.draws)

    @property
    def label(self) -> str:
        """A short name for a table of models."""
        law = f"{self.distribution.family}{'' if self.zero == 'none' else ' ' + self.zero}"
        if self.model != "hmm":
            return f"{self.model}({self.order}) {law}"
        extras = ["order 2"] * (self.order == 2) + ["subject effects"] * self.subject_effects
        return ", ".join([f"{self.states}-state {law}", *extras, *["paper prior"] * (self.prior == "paper")])


def _joined(*terms: str) -> str:
    return " + ".join(terms).replace("+ - ", "- ")
