"""Where the search for a maximum begins."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logit

from zinflate.engines.hmm.design import Series
from zinflate.engines.hmm.parameters import names_of, quantity_of
from zinflate_kernels.hmm.parameters import Model

# The inverse of each link of the kernels, near enough for a start.
_FREE: dict[str, Callable[[Any], Any]] = {
    "log_gap": np.exp,
    "correlation": np.arctanh,
    "vague": lambda value: np.log(np.maximum(value, 0.1)).clip(-1) / 2 + 0.5,
    "log_vague": lambda value: value / 2 + 0.5,
}


def starting_points(series: Series, count: int) -> list[np.ndarray]:
    """Free coordinates with no slopes, persistent states, and levels from groups of the sorted counts."""
    given, model, panel = series.layout.specification, series.layout.model, series.panel
    states, bounded = given.states if given.model == "hmm" else 1, given.distribution.bounded
    counts, trials, offset = (
        np.broadcast_to(x, panel.counts.shape)[panel.observed] for x in (panel.counts, panel.trials, panel.offset)
    )
    order = np.argsort(counts / trials * np.exp(offset.mean() - offset), kind="stable")
    random = np.random.default_rng(given.seed)
    transform = series.layout.parts["zero"].transform
    centring, slopes, points = transform[0, 1:], transform[1:, 1:], []
    for number in range(count):
        cuts = np.arange(1, states) / states if number == 0 else np.sort(random.uniform(0.1, 0.97, states - 1))
        if number % 2:
            # With many zeros, only cuts among the positive counts tell the states apart.
            cuts = 1 - (1 - cuts) * np.mean(counts > 0) ** (1 - np.arange(states - 1) / max(states - 1, 1) / 2)
        groups = np.split(order, (np.sort(cuts) * len(order)).astype(int))
        rate = np.array([(counts[group].sum() + 0.5) / (trials[group].sum() + 1) for group in groups])
        levels = (logit(rate.clip(0.02, 0.98)) if bounded else np.log(rate + 0.05)) - offset.mean()
        zeros = np.array([(np.sum(counts[group] == 0) + 0.5) / (len(group) + 1) for group in groups])
        stay = 1.5 if number == 0 else random.uniform(0.5, 3)
        values = {
            "transition": _persistent(series, stay) if given.model == "hmm" else 0,
            "zero_intercept": logit(zeros.clip(0.1, 0.9)) if given.zero == "hurdle" else -stay,
            "zero": np.zeros(len(slopes)) if number < 2 else slopes @ random.standard_normal(len(slopes)),
            "dispersion": {"negbin1": -1.0}.get(given.distribution.family, 1.5),
            "low": levels[0],
            "log_gap": np.log(np.diff(levels).clip(0.5)),
            "spread": 0.3 if given.model == "hmm" else 0.7,
            "correlation": 0.3,
            "amount": panel.log_amount[panel.has_amount].mean() if np.any(panel.has_amount) else 0,
        }
        free = np.zeros(model.size)
        for name, place in model.places.items():
            free[place] = _FREE.get(model.groups[name].link, np.asarray)(values.get(name, 0.0))
        if "zero" in model.places:
            free[model.places["zero_intercept"]] += centring @ np.linalg.solve(slopes, values["zero"])
        points.append(free)
    return points


def with_wide_effects(model: Model, position: np.ndarray) -> np.ndarray:
    """`position` with narrower gaps, and subjects who differ by about as much as the states did."""
    wide, gaps = position.copy(), position[model.places["log_gap"]]
    wide[model.places["log_gap"]], wide[model.places["spread"]] = (
        gaps / 2,
        (np.clip(gaps.sum() / 2, 0.6, 2), 0.5),
    )
    return wide


def _persistent(series: Series, stay: float) -> np.ndarray:
    """Transition coefficients under which staying has the logit `stay` against any move."""
    layout = series.layout
    origins, states = layout.parts["transition"].origins, layout.specification.states
    quantities = [quantity_of(name) for name in names_of(layout)[layout.model.places["transition"]]]
    plain = np.isin(quantities[: origins.shape[1]], ["trans_intercept", "persistence"])
    logits = stay * np.eye(states)[np.arange(len(origins)) % states]
    return np.linalg.lstsq(origins * plain, logits[:, 1:] - logits[:, :1])[0].T.ravel()
