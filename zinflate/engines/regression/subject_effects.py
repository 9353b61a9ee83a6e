"""The most probable effects of each group that a fit saw."""

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.regression import averaging
from zinflate.engines.regression.likelihoods.laplace import Laplace
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.terms import Covariates, Grouping
from zinflate.errors import InputError
from zinflate.formula.rows import Rows
lazy from zinflate.engines.regression.result import RegressionFit

_STEP = 0.01


class SubjectEffects:
    """The modes at the estimates, and a step away along each axis of their uncertainty.

    A subject's effect moves against the coefficients, so their errors must not simply be added.
    """

    def __init__(self, fit: RegressionFit):
        scaling, estimates = Scaling.of(fit.sample), fit.estimates
        steps = _STEP * estimates.used.root.T
        self._fit, self._parameters = fit, estimates.values + np.vstack([np.zeros(fit.terms.size), steps])
        likelihood = Laplace(fit.sample, scaling)
        self._found = [likelihood.posterior(scaling.position_of(parameters)) for parameters in self._parameters]

    def of(self, rows: Rows, covariates: Covariates) -> tuple[np.ndarray, np.ndarray]:
        """What they add to each predictor (parts, rows), and a root of its covariance (parts, axes, rows)."""
        terms = self._fit.terms
        codes = [self._known(rows, *pair) for pair in zip(terms.groupings, self._fit.sample.groups, strict=True)]
        added = []
        for parameters, (modes, _) in zip(self._parameters, self._found, strict=True):
            groups = zip(averaging.loadings(terms, covariates, parameters), modes, codes, strict=True)
            added.append(np.sum([(loading * mode[:, own]).sum(axis=1) for loading, mode, own in groups], axis=0))
        whole = np.array([averaging.centres(terms, covariates, parameters) for parameters in self._parameters]) + added
        finest = averaging.loadings(terms, covariates, self._parameters[0])[0]
        own_doubt = np.einsum("psr,skr->pkr", finest, self._found[0][1][..., codes[0]])
        return added[0], np.concatenate([own_doubt, (whole[1:] - whole[0]).transpose(1, 0, 2) / _STEP], axis=1)

    def _known(self, rows: Rows, grouping: Grouping, fitted: np.ndarray) -> np.ndarray:
        seen = self._fit.sample.rows.where(np.unique(fitted, return_index=True)[1])
        wanted, known = ([source.get(name, columns.labels) for name in grouping.columns] for source in (rows, seen))
        places = [
            columns.positions(new.categories, old.categories)[new.codes] for new, old in zip(wanted, known, strict=True)
        ]
        codes = pd.MultiIndex.from_arrays([old.codes for old in known]).get_indexer(pd.MultiIndex.from_arrays(places))
        if (unseen := codes < 0).any():
            label = ":".join(str(groups[unseen.argmax()]) for groups in wanted)
            raise InputError(
                f"'{grouping.name}' is '{label}' in {rows.first(unseen)}, a group that "
                "the fit never saw. Leave out per_subject to predict for new groups."
            )
        return codes
