"""`zinflate.compare`."""

import dataclasses
import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from zinflate import device as devices
from zinflate.comparison import tests
from zinflate.comparison.candidates import candidates
from zinflate.comparison.nesting import nesting
from zinflate.comparison.ranking import LEVEL, Entry, Tested, rank
from zinflate.comparison.result import Comparison
from zinflate.data.files import read
from zinflate.engines.regression import wording
from zinflate.engines.regression.likelihood_fit import fit_sample
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.sample import NotIdentified, Sample, select
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.formula.spellings import outcomes
from zinflate.progress import progress
from zinflate.result import Result
from zinflate.runtime import float64
lazy from zinflate.engines.hmm.ranking import rank as rank_series
lazy from zinflate.engines.regression.bayes.fit import fit_posterior

_SETTLED = 0.001


@float64
def compare(
    models: str | Sequence[Result] | Mapping[str, Result],
    data: Any = None,
    *,
    trials: str | float | None = None,
    families: Sequence[str] | None = None,
    zeros: Sequence[str] | None = None,
    zero_formula: str | None = "~ .",
    dispersion_formula: str | None = "~ 1",
    ceiling_formula: str | None = None,
    weights: str | None = None,
    integration: str = "auto",
    errors: str = "jackknife",
    cluster: str | None = None,
    penalty: str = "auto",
    method: str = "ml",
    seed: int = 0,
    device: str = "auto",
) -> Result:
    """Fit and rank every distribution that suits an outcome, or rank the given fits.

    Args:
        models: A formula, a list of fits, or fits by name. A formula may join several outcomes by `+`,
            and `{outcome}` in any formula stands for each one's name.
        trials: The days observed. Bounded families take it as trials, and the others as an offset.
        families, zeros: Narrow the candidates.
        ceiling_formula: Also fit each bounded model that has a zero part with this ceiling.

    The other arguments are those of `zinflate.fit`.
    """
    check_whole("seed", seed, 0)
    check_choice("method", method, ("ml", "bayes"))
    check_choice("device", device, ("auto", "cpu", "gpu"))
    if method == "bayes" and penalty != "auto":
        raise InputError("penalty needs method ml. Under bayes, the priors hold the zero part.")
    options = {
        "trials": trials, "weights": weights, "integration": integration, "zero_formula": zero_formula,
        "dispersion_formula": dispersion_formula, "ceiling_formula": ceiling_formula, "errors": errors,
        "cluster": cluster, "penalty": penalty,
    }  # fmt: skip
    with devices.using(device):
        if not isinstance(models, str):
            _refuse_unused(options | {"data": data, "families": families, "zeros": zeros, "method": method})
            return _compare_fits(models, seed)
        if data is None:
            raise InputError("compare needs data to fit a formula to.")
        families, zeros = ([choice] if isinstance(choice, str) else choice for choice in (families, zeros))
        frame = read(data)
        wanted = [m for each in outcomes(models) for m in candidates(models, each, frame, families, zeros, options)]
        return _compare_candidates(wanted, frame, method, seed)


def _refuse_unused(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        default = inspect.signature(compare).parameters[name].default
        if not (value is default or (isinstance(value, str) and value == default)):
            raise InputError(f"{name} is for a formula. Given fits are compared as they are, so set it in each fit.")


def _compare_candidates(models: list[Model], frame: pd.DataFrame, method: str, seed: int) -> Comparison:
    # Every candidate for an outcome loses the rows that any of them cannot use.
    kin = {model.outcome: [other for other in models if other.outcome == model.outcome] for model in models}
    finished = itertools.count(1)

    def attempt(model: Model) -> Entry:
        label = wording.distribution_name(model.distribution)
        try:
            return Entry(model, label, _fit(select(model, frame, kin[model.outcome]), method, seed))
        except NotIdentified as error:
            return Entry(model, label, None, str(error))
        finally:
            update(completed=next(finished))

    with progress("Fitting candidates", len(models)) as update:
        entries = devices.side_by_side(attempt, models)
        if all(entry.fit is None for entry in entries):
            raise InputError(entries[0].refusal)
        tested = devices.side_by_side(lambda pair: _test(pair, seed, simplify=True), _pairs(entries))
    return rank(entries, [row for row in tested if row])


def _fit(sample: Sample, method: str, seed: int) -> RegressionFit:
    if method == "ml":
        return fit_sample(sample, seed)
    return fit_posterior(sample, {}, seed, None, None)


def _compare_fits(given: Sequence[Result] | Mapping[str, Result], seed: int) -> Result:
    fits: list[Any] = list(
        given.values() if isinstance(given, Mapping) else given if isinstance(given, Sequence) else []
    )
    if not fits or not all(isinstance(fit, Result) for fit in fits):
        raise InputError("compare takes a formula, or a list of fits.")
    if not all(isinstance(fit, RegressionFit) for fit in fits):
        return rank_series(given)
    labels = (
        list(given) if isinstance(given, Mapping) else [wording.distribution_name(f.model.distribution) for f in fits]
    )
    labels = [f"{label} ({i + 1})" if labels.count(label) > 1 else str(label) for i, label in enumerate(labels)]
    entries = [Entry(fit.model, label, fit) for fit, label in zip(fits, labels, strict=True)]
    return rank(entries, [row for pair in _pairs(entries) if (row := _test(pair, seed, simplify=False))])


def _pairs(entries: list[Entry]) -> list[tuple[Entry, Entry]]:
    """The pairs that can be tested, the smaller model first. Fits that cannot be ranked together are refused."""
    fitted = sorted((entry for entry in entries if entry.fit), key=lambda entry: entry.fit.n_params)  # type: ignore[union-attr]
    pairs = []
    for first, second in itertools.combinations(fitted, 2):
        assert first.fit and second.fit
        if first.model.outcome == second.model.outcome:
            _check_comparable(first.fit, second.fit, f"'{first.label}' and '{second.label}'")
            if all(fit.converged and fit.data is not None and not fit.bayes for fit in (first.fit, second.fit)):
                pairs.append((first, second))
    return pairs


def _check_comparable(one: RegressionFit, other: RegressionFit, both: str) -> None:
    if one.fingerprint != other.fingerprint:
        raise InputError(
            f"{both} were fitted to different rows ({one.n_obs:,} and {other.n_obs:,}), so their likelihoods cannot "
            "be compared. Drop the rows with missing values first."
        )
    if bool(one.bayes) != bool(other.bayes) or (one.bayes and other.bayes and one.bayes.unit != other.bayes.unit):
        raise InputError(f"{both} cannot be ranked together: they need one method and, under bayes, the same subjects.")
    if one.model.cluster != other.model.cluster:
        raise InputError(f"{both} have different independent units. Give both the same cluster.")
    if one.integration and other.integration and one.integration.method != other.integration.method:
        raise InputError(
            f"{both} were integrated to different accuracy. Fit both with integration laplace, or both exactly."
        )


def _test(pair: tuple[Entry, Entry], seed: int, simplify: bool) -> Tested | None:
    """With `simplify`, only single additions are tested, and none by bootstrap."""
    first, second = pair
    small, large = first.fit, second.fit
    assert small and large
    if (nested := nesting(small, large)) is None:
        own = first.contributions, second.contributions
        found = tests.vuong(small, large, (own[0], own[1])) if own[0] and own[1] else None
        return found and Tested(first, second, second.label, found)
    parts = [part for part in nested.added if part != "variance"]
    if small.n_params == large.n_params or (simplify and len(parts) != 1):
        return None
    # The part as a constant tests the same null. If that settles it, a long bootstrap is spared.
    several = nested.boundaries > 1 and len(parts) == 1
    constant = _with_constant_part(small, large, parts[0], seed) if several else None
    if constant and constant.p < (LEVEL if simplify else _SETTLED):
        return Tested(first, second, f"{second.label}, constant {parts[0]} part", constant)
    whole = tests.likelihood_ratio(small, large, nested, None if simplify else seed)
    # A constant misses a part that acts on some rows only.
    if constant and simplify and whole.p > LEVEL:
        return Tested(first, second, f"{second.label}, constant {parts[0]} part", constant)
    return Tested(first, second, second.label, whole)


def _with_constant_part(small: RegressionFit, large: RegressionFit, part: str, seed: int) -> tests.Test | None:
    # A likelihood ratio needs the maximum, which a constant part reaches without a penalty.
    model = dataclasses.replace(large.model, **{f"{part}_formula": "~ 1", "penalty": "auto"})
    constant = fit_sample(select(model, large.sample.rows.frame, [large.model]), seed)
    nested = nesting(small, constant) if constant.converged else None
    return tests.likelihood_ratio(small, constant, nested, seed) if nested and nested.boundaries == 1 else None
