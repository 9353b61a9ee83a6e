"""Maximum likelihood, from a sample to its result."""

import hashlib
from typing import Any

import numpy as np

from zinflate import device
from zinflate.data.columns import find
from zinflate.data.identifiers import person_codes
from zinflate.engines.regression import fitter
from zinflate.engines.regression.averaging import average
from zinflate.engines.regression.climbs import Optimum
from zinflate.engines.regression.likelihoods.packing import layout_of
from zinflate.engines.regression.result import Integration, RegressionFit
from zinflate.engines.regression.sample import Sample, model_readers
from zinflate.engines.regression.sandwich import own_level
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.verdict import judge
from zinflate.formula.expressions import expression
from zinflate_kernels.regression import tiles

_ROWS_AT_ONCE = 2**20


def fit_sample(sample: Sample, seed: int) -> RegressionFit:
    # A cluster that cannot be used is refused before the wait.
    own_level(sample)
    scaling = Scaling.of(sample)
    (optimum,) = fitter.maximise_all([(sample, scaling)], seed)
    verdict, peak = judge(sample, scaling, optimum), optimum.peak
    subject_loglik = peak.subject_values
    if subject_loglik is not None:
        subject_loglik = subject_loglik + np.bincount(sample.groups[0], sample.constants)
    return RegressionFit(
        estimates=verdict.estimates,
        converged=not verdict.failure,
        failure=verdict.failure,
        flags=verdict.flags,
        loglik=optimum.loglik + float(sample.constants.sum()),
        marginal=marginal(sample, verdict.estimates.values),
        integration=integration_of(sample, scaling, optimum),
        starts=optimum.starts,
        rivals=optimum.rivals,
        supremum=optimum.supremum,
        subject_loglik=subject_loglik,
        **sample_fields(sample, scaling),
    )


def sample_fields(sample: Sample, scaling: Scaling) -> dict[str, Any]:
    """The fields of a result that do not depend on how it was fitted."""
    frame, digest = sample.rows.frame, hashlib.sha256(np.ascontiguousarray(sample.y).data)
    if sample.terms.model.weights:
        digest.update(np.ascontiguousarray(sample.weights).data)
    names = (name if name in frame.columns else find(frame, name).name for name in model_readers(sample.terms.model))
    kept = list(dict.fromkeys(names))
    used = frame.take([frame.columns.get_loc(name) for name in kept], axis=1)
    if len(sample.y) < len(frame):
        # Rows may have been dropped for another model's sake, and must stay so.
        outcome = find(used, next(iter(expression(str(sample.terms.model.formulas["mean"].response)).readers)))
        used = used.copy(deep=False)
        used[outcome.name] = outcome.where(np.isin(np.arange(len(frame)), sample.rows.index()))
    return {
        "terms": sample.terms,
        "n_obs": sample.n_obs,
        "n_params": scaling.size,
        "fingerprint": digest.hexdigest()[:12],
        "device": device.name(),
        "data": used,
        "identifiers": person_codes(frame, kept),
    }


def marginal(sample: Sample, parameters: np.ndarray) -> dict[str, float]:
    names = "mean", "p_zero"
    totals, parameters = np.zeros(len(names)), np.nan_to_num(parameters)
    for start in range(0, len(sample.y), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        totals += average(sample.terms, sample.covariates.take(rows), parameters, names).values @ sample.weights[rows]
    return dict(zip(names, (totals / sample.n_obs).tolist(), strict=True))


def integration_of(sample: Sample, scaling: Scaling, optimum: Optimum) -> Integration | None:
    if not optimum.peak.rungs:
        return Integration("laplace") if sample.groups else None
    nodes = tiles.node_counts(layout_of(sample, [scaling]), optimum.peak.rungs)
    return Integration("quadrature", nodes, optimum.loglik_error, optimum.shift)
