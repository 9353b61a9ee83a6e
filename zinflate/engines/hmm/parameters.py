"""The parameters as users name them, and the coordinates in which they are fitted."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import softmax, wrightomega

from zinflate.engines.hmm.design import Layout, is_persistence
from zinflate.engines.hmm.specification import PREVIOUS, is_number
from zinflate.errors import InputError, suggestion
from zinflate.sampling import Posterior
from zinflate.sampling.diagnostics import Labels
from zinflate_kernels.hmm.parameters import Model


def _unsoftened(value: np.ndarray, sharpness: float) -> np.ndarray:
    return value + np.log(-np.expm1(-sharpness * value.clip(1e-300))) / sharpness


def _vague_score(log: np.ndarray) -> np.ndarray:
    return -np.log(wrightomega(-log))


# The inverse of each of the kernels' links.
_FREE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda value: value,
    "spread": lambda value: _unsoftened(value, 10),
    "log_gap": lambda value: _unsoftened(np.exp(value), 3),
    "correlation": np.arctanh,
    "vague": lambda value: _vague_score(np.log(value.clip(1e-300))),
    "log_vague": _vague_score,
}


def _named(quantity: str, *indices: object) -> str:
    return f"{quantity}[{','.join(map(str, indices))}]" if indices else quantity


def quantity_of(name: str) -> str:
    return name.partition("[")[0]


def names_of(layout: Layout) -> list[str]:
    """The name of each element of the kernels' vector. With two states, no name carries a destination."""
    given = layout.specification
    hidden, states = given.model == "hmm", range(given.states)
    higher = [()] if given.states == 2 else [(state,) for state in states[1:]]

    def transition(column: int, name: str, to: tuple[int, ...]) -> str:
        if not column:
            return _named("trans_intercept", *to)
        if not is_persistence(name):
            return _named("trans_coef", name, *to)
        quantity, _, origin = name.replace(PREVIOUS, "persistence").rstrip("]").partition("[T.")
        return _named(quantity, *filter(None, [origin]), *to)

    moves = layout.parts["transition"].names if hidden else ()
    by_state = hidden and given.zero == "hurdle"
    names = {
        "initial": [_named("p_init", *to) for to in higher],
        "transition": [transition(column, name, to) for to in higher for column, name in enumerate(moves)],
        "zero_intercept": [_named("zero_intercept", k) for k in states] if by_state else ["zero_intercept"],
        "zero": [_named("zero_coef", name) for name in layout.parts["zero"].names[1:]],
        "dispersion": ["log_dispersion"],
        "low": ["mu_low" if hidden else "mean_intercept"],
        "log_gap": [_named("mu_log_gap", *to) for to in higher],
        "spread": ["sd_low", "sd_log_gap"] if hidden else ["sd_error"],
        "mean": [_named("mean_coef", name) for name in layout.parts["mean"].names[1:]],
        "amount": [_named("log_amount", state) for state in states],
        "amount_spread": ["log_amount_spread"],
        "correlation": [_named("rho", lag + 1) for lag in range(given.order * (given.model == "ar_error"))],
    }
    return [name for group in layout.model.groups for name in names[group]]


def reported(layout: Layout, values: np.ndarray) -> np.ndarray:
    """`values` (..., P) with probabilities for the first state's logits, and autoregressive coefficients."""
    shown, places = np.array(values), layout.model.places
    if place := places.get("initial"):
        logits = np.concatenate([np.zeros_like(shown[..., :1]), shown[..., place]], -1)
        shown[..., place] = softmax(logits, -1)[..., 1:]
    if (place := places.get("correlation")) and place.stop - place.start == 2:
        shown[..., place.start] *= 1 - shown[..., place.start + 1]
    return shown


def free_coordinates(model: Model, values: np.ndarray) -> np.ndarray:
    """What `model.constrain` turns into `values` (S, P)."""
    return np.hstack([_FREE[model.groups[name].link](values[:, place]) for name, place in model.places.items()])


def named_draws(layout: Layout, posterior: Posterior) -> tuple[Posterior, Labels, Labels]:
    """The draws by quantity, the labels within each vector, and every element's full name."""
    names, shown = names_of(layout), reported(layout, posterior.draws["values"])
    members: dict[str, list[str]] = {}
    for name in names:
        members.setdefault(quantity_of(name), []).append(name)
    draws = {
        quantity: shown[..., names.index(quantity) if own == [quantity] else list(map(names.index, own))]
        for quantity, own in members.items()
    }
    terms = {quantity: [name[len(quantity) + 1 : -1] for name in own] for quantity, own in members.items()}
    return dataclasses.replace(posterior, draws=draws), terms, members


def stated(layout: Layout, given: Mapping[str, float]) -> np.ndarray:
    """The kernels' vector of a hidden Markov model, from a value for each name."""
    names = names_of(layout)
    for name in given:
        if name not in names:
            raise InputError(f"The model has no parameter '{name}'.{suggestion(name, names)}")
    if absent := [name for name in names if not is_number(given.get(name))]:
        raise InputError(f"parameters needs a number for {', '.join(absent)}.")
    values, places = np.array([given[name] for name in names], float), layout.model.places
    first = values[places["initial"]]
    if first.min() <= 0 or first.sum() >= 1 or (values[places.get("spread", slice(0))] < 0).any():
        raise InputError("In parameters, p_init must lie strictly between 0 and 1 and no sd may be negative.")
    values[places["initial"]] = np.log(first / (1 - first.sum()))
    return values


def by_parameter(layout: Layout, matrix: str) -> np.ndarray:
    """(P, P): each part's `transform` or `standardising` matrix in its place, and the identity elsewhere."""
    model = layout.model
    whole, places = np.eye(model.size), model.places
    for part, intercept in (("mean", "low"), ("zero", "zero_intercept")):
        if part in places:
            own = getattr(layout.parts[part], matrix)
            whole[places[part], places[part]] = own[1:, 1:]
            if intercept in places and model.groups[intercept].link == "identity":
                whole[places[intercept], places[part]] = own[0, 1:]
    if place := places.get("transition"):
        own = getattr(layout.parts["transition"], matrix)
        whole[place, place] = np.kron(np.eye(layout.specification.states - 1), own)
    return whole
