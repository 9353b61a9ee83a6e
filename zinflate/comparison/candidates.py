"""The models that suit an outcome."""

import dataclasses
from collections.abc import Iterator, Sequence

from zinflate.engines.regression.model import Model
from zinflate.errors import InputError, check_choice
from zinflate.formula.expressions import expression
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
    **options: str | float | None,
) -> Iterator[Model]:
    """Each family with each zero mechanism; with a `ceiling_formula`, the bounded ones also with a ceiling."""
    trials, name = options["trials"], outcome.strip("`")
    filled = {
        key: value.replace(PLACEHOLDER, name) if isinstance(value, str) else value
        for key, value in options.items()
    }
    terms = formula.split("~", 1)[1].replace(PLACEHOLDER, name).strip()
    for family in families or [
        key for key, kind in FAMILIES.items() if trials is not None or not kind.bounded
    ]:
        check_choice("families", family, FAMILIES)
        kind = FAMILIES[family]
        for zero in zeros or ZEROS:
            check_choice("zeros", zero, ZEROS)
            unused = [
                "ceiling_formula",
                *["trials"] * (not kind.bounded),
                *["zero_formula"] * (zero == "none"),
            ]
            own = filled | dict.fromkeys(unused + ["dispersion_formula"] * (not kind.dispersed))
            model = Model(
                f"{outcome} ~ {_with_exposure(terms, filled['trials'], kind.bounded)}", family, zero, **own
            )  # type: ignore[arg-type]
            yield model
            if filled["ceiling_formula"] and kind.bounded and zero != "none":
                yield dataclasses.replace(model, ceiling_formula=str(filled["ceiling_formula"]))


def _with_exposure(terms: str, trials: str | float | None, bounded: bool) -> str:
    """The days observed enter once: as trials for a bounded family, and as an offset for the others."""
    if not isinstance(trials, str):
        return terms
    offsets = [text for text in parse(f"~ {terms}").offsets if trials in expression(text).readers]
    if not bounded:
        quoted = trials if trials.isidentifier() else f"`{trials}`"
        return terms if offsets else f"{terms} + offset(log({quoted}))"
    kept = [
        (sign, part)
        for sign, part in summands(pieces(terms), terms)
        if part[0][len("offset(") : -1] not in offsets
    ]
    return (
        (" ".join(f"{sign} {' '.join(part)}" for sign, part in kept).removeprefix("+ ") or "1")
        if offsets
        else terms
    )
