"""The true value of each quantity that a candidate regression estimates."""

import itertools
from collections.abc import Collection, Mapping

import numpy as np

from zinflate.engines.matching import Columns, Predictor, mixed_parts, true_coefficients, unlike_parts
from zinflate.engines.regression.quantities import quantities
from zinflate.engines.regression.terms import Terms, group_codes, offsets
from zinflate.engines.truth import Label
from zinflate.formula.expressions import expression
from zinflate.formula.rows import Rows


def true_values(
    truth: Terms, values: Mapping[Label, float], candidate: Terms, rows: Rows, randomised: Collection[str]
) -> dict[Label, float]:
    """NaN where a quantity has no counterpart in the truth."""
    laws = truth.model.distribution, candidate.model.distribution
    if laws[0] == laws[1] and truth.model.formulas == candidate.model.formulas and truth.labels == candidate.labels:
        return dict(values)
    unlike, mixed, found = unlike_parts(*laws), mixed_parts(*laws), dict[Label, float]()
    predictors: dict[str, Predictor] = {
        part: (Columns.of(design, rows), np.array([values[part, name] for name in design.names]))
        for part, design in truth.designs.items()
    }
    true_offsets, own_offsets = offsets(truth.model, rows), offsets(candidate.model, rows)
    for part, design in candidate.designs.items():
        target = dict(predictors)
        if part not in unlike:
            # Where the offsets differ, the candidate's terms must make up the difference.
            (matrix, sources), coefficients = predictors[part]
            shift = true_offsets.get(part, 0.0) - own_offsets.get(part, np.zeros(len(rows)))
            texts = (text for terms in (truth, candidate) for text in terms.model.formulas[part].offsets)
            made_from = {name for text in texts for name in expression(text).readers}
            target[part] = Columns(np.vstack([matrix, shift]), [*sources, made_from]), np.append(coefficients, 1.0)
        own = Columns.of(design, rows)
        true = true_coefficients(target, None if part in unlike else part, own, part in mixed, randomised)
        found |= {(part, term): float(value) for term, value in zip(design.names, true, strict=True)}
    return found | _random(truth, values, candidate, rows, unlike)


def _random(
    truth: Terms, values: Mapping[Label, float], candidate: Terms, rows: Rows, unlike: set[str]
) -> dict[Label, float]:
    """Effects are the same if they have the same part, groups and slope."""

    def effects(terms: Terms) -> list[tuple[str, str, str, np.ndarray]]:
        found = []
        for grouping, slopes in zip(terms.groupings, terms.covariates(rows).slopes, strict=True):
            codes = group_codes(rows, grouping.columns)[0]
            groups = np.unique(codes, return_index=True)[1][codes]
            pairs = zip(grouping.effects, slopes, strict=True)
            found += [(grouping.name, effect.label, effect.part, np.stack([groups, slope])) for effect, slope in pairs]
        return found

    true, own = effects(truth), effects(candidate)
    twins = {
        (group, label): (true_group, true_label)
        for group, label, part, form in own
        for true_group, true_label, true_part, true_form in true
        if part == true_part and np.array_equal(form, true_form)
    }
    varying = {(group, label): part for group, label, part, _ in true if values[f"sd by {group}", label]}
    lacking = {part for key, part in varying.items() if key not in twins.values()}
    # With one effect left out and another put in, the two models divide that part's variation in other ways.
    unlike = unlike | {part for group, label, part, _ in own if (group, label) not in twins and part in lacking}
    usable = {(group, label) for group, label, part, _ in own if part not in unlike}
    found = {(q.part, q.term): np.nan for q in quantities(candidate) if q.kind != "coef"}
    for group, label in usable:
        twin = twins.get((group, label))
        found[f"sd by {group}", label] = values[f"sd by {twin[0]}", twin[1]] if twin else 0.0
    for first, second in itertools.permutations([key for key in usable if twins.get(key) in varying], 2):
        if first[0] == second[0] and (name := (f"corr by {first[0]}", f"{first[1]}, {second[1]}")) in found:
            part, one, other = f"corr by {twins[first][0]}", twins[first][1], twins[second][1]
            found[name] = values.get((part, f"{one}, {other}"), values.get((part, f"{other}, {one}"), 0.0))
    return found
