"""A regression's rows as subjects over time, for the checks of overdispersion and serial correlation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zinflate import dependence
from zinflate.data import columns
from zinflate.engines.regression.averaging import average
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.terms import group_codes
from zinflate.errors import InputError
from zinflate_kernels.distributions import Distribution

# The names by which a numeric covariate is taken for the time, in order of preference.
TIME_NAMES = ("time", "week", "day", "visit", "session", "wave", "period", "month", "year", "post")
UNORDERED = "not tested: give time"
# A table is shuffled if more than this share of its rows bring a new pair of subjects together.
_SHUFFLED = 0.6


@dataclass(frozen=True, eq=False)
class WithinSubjects:
    """`order` sorts the sample's rows by subject and time, and the other arrays are in that order.

    `coefficients` counts those of the mean that are estimated within subjects. `serial_label` says what
    ordered the rows, and is empty where no order can be tested.
    """

    distribution: Distribution
    order: np.ndarray
    subject: np.ndarray
    trials: np.ndarray
    mean: np.ndarray
    count_mean: np.ndarray
    coefficients: int
    serial_label: str

    @classmethod
    def of(cls, sample: Sample, parameters: np.ndarray, time: Any) -> WithinSubjects | None:
        """For `sample.unweighted()`. None if no subject has several rows."""
        rows = sample.unweighted()
        name, times = _times(rows, time)
        subject = _subjects(rows, None if time is None else times)
        if subject is None:
            return None
        order = np.lexsort((times, subject))
        label, subject = _serial_label(name, times, subject, order, time is not None), subject[order]
        # The copies of a weighted row have no order in time.
        if rows is not sample or np.bincount(subject).max() < 3:
            if time is not None:
                raise InputError("time needs subjects with three rows or more, and no weights that repeat a row.")
            label = ""
        mean, count_mean = average(rows.terms, rows.covariates, parameters, ("mean", "count_mean")).values[:, order]
        steps = np.diff(rows.covariates.fixed["mean"][:, order])[:, np.diff(subject) == 0]
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)
        coefficients = int((np.linalg.eigvalsh(steps @ steps.T) > 1e-9).sum())
        distribution, trials = rows.terms.model.distribution, rows.covariates.trials[order]
        return cls(distribution, order, subject, trials, mean, count_mean, coefficients, label)

    def statistics(self, y: np.ndarray, spent: int) -> dict[str, float]:
        """`spent` is the degrees of freedom that the means took from these outcomes."""
        y = y[self.order]
        # A zero part adds a variance of its own, which would hide that of the counts.
        counted = slice(None) if self.distribution.zero == "none" else self.distribution.is_counted(y, self.trials)
        spent += int(np.count_nonzero(np.bincount(self.subject[counted])))
        residuals = self._residuals(y, self.count_mean, counted)
        found = {"dispersion within subjects": dependence.dispersion(residuals, spent)}
        if self.serial_label:
            serial = dependence.serial_correlation(self._residuals(y, self.mean, slice(None)), self.subject)
            found[f"serial correlation {self.serial_label}"] = np.nan if self.serial_label == UNORDERED else serial
        return found

    def _residuals(self, y: np.ndarray, mean: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        trials = self.trials[rows] if self.distribution.bounded else None
        return dependence.residuals_given_totals(y[rows], mean[rows], trials, self.subject[rows])


def _subjects(sample: Sample, times: np.ndarray | None) -> np.ndarray | None:
    """The finest groups that have several rows, or several `times`; failing those, the clusters."""
    cluster = sample.terms.model.cluster
    for codes in [*sample.groups, *([group_codes(sample.rows, (cluster,))[0]] if cluster else [])]:
        values, last = np.arange(len(codes)) if times is None else times, np.zeros(codes.max() + 1)
        last[codes] = values
        if (last[codes] != values).any():
            return codes
    if times is not None:
        raise InputError("time must vary within subjects, which a random effect or cluster must name.")
    return None


def _serial_label(name: str, times: np.ndarray, subject: np.ndarray, order: np.ndarray, chosen: bool) -> str:
    """Row order breaks ties in `times`, unless the table shows that it is not sorted by time."""
    same = np.diff(subject[order]) == 0
    if not (np.diff(times[order])[same] == 0).any():
        return f"by {name}"
    steps = np.diff(times[np.argsort(subject, kind="stable")])[same]
    # Whether a table is sorted by subject or by time first, the same subjects keep following each other.
    neighbours = pd.unique((subject[:-1] * len(subject) + subject[1:])[np.diff(subject) != 0])
    if not chosen and (steps.min() < 0 < steps.max() or len(neighbours) > _SHUFFLED * len(subject)):
        return UNORDERED
    return f"by {name}, then in row order" if name else "in row order"


def _times(sample: Sample, time: Any) -> tuple[str, np.ndarray]:
    """The name of what orders the rows and its values, which are all 0 if the table's order must serve."""
    frame = sample.rows.frame
    if time is None:
        names = {columns.plain(name): name for name in sample.terms.readers}
        for name in filter(None, map(names.get, TIME_NAMES)):
            if (column := columns.find(frame, name)).dtype.kind in "biuf":
                return name, columns.as_numbers(column)[sample.rows.index()]
        return "", np.zeros(len(sample.y))
    column = _time_column(frame, time)
    if column.dtype.kind in "mM" or (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        column = column.rank(method="dense")
    times = columns.as_numbers(column)[sample.rows.index()]
    if np.isnan(times).any():
        raise InputError(f"The time '{column.name}' is missing in {sample.rows.first(np.isnan(times))}.")
    return str(column.name), times


def _time_column(frame: pd.DataFrame, time: Any) -> pd.Series:
    if isinstance(time, str):
        if columns.plain(time) not in map(columns.plain, [*frame.columns, *frame.index.names]):
            raise InputError(
                f"The model does not use a column '{time}', so the fit has not kept it. "
                f"Give its values, as in time=data['{time}']."
            )
        return columns.find(frame, time)
    if np.ndim(time) != 1 or len(time) != len(frame):
        raise InputError(f"time must name a column, or have a value for each of the data's {len(frame):,} rows.")
    column = pd.Series(time, name=getattr(time, "name", None) or "time")
    # The user may have sorted the table since the fit.
    reordered = isinstance(time, pd.Series) and time.index.is_unique and frame.index.isin(time.index).all()
    return column.reindex(frame.index) if reordered else column
