"""What a reader must know about a fit before using it, in words that are true of that fit."""

from zinflate.engines.hmm.specification import Specification
from zinflate.inference.wording import widened_posterior
lazy from zinflate.engines.hmm.result import HmmFit

_FLAGS = {
    "separation": "No finite estimate exists for {}, or no single one. The values shown at most point the way, and "
    'what rests on them has no interval; method="bayes" or fewer terms would give both.',
    "boundary_zero": 'The data show no excess zeros, so {} cannot be estimated. Use zero="none".',
    "boundary_gap": "{} has no finite estimate: two states coincide, or one's counts are all at an end.",
    "empty_state": "State {} is nearly empty. Fit fewer states.",
    "aliased": "Left out, as the counts cannot tell them from other terms: {}.",
    "dropped_rows": "{} counts are treated as missing, for a missing covariate or no exposure.",
    "replaced_column": "The data's {} is not used: the model makes its own, which differs. Rename yours to use it.",
}
_UNDETERMINED = "The data do not determine {}."
# A log dispersion beyond this, or a probability or spread below this, is at its limit.
_FAR, _SMALL = 4.0, 0.005


def flags_of(fit: HmmFit) -> dict[str, str]:
    found = fit.estimate.boundaries | {
        "empty_state": [str(state) for state in fit.overview.empty_states],
        "aliased": [f"{name} ({part})" for part, learnt in fit.layout.parts.items() for name in learnt.aliased],
        "dropped_rows": [f"{fit.overview.n_dropped:,}"] * (fit.overview.n_dropped > 0),
        "replaced_column": [f"column '{name}'" for name in fit.layout.replaced or ()],
    }
    flags, estimate = {flag: _words(fit, flag, causes) for flag, causes in found.items() if causes}, fit.estimate
    if estimate.posterior and estimate.wider is not None and estimate.covariance and estimate.ratios is not None:
        flags["extra_dependence"] = widened_posterior(estimate.covariance, estimate.ratios, remedy(fit.specification))
    return flags


def remedy(given: Specification) -> str:
    """What would let the model hold more of the dependence."""
    if given.model != "hmm":
        return "a hidden Markov model with subject effects"
    if not given.subject_effects:
        return "subject effects or more states"
    return "more states or order 2" if given.order == 1 else "more states"


def _words(fit: HmmFit, flag: str, causes: list[str]) -> str:
    by_words: dict[str, list[str]] = {}
    for cause in causes:
        by_words.setdefault(_FLAGS.get(flag) or _limit(fit, flag, cause), []).append(cause)
    return " ".join(words.format(", ".join(own)) for words, own in by_words.items())


def _limit(fit: HmmFit, flag: str, name: str) -> str:
    """The likelihood is flat in this parameter, which may lie at either limit or at none."""
    values, law = fit.parameters.estimate, fit.specification.distribution
    if flag == "boundary_variance":
        return "The estimate of {} is 0." if values[name] < _SMALL else _UNDETERMINED
    if flag == "boundary_initial":
        first = values[values.index.str.startswith("p_init")]
        empty = min(first.min(), 1 - first.sum()) < _SMALL
        return "Some state holds nobody at the first time, so {} has no interval." if empty else _UNDETERMINED
    tightness = -values[name] if law.family == "negbin1" else values[name]
    if law.bounded and tightness < -_FAR:
        return "{} is at a limit: within a state the counts are all or nothing, and vary more than a binomial's."
    # States whose counts lie at the ends leave the dispersion free, wherever the search stopped.
    if tightness > _FAR and not (law.bounded and "boundary_gap" in fit.estimate.boundaries):
        plain = "binomial" if law.bounded else "Poisson"
        return f"{{}} is at a limit: the model leaves the counts no more variation than a {plain} law has."
    return _UNDETERMINED
