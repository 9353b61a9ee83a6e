"""A fit's summary, and what its report adds."""

import numpy as np
import pandas as pd

from zinflate.engines.regression import wording
from zinflate.formula.design import INTERCEPT
from zinflate.inference import wording as error_wording
from zinflate.output.document import ABSENT, Block, Heading, Note, Plot, interval, number, p_value
lazy from zinflate.engines.regression import effects, plots
lazy from zinflate.engines.regression.result import RegressionFit

MOST_EFFECTS_REPORTED = 12


def title(fit: RegressionFit) -> str:
    name = wording.capitalised(wording.distribution_name(fit.model.distribution))
    return f"{name} regression of {fit.model.outcome}{'' if fit.converged else ': NOT CONVERGED'}"


def summary_blocks(fit: RegressionFit) -> list[Block]:
    groups = "".join(f", {grouping.count:,} groups of {grouping.name}" for grouping in fit.terms.groupings)
    blocks: list[Block] = [Note(f"The fit did not converge; do not report it. {fit.failure}")] * bool(fit.failure)
    blocks.append(f"{fit.model.formula}\n{fit.n_obs:,} rows{groups}")
    blocks += [Note(message) for message in fit.flags.values()]
    coefficients = fit.coefficients
    blocks += [] if fit.bayes else _error_notes(fit, coefficients)
    for part, table in coefficients.groupby("part", sort=False):
        meaning = wording.capitalised(wording.part_meaning(fit.model, part))
        blocks += [Heading(f"{part.capitalize()} part"), f"{meaning}.", _part_table(fit, part, table)]
    if fit.terms.groupings:
        random = fit.random
        names = random.parameter.map({"sd": "SD of ", "corr": "Correlation of "}) + random.term
        columns = {"Parameter": names, "Group": random.group, "Estimate": random.estimate}
        blocks += [Heading("Random effects"), pd.DataFrame(columns | {"95% interval": intervals(random)})]
        blocks.append("The parts' estimates and ratios hold for a given group; effects() averages over groups.")
    return blocks + (fit.bayes.blocks() if fit.bayes else _likelihood_blocks(fit))


def _error_notes(fit: RegressionFit, coefficients: pd.DataFrame) -> list[Block]:
    estimates, errors = fit.estimates, fit.model.errors
    if estimates.covariance is None:
        return []
    own = estimates.covariance.errors(np.eye(fit.terms.size)[np.flatnonzero(~estimates.aliased)])[0]
    ratios, remedy = own / coefficients.model_se.to_numpy(), wording.remedy(fit.terms)
    notes = [
        "" if estimates.by_model else error_wording.few_units(errors, estimates.covariance),
        error_wording.extra_dependence(errors, estimates.covariance, ratios, remedy),
    ]
    if not estimates.by_model and not any(level.count for level in estimates.covariance.components):
        notes.append(
            "There is a parameter for each row, so nothing can check the model's standard errors, which are shown."
        )
    return [Note(text) for text in notes if text]


def intervals(table: pd.DataFrame, prefix: str = "") -> list[str]:
    return list(map(interval, table[f"{prefix}lower"], table[f"{prefix}upper"], strict=True))


def _part_table(fit: RegressionFit, part: str, table: pd.DataFrame) -> pd.DataFrame:
    finite = table.se.notna() | (not fit.converged)
    columns = {"Term": table.term, "Estimate": np.where(finite, table.estimate.map(number), "not finite")}
    columns |= {"SD": table.se} if fit.bayes else {"SE": table.se}
    if not fit.estimates.by_model:
        columns["Model SE"] = table.model_se
    elif table.robust_se.notna().any():
        columns["Robust SE"] = table.robust_se
    columns["95% interval"] = intervals(table)
    if not fit.bayes and (part != "dispersion" or len(table) > 1):
        columns["p"] = table.p.map(p_value)
    ratios = [
        f"{number(ratio)} {limits}" for ratio, limits in zip(table.ratio, intervals(table, "ratio_"), strict=True)
    ]
    shown = table.se.notna() & ((table.term != INTERCEPT) | (part == "dispersion"))
    label = "Exponentiated" if part == "dispersion" else wording.ratio_name(fit.model, part)
    return pd.DataFrame(columns | {label: np.where(shown, ratios, ABSENT)})


def _likelihood_blocks(fit: RegressionFit) -> list[Block]:
    unit = f"groups of {fit.terms.groupings[0].name}" if fit.terms.groupings else "rows"
    lines = [
        f"Log-likelihood {fit.loglik:.2f} with {fit.n_params} parameters; "
        f"deviance (-2 log-likelihood) {-2 * fit.loglik:.2f}",
        f"AIC {fit.aic:.2f}; BIC {fit.bic:.2f}, with n = {fit.bic_n:,} {unit}",
    ]
    if not fit.estimates.by_model:
        lines.append(f"Standard errors: {error_wording.caption(fit.model.errors, fit.estimates.covariance)}.")
    elif fit.estimates.robust is not None:
        over = fit.estimates.covariance.components[-1].name if fit.estimates.covariance else unit
        lines.append(f"Intervals and p-values use the model-based SE. The robust SE is the sandwich over {over}.")
    if fit.terms.groupings:
        lines.append(wording.integration_sentence(fit))
    if fit.supremum >= 0.05:
        lines.append(wording.supremum_sentence(fit))
    if fit.rivals:
        lines.append(
            f"This is the best of {fit.starts} starts. "
            f"The likelihood has a lower maximum {-fit.rivals[0]:.1f} below it."
        )
    return [Heading("Fit"), "\n".join(lines)]


def report_blocks(fit: RegressionFit) -> list[Block]:
    blocks: list[Block] = [Heading("Methods"), wording.methods(fit)]
    if not fit.converged:
        return blocks
    blocks += [Heading("Coefficients"), Plot(fit.plot("forest"), "Ratios with 95% intervals.")]
    if fit.data is None:
        return [*blocks, "This fit was saved without its rows, so the report has no effects or checks."]
    return blocks + effect_blocks(fit) + check_blocks(fit)


def effect_blocks(fit: RegressionFit) -> list[Block]:
    names = effects.variables(fit)[:MOST_EFFECTS_REPORTED]
    if not names:
        return []
    table = fit.effects(names)
    shown = table[["variable", "contrast", "component", "estimate"]].assign(**{"95% interval": intervals(table)})
    text = (
        f"The change in expected {fit.model.outcome}, averaged over the rows and the random effects, and how much "
        "of it comes from any use and from the amount among users."
    )
    figure = plots.effect_intervals(table, fit.model.outcome)
    return [Heading("Effects"), text, shown, Plot(figure, "Effects on the outcome, with 95% intervals.")]


def check_blocks(fit: RegressionFit) -> list[Block]:
    checks = fit.check()
    blocks: list[Block] = [Heading("Checks"), "Each statistic is set beside data simulated from the fit."]
    blocks.append(checks.assign(p=checks.p.map(p_value)))
    kinds = ["histogram", "observed_minus_expected", "rootogram", "residuals"]
    kinds += ["structural_zeros"] * (fit.model.zero == "inflated") + ["trace"] * bool(fit.bayes)
    return blocks + [Plot(fit.plot(kind), plots.CAPTIONS[kind]) for kind in kinds]
