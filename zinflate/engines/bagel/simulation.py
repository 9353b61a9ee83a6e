"""Data from a BAGEL model with stated parameters. To simulate from a fit, use its `simulate` method."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.data.files import Source, read
from zinflate.errors import InputError, check_whole

TRUE_CLUSTER = "true_cluster"


@dataclass(frozen=True, eq=False)
class StatedModel:
    """Parameters in the columns' own units. The first covariate and the first modifier is the intercept.

    Attributes:
        covariate_effects: (clusters, items, 1 + covariates).
        drug_effects: (clusters, drugs, items, 1 + modifiers), all zero for an absent edge.
        time_trends: (clusters, drugs, items), the change in an effect per unit of time since the first visit.
        correlation: C, (items, items). The latent noise has covariance C + I.
        thresholds: Rising from 0. None makes the outcomes continuous: the latent scores themselves.
        shares: Of the clusters; equal by default.
    """

    items: list[str]
    drugs: list[str]
    covariates: list[str]
    modifiers: list[str]
    covariate_effects: np.ndarray
    drug_effects: np.ndarray
    time_trends: np.ndarray
    correlation: np.ndarray
    thresholds: Any = None
    shares: Any = None
    subject: str = field(default="id", kw_only=True)
    time: str = field(default="years", kw_only=True)

    def __post_init__(self) -> None:
        count, items, drugs = len(self.covariate_effects), len(self.items), len(self.drugs)
        shapes = {
            "covariate_effects": (count, items, 1 + len(self.covariates)),
            "drug_effects": (count, drugs, items, 1 + len(self.modifiers)),
            "time_trends": (count, drugs, items),
            "correlation": (items, items),
        } | ({} if self.shares is None else {"shares": (count,)})
        for name, shape in shapes.items():
            object.__setattr__(self, name, values := np.asarray(getattr(self, name), float))
            if values.shape != shape or not np.isfinite(values).all():
                raise InputError(f"{name} must be finite numbers of shape {shape}; its shape is {values.shape}.")
        matrix = self.correlation
        if not (
            np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1) and np.linalg.eigvalsh(matrix)[0] >= 0
        ):
            raise InputError("correlation must be a correlation matrix.")
        if self.thresholds is not None and (list(self.thresholds[:1]) != [0] or np.any(np.diff(self.thresholds) <= 0)):
            raise InputError(f"thresholds must rise from 0, not {self.thresholds}.")
        if self.shares is not None and (self.shares.min() < 0 or abs(self.shares.sum() - 1) > 1e-9):
            raise InputError("shares must be probabilities that add up to 1.")

    @property
    def edges(self) -> np.ndarray:
        """(clusters, drugs, items)."""
        return self.drug_effects.any(axis=3) | (self.time_trends != 0)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `zinflate.bagel` that fit this model."""
        terms = {
            name: " + ".join(["~ 1", *(f"`{term}`" for term in getattr(self, name))])
            for name in ("covariates", "modifiers")
        }
        levels = (
            {"outcome": "continuous"}
            if self.thresholds is None
            else {"categories": list(range(len(self.thresholds) + 1))}
        )
        return {
            "subject": self.subject,
            "time": self.time,
            "items": self.items,
            "drugs": self.drugs,
            **terms,
            **levels,
        }

    def simulate(self, visits: Source, seed: int = 0) -> pd.DataFrame:
        """`visits`, a table of subjects, times, covariates and drugs, with scores and `true_cluster`."""
        check_whole("seed", seed, 0)
        frame, random = read(visits), np.random.default_rng(seed)
        people, (elapsed,) = columns.labels(frame, self.subject), _matrix(frame, [self.time]).T[1:]
        if (people.codes < 0).any():
            raise InputError(f"Column '{self.subject}' is empty in row {columns.first_row(people.codes < 0)}.")
        elapsed = elapsed - pd.Series(elapsed).groupby(people.codes).transform("min").to_numpy()
        cluster = random.choice(len(self.edges), len(people.categories), p=self.shares)[people.codes]
        covariates, modifiers = _matrix(frame, self.covariates), _matrix(frame, self.modifiers)
        latent = random.multivariate_normal(
            np.zeros(len(self.items)),
            self.correlation + np.eye(len(self.items)),
            len(frame),
            method="cholesky",
        )
        taken = _matrix(frame, self.drugs)[:, 1:]
        for index, (effects, trends) in enumerate(zip(self.drug_effects, self.time_trends, strict=True)):
            own = cluster == index
            latent[own] += covariates[own] @ self.covariate_effects[index].T + elapsed[own, None] * (
                taken[own] @ trends
            )
            latent[own] += np.einsum("nd,nm,dqm->nq", taken[own], modifiers[own], effects, optimize=True)
        scores = latent if self.thresholds is None else np.searchsorted(self.thresholds, latent)
        return frame.assign(**dict(zip(self.items, scores.T, strict=True)) | {TRUE_CLUSTER: cluster + 1})


def _matrix(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    matrix = np.column_stack([np.ones(len(frame)), *(columns.numbers(frame, name) for name in names)])
    for row, column in np.argwhere(np.isnan(matrix))[:1]:
        raise InputError(f"Column '{names[column - 1]}' is empty in row {row + 1}.")
    return matrix


def published_design(subjects: int = 200, seed: int = 0) -> tuple[StatedModel, pd.DataFrame]:
    """Parameters and visits drawn as in the published simulation: 3 clusters, 5 drugs and 3 items."""
    check_whole("subjects", subjects, 2, 10**7)
    check_whole("seed", seed, 0)
    random = np.random.default_rng([seed, 1])
    sizes = [-1.5, -1.0, -0.5, 0.5, 1.0, 1.5]
    edges, effects = random.random((3, 5, 3)) < 0.4, random.choice(sizes, (3, 5, 3, 6))
    effects[..., 0] = 0
    covariate_effects = random.choice(sizes, (3, 3, 6))
    person = np.arange(subjects).repeat(np.maximum(random.poisson(10, subjects), 1))
    clock = pd.Series(random.normal(1, 0.2, len(person))).groupby(person).cumsum()
    years = clock - clock.groupby(person).transform("first")
    visits = pd.DataFrame({"id": person + 1, "years": years})
    visits["group"], visits["marker"] = (
        random.binomial(1, 0.5, subjects)[person],
        random.normal(0, 2, subjects)[person],
    )
    visits["age"], visits["bmi"] = (
        random.normal(47, 8, subjects)[person] + years,
        random.normal(28, 8**0.5, len(person)),
    )
    visits["smoker"] = random.binomial(1, 0.6, len(person))
    measured, terms = visits[["marker", "age", "bmi"]], list(visits.columns[2:])
    visits[measured.columns] = (measured - measured.mean()) / measured.std()
    drugs = [f"drug{number}" for number in range(1, 6)]
    visits[drugs] = random.binomial(1, 0.8, (len(person), len(drugs)))
    correlation = np.array([[1, 0.3, 0.35], [0.3, 1, 0.4], [0.35, 0.4, 1]])
    parameters = (
        covariate_effects,
        effects * edges[..., None],
        6 * edges / years.max(),
        correlation,
        (0, 8, 16),
    )
    return StatedModel(["item1", "item2", "item3"], drugs, terms, terms, *parameters), visits
