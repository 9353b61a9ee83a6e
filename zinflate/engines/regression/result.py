"""The result of `zinflate.fit`. Its methods are short; the work is in the modules that they name."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy import xarray
lazy from matplotlib.figure import Figure

from zinflate.data.files import read
from zinflate.engines.regression import checks, effects, plots, prediction, simulation, summary, tables
from zinflate.engines.regression.bayes.record import BayesRecord
from zinflate.engines.regression.estimates import Estimates
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.sample import Sample, select
from zinflate.engines.regression.terms import Terms
from zinflate.errors import InputError, check_arguments
from zinflate.output.document import Block
from zinflate.result import Fit, verb
from zinflate.storage import ROWS, stored
lazy from zinflate.engines.regression.api import fit
lazy from zinflate.engines.regression.bayes.sensitivity import sensitivity
lazy from zinflate.engines.regression.intervals import intervals


@stored("regression.integration")
@dataclass(frozen=True)
class Integration:
    """`loglik_error` and `shift` (in standard errors) are what more nodes changed. Laplace has neither."""

    method: str
    nodes: tuple[int, ...] = ()
    loglik_error: float | None = None
    shift: float | None = None


@stored("regression.fit")
@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(Fit):
    """A fitted regression.

    Attributes:
        converged: True at a flagged boundary too. Otherwise `failure` says what went wrong.
        flags: Each flag that applies, with what it means.
        marginal: `mean` and `p_zero`, averaged over the rows and the random effects.
        rivals: How far below this maximum the search found others.
        supremum: How far above this fit the log-likelihood rises where the zero part's coefficients are unbounded.
        fingerprint: A digest of the outcomes used, by which fits to the same rows know each other.
        identifiers: Serial numbers, for each row of `data`, of the unused columns that seem to name people.
    """

    terms: Terms
    estimates: Estimates
    converged: bool
    failure: str
    flags: dict[str, str]
    loglik: float
    n_obs: int
    n_params: int
    marginal: dict[str, float]
    integration: Integration | None
    starts: int
    rivals: tuple[float, ...]
    fingerprint: str
    device: str
    bayes: BayesRecord | None = None
    data: pd.DataFrame | None = field(default=None, metadata=ROWS)
    subject_loglik: np.ndarray | None = field(default=None, metadata=ROWS)
    identifiers: dict[str, np.ndarray] | None = field(default=None, metadata=ROWS)
    supremum: float = 0.0

    @property
    def model(self) -> Model:
        return self.terms.model

    @property
    def extra_dependence(self) -> bool:
        """Whether the data of the subjects or rows vary more than the model allows, whatever `errors` is."""
        return bool(self.estimates.covariance and self.estimates.covariance.extra_dependence)

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic_n(self) -> int:
        """The n of the BIC: groups of the finest factor, or rows if there are no random effects."""
        return self.terms.groupings[0].count if self.terms.groupings else self.n_obs

    @property
    def bic(self) -> float:
        return math.log(self.bic_n) * self.n_params - 2 * self.loglik

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each coefficient with its standard errors, 95% interval, p-value, and odds or rate ratio."""
        return tables.coefficients(self)

    @property
    def random(self) -> pd.DataFrame:
        """The random effects' SDs and correlations, with 95% intervals."""
        return tables.random_effects(self)

    @property
    def parameters(self) -> pd.DataFrame:
        """`coefficients` and `random` in one table."""
        return tables.parameters(self)

    @property
    def draws(self) -> xarray.DataTree:
        """A Bayesian fit's posterior draws, for ArviZ."""
        if self.bayes is None:
            raise AttributeError("Only a fit with method='bayes' has draws.")
        return self.bayes.posterior.to_datatree(self.bayes.labels, self.bayes.unit_loglik)

    @cached_property
    def sample(self) -> Sample:
        """The rows that were fitted, as arrays."""
        if self.data is None:
            raise InputError(
                "This fit was saved without its rows. Pass data where that is an argument, or save the fit with "
                "include_data."
            )
        return select(self.model, self.data, learnt=self.terms)

    @verb
    def predict(
        self, data: Any = None, kind: str = "mean", *, count: int | None = None, per_subject: bool = False
    ) -> pd.DataFrame:
        """`estimate`, `lower` and `upper` for each row of `data` (default: the fit's own), in order.

        Args:
            kind: `mean`; `p_zero`; `probability` of `count`; `count_mean`, the mean within the count part;
                `p_structural`; `structural_given_zero`, the chance that a zero is structural; `p_ceiling`.
            per_subject: Use each known subject's own effects, in place of averaging over the random effects.
        """
        return prediction.predict(self, data, kind, count, per_subject)

    @verb
    def effects(
        self,
        variable: str | Sequence[str] | None = None,
        *,
        values: Sequence[Any] | None = None,
        by: str | None = None,
        data: Any = None,
    ) -> pd.DataFrame:
        """The change in the expected outcome, averaged over rows and random effects: in total, and its shares
        from any use and from the amount.

        A factor's levels are set against its first, a 0/1 column's 1 against 0, and a number has its slope,
        unless `values` names the settings to compare with the first. `by` gives each subgroup its own rows.
        """
        return effects.table(self, variable, values, by, data)

    @verb
    def simulate(self, replicates: int = 1, *, seed: int = 0, data: Any = None) -> pd.DataFrame:
        """New outcomes with new random effects: a column for each replicate, a row for each row of `data`."""
        return simulation.simulate(self, replicates, seed, data)

    @verb
    def residuals(self, *, seed: int = 0) -> pd.Series:
        """Randomised quantile residuals of the rows used, standard normal if the model is right."""
        return checks.residuals(self, seed)

    @verb
    def check(self, *, seed: int = 0, prior: bool = False, time: Any = None) -> pd.DataFrame:
        """Test the zeros, the dispersion, the ceiling and serial correlation against data simulated from the fit.

        `time` orders each subject's rows: a column that the model uses, or a value for each row of the data.
        Under `bayes` this is a posterior predictive check, or with `prior` a prior predictive one.
        """
        return checks.predictive(self, seed, prior, time)

    @verb
    def frequencies(self) -> pd.DataFrame:
        """The observed and the expected number of rows at each count."""
        return self._frequencies.copy()

    @cached_property
    def _frequencies(self) -> pd.DataFrame:
        return checks.frequencies(self)

    @verb
    def intervals(self, method: str = "profile", *, replicates: int = 1000, seed: int = 0) -> pd.DataFrame:
        """95% intervals by `profile` likelihood, `parametric` bootstrap, or by resampling `subjects`."""
        return intervals(self, method, replicates, seed)

    @verb
    def sensitivity(self) -> pd.DataFrame:
        """How far a Bayesian fit's estimates move when its priors are made stronger or weaker."""
        return sensitivity(self)

    def refit(self, data: Any = None, **changes: Any) -> RegressionFit:
        """The same model on other `data`, or with other arguments of `zinflate.fit`."""
        check_arguments(changes, fit)
        stated = {entry.name: changes.pop(entry.name) for entry in fields(Model) if entry.name in changes}
        if self.bayes and changes.get("method", "bayes") == "bayes":
            if self.bayes.given_priors is None and "priors" not in changes:
                raise InputError("This saved fit does not record which of its priors you chose. Give priors.")
            changes = {"method": "bayes", "priors": self.bayes.given_priors} | changes
        if changes.get("method") == "bayes":
            stated = {"penalty": "auto"} | stated
        rows = self.sample.rows.frame if data is None else read(data)
        rows = rows.assign(**self.identifiers) if data is None and self.identifiers else rows
        return fit(data=rows, **asdict(self.model.changed(stated, rows)), **changes)

    @verb
    def plot(self, kind: str = "histogram") -> Figure:
        """`histogram`, `observed_minus_expected`, `rootogram`, `structural_zeros`, `forest`, `effects`,
        `residuals`, or under `bayes` `trace`."""
        return plots.plot(self, kind)

    def _title(self) -> str:
        return summary.title(self)

    def _summary_blocks(self) -> list[Block]:
        return summary.summary_blocks(self)

    def _report_blocks(self) -> list[Block]:
        return summary.report_blocks(self)

    def _main_table(self) -> pd.DataFrame:
        return self.parameters

    def _as_dict(self) -> dict[str, Any]:
        return tables.as_dict(self)
