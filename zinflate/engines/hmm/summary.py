"""A fit as text and tables."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from zinflate.engines.hmm.flags import remedy
from zinflate.engines.hmm.parameters import quantity_of
from zinflate.engines.hmm.plots import state_name
from zinflate.inference import wording
from zinflate.inference.covariance import FEW_UNITS, Covariance
from zinflate.output.document import Block, Heading, Note, Plot, interval, number
lazy from zinflate.engines.hmm.result import HmmFit

# The quantities of each table, and those of them that are log odds ratios.
_SECTIONS = {
    "Transitions": ("p_init", "trans_intercept", "persistence", "persistence2", "trans_coef"),
    "Zero part": ("zero_intercept", "zero_coef"),
    "Counts": (
        "mu_low",
        "mu_log_gap",
        "sd_low",
        "sd_log_gap",
        "mean_intercept",
        "mean_coef",
        "log_dispersion",
        "rho",
        "sd_error",
    ),
    "Amount": ("log_amount", "log_amount_spread"),
}
_RATIOS = ("persistence", "persistence2", "trans_coef", "zero_coef", "mean_coef")


def summary_blocks(fit: HmmFit) -> list[Block]:
    blocks: list[Block] = (
        [] if fit.converged else [Note(f"NOT CONVERGED. Do not use these results. {fit.estimate.reason}")]
    )
    blocks += map(Note, fit.flags.values())
    blocks += [_description(fit), *filter(None, _about_errors(fit))]
    quantities = fit.parameters.index.map(quantity_of)
    for heading, members in _SECTIONS.items():
        if (chosen := quantities.isin(members)).any():
            rates = heading == "Counts" and not fit.specification.distribution.bounded
            blocks += [
                Heading(heading),
                _coefficients(fit.parameters[chosen], "rate ratio" if rates else "odds ratio"),
            ]
    if (means := fit.overview.state_means) is not None:
        table = {
            "state": [state_name(state, len(means)) for state in means.state],
            "share of counts": means.share,
            "typical mean count": means.estimate,
            "95% interval": list(map(interval, means.lower, means.upper, strict=True)),
        }
        blocks += [Heading("States"), pd.DataFrame(table)]
    if (law := fit.change_point) is not None and len(law) > 1:
        blocks += [Heading("Change point"), law[law >= min(0.005, law.max())].reset_index()]
    return blocks


def _description(fit: HmmFit) -> str:
    given, overview, estimate = fit.specification, fit.overview, fit.estimate
    subjects = f"{overview.n_subjects:,} subject{'s' * (overview.n_subjects > 1)}"
    lines = [
        f"{given.formula}: {given.label}",
        f"{overview.n_obs:,} counts of {subjects}; {overview.n_missing:,} missing.",
    ]
    if len(fit.layout.candidates) == 1:
        lines.append(f"The first {given.time} after the change is {fit.layout.candidates[0]:g}.")
    if estimate.posterior is not None:
        lines.append(estimate.posterior.describe())
    elif estimate.loglik is not None:
        lines.append(f"Maximum likelihood: log-likelihood {estimate.loglik:.2f}, AIC {fit.aic:.1f}, BIC {fit.bic:.1f}.")
        lines.append(f"Standard errors: {wording.caption(given.errors, _covariance_used(fit))}.")
    else:
        lines.append("The parameters are stated, not estimated.")
    return "\n".join(lines)


def _covariance_used(fit: HmmFit) -> Covariance | None:
    return None if fit.specification.errors == "model" else fit.estimate.covariance


def _about_errors(fit: HmmFit) -> Iterator[str]:
    """Sentences, some empty, on how far the intervals can be trusted. A widened posterior has a flag instead."""
    given, estimate, covariance = fit.specification, fit.estimate, fit.estimate.covariance
    if covariance is None or "extra_dependence" in fit.flags:
        return
    units = covariance.components[-1]
    if given.errors != "model" and estimate.posterior and 1 < units.count < FEW_UNITS:
        yield (
            f"There are only {units.count} {units.name}, too few to show whether they vary more than the model "
            "allows. The posterior holds only as far as the model describes the dependence in the data."
        )
    elif given.errors != "model":
        yield wording.few_units(given.errors, covariance)
    if estimate.ratios is not None:
        yield wording.extra_dependence(given.errors, covariance, estimate.ratios, remedy(given))


def _coefficients(rows: pd.DataFrame, ratio: str) -> pd.DataFrame:
    table = rows[["estimate", "se"]].assign(
        **{"95% interval": list(map(interval, rows.lower, rows.upper, strict=True))}
    )
    if (shown := rows.index.map(quantity_of).isin(_RATIOS) & rows.se.notna()).any():
        with np.errstate(over="ignore"):
            ratios = np.exp(rows[["estimate", "lower", "upper"]].to_numpy())
        table[ratio] = [
            f"{at:.3g} ({low:.3g}, {high:.3g})" if show else ""
            for show, (at, low, high) in zip(shown, ratios, strict=True)
        ]
    if "ess" in rows:
        table["ess"] = rows.ess.fillna(0).round().astype(int)
        if rows.rhat.notna().any():
            table["R-hat"] = rows.rhat
    return table.reset_index()


def _methods(fit: HmmFit) -> str:
    given = fit.specification
    zeros = {"none": "", "inflated": "zero-inflated ", "hurdle": "hurdle "}[given.zero]
    law, order = f"{zeros}{given.distribution.family}", ("first", "second")[given.order - 1]
    text = {
        "hmm": f"Counts were modelled as {law} given a hidden {order}-order Markov chain of {given.states} "
        f"ordered states, with transitions {given.transition} on the covariates of the time of arrival. "
        "The states were summed out exactly.",
        "lagged": f"Counts were modelled by {order}-order lagged {law} regression with normal errors.",
        "ar_error": f"Counts were modelled by {law} regression with {order}-order autoregressive errors.",
    }[given.model]
    if given.subject_effects and given.model == "hmm":
        text += " Each subject had its own lowest level and gap between levels."
    text += " Missing counts were taken as missing at random. "
    if fit.estimate.loglik is None and fit.estimate.posterior is None:
        return text + "The parameters were stated, not estimated."
    if fit.estimate.posterior is None:
        text += wording.methods_sentence(given.errors, _covariance_used(fit))
        if fit.extra_dependence and given.errors == "jackknife":
            text += " Wherever the likelihood flattened within an interval, its mean curvature over that was used."
        return text
    scaled = given.prior == "default" and fit.layout.parts["mean"].standardising is not None
    text += (
        f"Priors were zinflate's '{given.prior}' set, for the covariates {'standardised' if scaled else 'as stored'}, "
        f"with normal scales times {given.prior_scale:g} and a "
        f"lasso of rate {given.lasso:g} on the zero part. Estimates are posterior means with central 95% "
        "intervals."
    )
    if "extra_dependence" in fit.flags:
        text += (
            " The data showed more dependence than the model allows, so the draws were widened about their mean to "
            f"the spread of the {wording.caption(given.errors, fit.estimate.covariance)}."
        )
    return text


def _checks(fit: HmmFit) -> list[Block]:
    check = fit.check()
    rows = {"Predictive p-value (0.05 to 0.95 passes)": number(check.p_value), "ERMSPE": number(check.ermspe)}
    rows["Dispersion along sampled paths (1 is expected)"] = number(check.dispersion)
    rows["Serial correlation of residuals (0 is expected)"] = number(check.serial_correlation)
    rows["Its p-value (0.05 or more passes)"] = number(check.serial_p_value)
    if fit.estimate.posterior is not None:
        found = fit.criteria()
        rows["LPML, leaving out a subject"] = f"{found.lpml.elpd:.1f}"
        rows["Subjects with Pareto k above 0.7"] = str(found.lpml.unreliable)
        rows |= {"WAIC": f"{found.waic.deviance:.1f}", "DIC": f"{found.dic.deviance:.1f}"}
    if fit.layout.candidates and (effect := fit.study_effect()).eligible:
        rows["Full study effect, by most probable states"] = f"{len(effect.subjects):,} of {effect.eligible:,}"
        rows["Full study effect, posterior"] = f"{effect.estimate:.1f} ({effect.lower:.0f}, {effect.upper:.0f})"
    return [Heading("Fit and effect"), pd.DataFrame({"statistic": list(rows), "value": list(rows.values())})]


def report_blocks(fit: HmmFit) -> list[Block]:
    given, posterior = fit.specification, fit.estimate.posterior
    blocks: list[Block] = [Heading("Methods"), _methods(fit)]
    rows = fit.data is not None and fit.overview.n_obs > 0
    hidden, chains = rows and given.model == "hmm", posterior is not None and posterior.weights_ess is None
    blocks += _checks(fit) if hidden else []
    plots = [
        ("means", rows, "Mean count at each time. A dashed line marks the change."),
        (
            "states",
            hidden,
            "Counts and most probable states, a row for each subject. White cells are missing.",
        ),
        ("transitions", hidden, "Each subject's transition probabilities, with 95% intervals."),
        ("effects", hidden and given.subject_effects, "Each subject's effects, with 95% intervals."),
        (
            "correlation",
            hidden,
            "Serial correlation for each subject (grey) and pooled. Residuals should have none.",
        ),
        (
            "change_point",
            len(fit.layout.candidates) > 1,
            "The probability that each time is the first after the change.",
        ),
        ("trace", chains, "The draws of each chain."),
        ("autocorrelation", chains, "The autocorrelation of each chain's draws."),
    ]
    shown: list[Block] = [Plot(fit.plot(kind), caption) for kind, wanted, caption in plots if wanted]
    return [*blocks, Heading("Plots"), *shown] if shown else blocks
