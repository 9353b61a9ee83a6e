"""A fitted model over time."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd
lazy import xarray
lazy from matplotlib.figure import Figure

from zinflate.data.files import Source, read
from zinflate.device import using
from zinflate.engines.hmm import alternatives, checks, criteria, fitting, plots, simulation, summary
from zinflate.engines.hmm.cells import used_columns
from zinflate.engines.hmm.design import Layout, lay_out, lay_out_ahead, read_cells
from zinflate.engines.hmm.estimate import Estimate
from zinflate.engines.hmm.flags import flags_of
from zinflate.engines.hmm.overview import Overview
from zinflate.engines.hmm.parameters import named_draws
from zinflate.engines.hmm.prediction import prediction_table
from zinflate.engines.hmm.ranking import Ranking, rank
from zinflate.engines.hmm.settings import settled
from zinflate.engines.hmm.specification import MODELS, Specification, check_seed
from zinflate.engines.hmm.subjects import Subjects
from zinflate.engines.hmm.timeline import whole_if_possible
from zinflate.errors import InputError, check_arguments, check_choice, check_whole
from zinflate.formula.spellings import respelled
from zinflate.output.document import Block
from zinflate.result import Fit, verb
from zinflate.sampling import Posterior, plot_autocorrelation, plot_trace
from zinflate.storage import ROWS, stored

_CHAIN_PLOTS = {"trace": plot_trace, "autocorrelation": plot_autocorrelation}


def _on_device[Method: Callable[..., Any]](method: Method) -> Method:
    """A `verb` that runs on the CPU if the fit asked for it and else on a GPU if there is one."""

    @verb
    @functools.wraps(method)
    def scoped(fit: HmmFit, *args: Any, **kwargs: Any) -> Any:
        with using("cpu" if fit.specification.device == "cpu" else "auto"):
            return method(fit, *args, **kwargs)

    return cast(Method, scoped)


@stored("hmm.fit")
@dataclass(frozen=True, eq=False, repr=False)
class HmmFit(Fit):
    """What `zinflate.hmm` returns. Statements about subjects are computed when first asked for."""

    layout: Layout
    estimate: Estimate
    overview: Overview
    data: pd.DataFrame | None = field(metadata=ROWS)

    @property
    def specification(self) -> Specification:
        return self.layout.specification

    @property
    def converged(self) -> bool:  # type: ignore[override]
        return not self.estimate.reason

    @property
    def device(self) -> str:
        return self.overview.device

    @property
    def flags(self) -> dict[str, str]:
        """Each flag that applies, with what it means."""
        return flags_of(self)

    @property
    def extra_dependence(self) -> bool:
        """Whether the subjects' data vary more than the model allows, whatever `errors` is."""
        return self.estimate.covariance is not None and self.estimate.covariance.extra_dependence

    @property
    def parameters(self) -> pd.DataFrame:
        """By name: `estimate`, `se`, and the 95% `lower` and `upper`; under Bayes also `ess` and `rhat`."""
        return self.estimate.table.set_index("parameter")

    @property
    def loglik(self) -> float | None:
        """The maximum, with states and subject effects summed out; None under Bayes."""
        return self.estimate.loglik

    @property
    def aic(self) -> float | None:
        return None if self.loglik is None else 2 * len(self.estimate.point) - 2 * self.loglik

    @property
    def bic(self) -> float | None:
        cost = math.log(max(self.overview.n_obs, 1))
        return None if self.loglik is None else cost * len(self.estimate.point) - 2 * self.loglik

    @property
    def change_point(self) -> pd.Series | None:
        """The probability that each candidate is the first time after the change."""
        if not self.layout.candidates:
            return None
        times = pd.Index(whole_if_possible(np.array(self.layout.candidates)), name=self.specification.time)
        return pd.Series(self.estimate.change, times, name="probability")

    @property
    def draws(self) -> xarray.DataTree:
        """The posterior draws of the parameters, for ArviZ."""
        posterior, terms, _ = named_draws(self.layout, self._posterior("draws"))
        return posterior.to_datatree(terms)

    @functools.cached_property
    @_on_device
    def subjects(self) -> Subjects:
        if self.data is None:
            raise InputError("This fit was saved without its data. Save it with include_data=True.")
        return Subjects(lay_out(self.layout, read_cells(self.data, self.layout)), self.estimate)

    @property
    @_on_device
    def states(self) -> pd.DataFrame:
        """For each subject and time, absent ones too, the most probable `state` and each `p_state_K`."""
        return self._hidden().subjects.state_table()

    @_on_device
    def best_path(self) -> pd.DataFrame:
        """Each subject's most probable whole path (Viterbi), at the point estimate and its median effects."""
        return self._hidden().subjects.best_path()

    @_on_device
    def effects(self) -> pd.DataFrame:
        """Each subject's `low` level and `gap`, on the scale of the link, with 95% intervals."""
        return self._hidden().subjects.effect_table()

    @_on_device
    def transitions(self, times: Sequence[float] | None = None) -> pd.DataFrame:
        """Each subject's probability of each move into `times`; by default, just around the change."""
        return self._hidden().subjects.transition_table(None if times is None else np.ravel(times).tolist())

    @_on_device
    def check(self, seed: int = 0) -> checks.PredictiveCheck:
        """Tests of overdispersion and serial correlation, and the ERMSPE, from replicates along sampled paths."""
        return checks.predictive_check(self._hidden().subjects, check_seed(seed))

    @_on_device
    def study_effect(self, window: int = 4, seed: int = 0) -> checks.StudyEffect:
        """Who was high for `window` times before the change and low for as many from it on."""
        check_whole("window", window, 1, 10**6)
        return checks.study_effect(self._hidden().subjects, window, check_seed(seed))

    @_on_device
    def autocorrelation(self, of: str = "residuals", lags: int = 5, pooled: bool = False) -> pd.DataFrame:
        """The `acf` and `pacf` of the `counts`, or of their one-step-ahead Pearson `residuals`."""
        check_choice("of", of, ("counts", "residuals"))
        check_whole("lags", lags, 1, 100)
        series = self.subjects.series
        values = series.cells.count if of == "counts" else checks.residuals(self._hidden().subjects)
        table = checks.correlations(series.timeline, values, lags, of == "counts", pooled)
        return table if pooled else table.reset_index(names=self.specification.subject)

    @_on_device
    def criteria(self, unit: str = "subject") -> criteria.Criteria:
        """LPML, WAIC and DIC, leaving out one `subject` or one `time` of one subject."""
        check_choice("unit", unit, ("subject", "time"))
        self._posterior("criteria")
        if unit == "time":
            return criteria.by_time(self._hidden().subjects)
        return criteria.by_subject(criteria.subject_logliks(self.subjects))

    @_on_device
    def predict(self, data: Source | None = None, kind: str = "mean") -> pd.DataFrame:
        """For each row, in order, the `mean` or `p_zero` of its count given the subject's earlier counts."""
        check_choice("kind", kind, ("mean", "p_zero"))
        if data is None:
            return prediction_table(self._hidden().subjects, kind)
        series = lay_out(self.layout, read_cells(read(data), self._hidden().layout))
        return prediction_table(Subjects(series, self.estimate), kind)

    @_on_device
    def forecast(self, history: Source | None = None, steps: int = 4, seed: int = 0) -> pd.DataFrame:
        """States and counts for `steps` times after each subject's last count in `history`, or in the data.

        Give future covariates in rows with an empty count. `lower` and `upper` bound the count itself.
        """
        check_whole("steps", steps, 1, 10_000)
        frame = self._hidden().subjects.series.cells.frame if history is None else read(history)
        series, ahead = lay_out_ahead(self._hidden().layout, read_cells(frame, self.layout), steps)
        return Subjects(series, self.estimate).forecast_table(ahead, check_seed(seed))

    @_on_device
    def simulate(self, data: Source | None = None, seed: int = 0) -> pd.DataFrame:
        """New subjects on the times and covariates of `data`, or on the fit's own with its gaps."""
        if data is None:
            series = self._hidden().subjects.series
        else:
            frame = used_columns(read(data), self._hidden().specification, outcome=False)
            series = lay_out(self.layout, read_cells(frame, self.layout))
        return simulation.simulate(series, self.estimate, check_seed(seed))

    @_on_device
    def refit(self, data: Source | None = None, **changes: Any) -> HmmFit:
        """The same model on other `data`, or with other arguments of `zinflate.hmm`."""
        check_arguments(changes, Specification)
        frame, given = self.subjects.series.cells.frame if data is None else read(data), self.specification
        changes = respelled(changes, frame, vars(given), [given.subject, given.time, given.amount, given.cluster])
        specification = settled(dataclasses.replace(given, **changes), changes)
        frame = used_columns(frame, specification)
        return HmmFit(*fitting.fit_parts(frame, specification), frame)

    def competitors(self) -> Ranking:
        """This model ranked with its simpler forms and the lagged and AR-error regressions."""
        return rank(alternatives.competitors(self._hidden()))

    def compare_states(self, states: Sequence[int] = (2, 3, 4)) -> Ranking:
        """This model ranked over several numbers of states."""
        return rank([alternatives.variant(self._hidden(), states=count) for count in states])

    def sensitivity(self, prior_scale: float | None = None) -> pd.DataFrame:
        """The estimates under wider priors (by default twice) and the other order, and the share of states kept."""
        return alternatives.sensitivity(self._hidden(), prior_scale)

    @verb
    def plot(self, kind: str = "states") -> Figure:
        """`states`, `means`, `effects`, `transitions`, `correlation` or `change_point`.

        Under Bayes also the chains' `trace` and `autocorrelation`.
        """
        check_choice("kind", kind, [*plots.PLOTS, *_CHAIN_PLOTS])
        if kind in plots.PLOTS:
            return plots.PLOTS[kind](self)
        posterior, _, names = named_draws(self.layout, self._posterior(f"The {kind} plot"))
        return _CHAIN_PLOTS[kind](posterior, names)

    def _hidden(self) -> HmmFit:
        if self.specification.model != "hmm":
            raise InputError(f'model="{self.specification.model}" has no hidden states; this needs model="hmm".')
        return self

    def _posterior(self, purpose: str) -> Posterior:
        if self.estimate.posterior is None:
            raise InputError(f'{purpose}: only a fit with method="bayes" has a posterior.')
        return self.estimate.posterior

    def _main_table(self) -> pd.DataFrame:
        return self.estimate.table

    def _title(self) -> str:
        return MODELS[self.specification.model]

    def _summary_blocks(self) -> list[Block]:
        return summary.summary_blocks(self)

    def _report_blocks(self) -> list[Block]:
        return summary.report_blocks(self)

    def _report_shows_participants(self) -> bool:
        return self.data is not None

    def _as_dict(self) -> dict[str, Any]:
        given, overview, posterior, law = (
            self.specification,
            self.overview,
            self.estimate.posterior,
            self.change_point,
        )
        found = {
            "model": given.model,
            "family": given.distribution.family,
            "zero": given.zero,
            "order": given.order,
            "method": given.method,
            "errors": given.errors,
            "cluster": given.cluster,
            "extra_dependence": self.extra_dependence,
            "device": overview.device,
            "converged": self.converged,
            "reason": self.estimate.reason,
            "flags": sorted(self.flags),
            "n_subjects": overview.n_subjects,
            "n_obs": overview.n_obs,
            "n_params": len(self.estimate.point),
            "parameters": self.parameters.to_dict("index"),
        }
        if overview.state_means is not None:
            found["state_means"] = overview.state_means.to_dict("records")
        if law is not None:
            found["change_point"] = law.to_dict()
        if posterior is not None:
            return found | {"sampler": posterior.sampler}
        return found | {"loglik": self.loglik, "aic": self.aic, "bic": self.bic}
