"""A study's true models, each made ready for a design."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from zinflate import storage
from zinflate.engines.truth import AdjustableTruth, Truth
from zinflate.errors import InputError, check_choice
from zinflate.result import Fit, Result
from zinflate.studies.dependence import DEPENDENCES, OtherDependence, adjusted, keeps_dependence
from zinflate.studies.designs import Design
from zinflate.studies.people import People, people_of

ENGINES = ("regression", "hmm", "bagel")


@dataclass(frozen=True, eq=False)
class Source:
    """What trials of any size are drawn from. `dependence` is `pilot` if its people are to keep their own outcomes,
    and `auto` if they are to unless the truth states another dependence."""

    truth: Truth
    people: People | None = None
    treatment: str | None = None
    dependence: str = "model"

    @cached_property
    def ready(self) -> tuple[Truth, People | None]:
        """The truth and the people, with any outcomes that they keep adjusted to it."""
        if self.dependence == "model":
            return self.truth, self.people
        assert isinstance(self.truth, AdjustableTruth) and self.people is not None
        try:
            return adjusted(self.truth, self.people, self.treatment)
        except OtherDependence:
            if self.dependence == "pilot" or not self.people.modelled:
                raise
            return self.truth, self.people

    @property
    def keeps_outcomes(self) -> bool:
        return self.ready[1] is not self.people

    def description(self) -> str:
        """For a summary: who a pilot's people are, and where their outcomes come from."""
        if self.people is None:
            return ""
        units = f"values of '{self.people.name}'" if self.people.name else "rows"
        who = f"The pilot's {'units' if self.people.doubt else 'people'} are its {len(self.people):,} {units}."
        if not self.keeps_outcomes:
            return f"{who} Their outcomes are simulated from the model."
        drawn = "They" if self.people.site is None else "Its sites, and people within those,"
        return f"{who} {drawn} are drawn with their own outcomes, adjusted to the truth, so their dependence is kept."


class Truths:
    """The argument `truth`, by name. A single truth has the name None."""

    def __init__(self, given: Any, subject: str | None = None, dependence: str = "auto"):
        check_choice("dependence", dependence, DEPENDENCES)
        if not isinstance(subject, str | None):
            raise InputError(f"subject must be the name of a column, not a {type(subject).__name__}.")
        several = isinstance(given, Mapping) and not {"formula", "fit", "engine", "parameters"} & set(given)
        if several and not given:
            raise InputError("A study needs a truth: a fit, or a model with stated parameters.")
        self.named = {name: _arguments(own) for name, own in (given.items() if several else [(None, given)])}
        self.dependence, self._sources = dependence, dict[tuple[Any, str], Source]()
        self._pilots: dict[Any, tuple[Truth, People]] = {}
        for name, (engine, fit, stated) in self.named.items():
            if fit is not None:
                truth = _truth(engine, fit, stated, None)
                assert truth.pilot is not None
                self._pilots[name] = truth, people_of(truth.pilot, subject)
        if not self._pilots and (subject is not None or dependence == "pilot"):
            setting = "subject" if subject is not None else 'dependence="pilot"'
            raise InputError(f"{setting} is for a truth that is a fit. A stated model has no pilot.")

    def source(self, name: Any, design: Design) -> Source:
        """Checked against the design. Sizes share one, so that a term such as scale(age) means the same in all."""
        truth, people = self._pilots.get(name, (None, None))
        design.check(people)
        design = dataclasses.replace(design, dropout=0.0)
        key = name, repr((design.weeks, design.treatment) if people else dataclasses.replace(design, people=None))
        if key not in self._sources:
            source = self._of_pilot(truth, people, design) if truth and people else self._stated(name, design)
            source.truth.check_design(design.example(source.people))
            self._sources[key] = source
        return self._sources[key]

    def _stated(self, name: Any, design: Design) -> Source:
        truth = _truth(*self.named[name], design.rows(None, np.random.default_rng(0)))
        truth.randomised = frozenset(["treated", *design.covariates])
        return Source(truth)

    def _of_pilot(self, truth: Truth, people: People, design: Design) -> Source:
        truth, people = copy.copy(truth), people.first_rows(design.weeks)
        if design.treatment and not truth.reads({}, design.treatment):
            raise InputError(f"The treatment '{design.treatment}' is not in the pilot's model.")
        truth.randomised = frozenset(filter(None, [design.treatment]))
        kept = keeps_dependence(truth, people, self.dependence)
        return Source(truth, people, design.treatment, self.dependence if kept else "model")


def _arguments(given: Any) -> tuple[str, Result | None, dict[str, Any]]:
    """The engine, any fit, and what else is stated."""
    if not isinstance(given, Result | Mapping):
        raise InputError("A truth must be a fit, or a model's arguments with its parameters.")
    stated: dict[str, Any] = {"fit": given} if isinstance(given, Result) else dict(given)
    fit = stated.pop("fit", None)
    fit = storage.load(fit) if isinstance(fit, str | os.PathLike) else fit
    own = next((name for name in ENGINES if f".engines.{name}." in type(fit).__module__), None)
    if fit is not None and not (own and isinstance(fit, Fit)):
        raise InputError(f"A truth's fit must come from fit, hmm or bagel; it is a {type(fit).__name__}.")
    engine = stated.pop("engine", own or "regression")
    check_choice("The truth's engine", engine, [own] if own else ENGINES)
    if not isinstance(stated.get("parameters", {}), Mapping):
        raise InputError("parameters must map each part to its terms' values.")
    return engine, fit, stated


def _truth(engine: str, fit: Result | None, stated: Mapping[str, Any], template: pd.DataFrame | None) -> Truth:
    return import_module(f"zinflate.engines.{engine}.truth").truth_of(fit, stated, template)
