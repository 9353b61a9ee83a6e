"""A model in words."""

from zinflate.engines.regression.model import Model
from zinflate.engines.regression.terms import Terms
from zinflate.inference.wording import methods_sentence
from zinflate_kernels.distributions import Distribution
lazy from zinflate.engines.regression.result import RegressionFit

_FAMILY_NAMES = {
    "poisson": "Poisson",
    "negbin": "negative binomial",
    "negbin1": "linear negative binomial",
    "betabinomial": "beta-binomial",
}
_DISPERSIONS = {
    "negbin": "log theta, where the variance is mu + mu^2 / theta; larger is closer to Poisson",
    "negbin1": "log phi, where the variance is mu (1 + phi); smaller is closer to Poisson",
    "betabinomial": "log phi, the sum of the beta's two shapes; larger is closer to binomial",
}
_PREFIXES = {"none": "", "inflated": "zero-inflated ", "hurdle": "hurdle "}


def distribution_name(distribution: Distribution) -> str:
    family = _FAMILY_NAMES.get(distribution.family, distribution.family)
    return f"{_PREFIXES[distribution.zero]}{family}{' with ceiling' * distribution.ceiling}"


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def ratio_name(model: Model, part: str) -> str:
    return (
        "Ratio" if part == "dispersion" else "Rate ratio" if part == "mean" and model.trials is None else "Odds ratio"
    )


def part_meaning(model: Model, part: str) -> str:
    """What the part's predictor is."""
    outcome, hurdle = model.outcome, model.zero == "hurdle"
    versus = ", against a count from the mean part" if model.distribution.ceiling else ""
    if part == "dispersion":
        return _DISPERSIONS.get(model.family, "the log of the dispersion")
    if part == "zero":
        zero = f"that {outcome} is 0" if hurdle else "of a structural zero (a row not at risk)"
        return f"the log odds {zero}{versus}; a positive estimate means more zeros"
    if part == "ceiling":
        return f"the log odds that {outcome} is {'' if hurdle else 'structurally '}at its maximum{versus}"
    trials = f"the {model.trials if isinstance(model.trials, str) else f'{model.trials or 0:g} trials'}"
    scale = f"the log odds of {outcome} on each of {trials}" if model.trials else f"the log of the mean of {outcome}"
    if hurdle:
        return f"{scale}, in the distribution that is truncated to give the counts above 0"
    return scale + (", among rows at risk" if model.zero == "inflated" else "")


def remedy(terms: Terms) -> str:
    """What to try where the data vary more than the model allows."""
    dispersed = {"poisson": "the negbin family", "binomial": "the betabinomial family"}.get(terms.model.family)
    structure = "a random slope in time" if terms.groupings else "a random effect for any repeated subjects"
    others = ["a hidden Markov model" if terms.groupings else "a dispersion formula"] * (not dispersed)
    return " or ".join([*filter(None, [dispersed]), structure, *others])


def supremum_sentence(fit: RegressionFit) -> str:
    return (
        f"The log-likelihood rises by about {fit.supremum:.1f} more where the zero part's coefficients grow without "
        "limit, which only singles out some rows. Set penalty to none to see that fit."
    )


def errors_sentence(fit: RegressionFit) -> str:
    return methods_sentence(fit.model.errors, None if fit.estimates.by_model else fit.estimates.covariance)


def integration_sentence(fit: RegressionFit) -> str:
    used, (finest, *others) = fit.integration, fit.terms.groupings
    if used is None:
        return "The random effects were sampled with the other parameters."
    if used.method == "laplace":
        return "The random effects were integrated out by Laplace's approximation, whose error is unknown."
    rest = f"; those of {', '.join(g.name for g in others)} by Laplace's approximation" if others else ""
    return (
        f"The effects of {finest.name} were integrated out by adaptive quadrature with up to "
        f"{' x '.join(map(str, used.nodes))} nodes{rest}. More nodes changed the log-likelihood by "
        f"{used.loglik_error:.2g} and the estimates by at most {used.shift:.1g} standard errors."
    )


def methods(fit: RegressionFit) -> str:
    """A paragraph for a paper, on what was actually fitted."""
    model, sentences = fit.model, []
    sentences.append(
        f"We modelled {model.outcome} by {distribution_name(model.distribution)} regression on {fit.n_obs:,} rows."
    )
    for part, design in fit.terms.designs.items():
        listed = ", ".join(variable.text.strip("`") for variable in design.variables) or "an intercept alone"
        crossed = ", with interactions" if any(len(product) > 1 for product in design.products) else ""
        offsets = "".join(f", with the offset {text}" for text in model.formulas[part].offsets)
        sentences.append(
            f"The {part} part was {part_meaning(model, part).split(';')[0]}; it depended on {listed}{crossed}{offsets}."
        )
    for grouping in fit.terms.groupings:
        blocks = [" correlated with ".join(grouping.effects[j].label for j in block) for block in grouping.blocks]
        sentences.append(
            f"The {grouping.count:,} groups of {grouping.name} had normal random effects: {'; '.join(blocks)}."
        )
    if model.weights:
        sentences.append(f"Each row counted {model.weights} times.")
    if fit.bayes:
        sentences.append(
            f"The posterior was found by {fit.bayes.posterior.describe()} "
            "Intervals are central 95% posterior intervals."
        )
    else:
        starts = f", the best of {fit.starts} starts" if fit.starts > 1 else ""
        penalised = "penalised " * ("penalised" in fit.flags)
        sentences += [f"Estimates are by {penalised}maximum likelihood{starts}.", errors_sentence(fit)]
    if fit.terms.groupings:
        sentences.append(integration_sentence(fit))
    sentences += [f"The fit did not converge. {fit.failure}"] * bool(fit.failure) + list(fit.flags.values())
    return " ".join([*sentences, "The software was zinflate."])
