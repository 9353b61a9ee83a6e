"""A BAGEL model as the truth of a simulation study, and how well a fit recovers it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.bagel import partition, prediction
from zinflate.engines.bagel.api import bagel
from zinflate.engines.bagel.design import fixed_terms
from zinflate.engines.bagel.result import BagelFit
from zinflate.engines.bagel.simulation import TRUE_CLUSTER, StatedModel
from zinflate.engines.truth import (
    Pilot,
    Reading,
    Trial,
    Truth,
    TruthOfSlowFits,
    is_flagged,
    require_pilot,
    undetermined,
)
from zinflate.errors import InputError, check_arguments
from zinflate.formula.design import Design, columns_of
from zinflate.formula.rows import Rows
from zinflate.formula.whitening import whiten


def recovery(fit: BagelFit, data: pd.DataFrame, edges: np.ndarray) -> dict[str, float]:
    """How well `fit` finds the true clusters of `data` and their `edges` (clusters, drugs, items).

    Each true cluster is compared with the fitted cluster that it overlaps most.
    """
    first_rows = fit.visits.rows[np.unique(fit.visits.person, return_index=True)[1]]
    true, found = data[TRUE_CLUSTER].to_numpy()[first_rows] - 1, fit.clusters.to_numpy() - 1
    present = np.unique(true)
    nearest = partition.overlap(true, found, (len(edges), len(fit.sizes))).argmax(axis=1)
    selected, edges = fit.edge_probabilities[nearest[present]] > 0.5, edges[present]
    return {
        "adjusted Rand index": partition.adjusted_rand(true, found),
        "probability of the true count": float(fit.cluster_count.get(len(present), 0.0)),
        "true positive rate": float(selected[edges].mean()) if edges.any() else 1.0,
        "false discovery rate": float((~edges[selected]).mean()) if selected.any() else 0.0,
    }


def truth_of(fit: BagelFit | None, stated: Mapping[str, Any], template: pd.DataFrame | None) -> Truth:
    if fit is None:
        arguments = {"time": "week", **stated}
        assert template is not None
        try:
            model = StatedModel(**arguments.pop("parameters", {}), **arguments)
            model.simulate(template)
        except (TypeError, ValueError) as error:
            raise InputError(f"A stated BAGEL model: {str(error).removesuffix('.')}.") from None
        return BagelTruth(model)
    if any(stated.values()):
        raise InputError("A BAGEL fit is the truth as it stands. To choose parameters, state a model.")
    require_pilot(fit.converged, fit.data)
    return BagelTruth(fit)


class BagelTruth(TruthOfSlowFits):
    """Of a fit, the truth is its selected edges, and the means of everything else given those."""

    def __init__(self, model: StatedModel | BagelFit):
        self.name, self.model, self.arguments = "BAGEL", model, model.arguments
        if isinstance(model, StatedModel):
            self.pilot, self.edges = None, model.edges
            self.shared = [1.0] * len(model.items) if model.thresholds is None else list(model.thresholds[1:])
            self.shared += model.correlation[np.triu_indices(len(model.items), 1)].tolist()
            return
        layout, self.edges = model.layout, model.edge_probabilities > 0.5
        rows, covariates = model.rows.take(model.visits.rows), frozenset([*layout.readers, *layout.drugs])
        self.pilot = Pilot(rows, ((layout.subject,),), layout.subject, layout.time, covariates=covariates)
        self.estimate = model.snapshots.estimate(model.layout, self.edges, model.sizes)
        shared = model.parameters.set_index("parameter").estimate
        self.shared = shared[~shared.index.str.match("variance|edge_rate")].tolist()

    def identity(self) -> Any:
        source = self.model if isinstance(self.model, StatedModel) else self.estimate
        return [repr(self.arguments), [np.asarray(value).tolist() for value in dataclasses.astuple(source)]]

    def simulate(self, design: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        if isinstance(self.model, StatedModel):
            return self.model.simulate(design, int(rng.integers(2**62)))
        table = self.model.layout.table(design)
        visits = self.model.layout.visits(table)
        slots = rng.choice(len(self.edges), (1, len(visits.subjects)), p=self.estimate.weights[0])
        scored, items = (
            prediction.scored(self.model.layout, self.estimate, table, visits, slots, rng),
            self.model.layout.items,
        )
        # What the pilot's people left unanswered, the trial's do too.
        return scored.assign(**{item: scored[item].mask(table[item].isna()) for item in items})

    def check(self, candidate: Mapping[str, Any], effect: str | None) -> None:
        if effect:
            raise InputError("A study of BAGEL measures clusters and edges; it takes no effect.")
        check_arguments(candidate, bagel, "subject", "time", "items", "drugs", "outcome", "categories", "checkpoint")

    def check_design(self, rows: pd.DataFrame) -> None:
        covariates = fixed_terms(self.arguments["covariates"], "covariates")
        modifiers = fixed_terms(self.arguments["modifiers"], "modifiers", covariates)
        for part, fixed in (("covariates", covariates), ("modifiers", modifiers)):
            design, matrix = Design.learn(fixed, Rows(rows))
            if (lost := whiten(matrix).aliased).any():
                raise undetermined(design.names[lost.argmax()], part)

    def reads(self, candidate: Mapping[str, Any], column: str) -> bool:
        given = self.arguments | dict(candidate)
        covariates = fixed_terms(given["covariates"], "covariates")
        terms = columns_of(covariates) | columns_of(fixed_terms(given["modifiers"], "modifiers", covariates))
        return columns.plain(column) in map(columns.plain, [given["subject"], given["time"], *given["drugs"], *terms])

    def fit(self, candidate: Mapping[str, Any], data: pd.DataFrame) -> BagelFit:
        return bagel(data, **{**self.arguments, **candidate})

    def trial(self, fit: BagelFit, data: pd.DataFrame) -> Trial:
        if not fit.converged:
            return Trial(failure=fit.posterior.reason)
        readings = [Reading("recovery", "clusters", len(self.edges), len(fit.sizes), testable=False)]
        for term, value in recovery(fit, data, self.edges).items():
            readings.append(Reading("recovery", term, float(term != "false discovery rate"), value, testable=False))
        rows = fit.parameters[["parameter", "estimate", "se", "lower", "upper"]].itertuples(index=False)
        for truth, (name, mean, sd, lower, upper) in zip(self.shared, rows, strict=False):
            testable = name.startswith("correlation")
            readings.append(Reading("shared", name, truth, mean, sd, lower, upper, testable))
        return Trial(readings, fit.waic, flagged=is_flagged(fit.flags))
