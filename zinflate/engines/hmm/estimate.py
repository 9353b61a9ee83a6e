"""What either method finds, and the maximum-likelihood estimate with its standard errors."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from zinflate.engines.hmm.curvature import Curvature
from zinflate.engines.hmm.integration import Anchors, Integrator
from zinflate.engines.hmm.optimum import Peak, Search
from zinflate.engines.hmm.parameters import names_of, quantity_of, reported
from zinflate.inference.covariance import Covariance
from zinflate.inference.student import critical_values
from zinflate.inference.widening import widened
from zinflate.levels import Z_95
from zinflate.sampling import Posterior
from zinflate.storage import stored
from zinflate_kernels.hmm.marginal import Rule

NORMAL_DRAWS = 400
# Less curvature than this, in the standard basis, leaves a direction without an estimate.
_FLAT = 0.01
# The steps, in the standard basis, along a flat direction and for a derivative.
FLAT_STEP, STEP = 0.1, 1e-6
_LEAST_SPREAD = 0.005
_BOUNDARIES = {
    "p_init": "boundary_initial",
    "log_dispersion": "boundary_dispersion",
    "sd_low": "boundary_variance",
    "sd_log_gap": "boundary_variance",
    "sd_error": "boundary_variance",
    "mu_log_gap": "boundary_gap",
}


@stored("hmm.estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """The parameters as the kernels hold them.

    Attributes:
        point: The maximum, the posterior median or the stated values, (P,).
        values, candidates: Draws (S, P) and their change points (S,), from the posterior or from the
            maximum's normal approximation.
        change: The probability of each candidate change point.
        boundaries: For each flag, the parameters that raised it.
        flat: The point after a short step along each direction that the data do not determine, (F, P).
        covariance: The sandwich or jackknife covariance in the standard basis, even if `errors` is `model`.
        ratios: Each parameter's standard error with that covariance, over the model's own.
        moved: The point after a `STEP` along each axis of that basis, (P, P), if intervals use the delta method.
        wider: `values` stretched to that covariance, if intervals use it.
    """

    point: np.ndarray
    values: np.ndarray
    candidates: np.ndarray
    change: np.ndarray
    table: pd.DataFrame
    reason: str = ""
    loglik: float | None = None
    posterior: Posterior | None = None
    boundaries: dict[str, list[str]] = field(default_factory=dict)
    flat: np.ndarray | None = None
    covariance: Covariance | None = None
    ratios: np.ndarray | None = None
    moved: np.ndarray | None = None
    wider: np.ndarray | None = None

    @property
    def centre(self) -> Anchors:
        return Anchors(self.point[None], self.change.argmax(0, keepdims=True))

    @property
    def anchors(self) -> Anchors:
        """The parameters that statements about subjects average over."""
        return Anchors(self.values, self.candidates) if self.posterior else self.centre

    @property
    def uncertain(self) -> Anchors:
        """The draws that intervals come from."""
        return Anchors(self.values if self.wider is None else self.wider, self.candidates)

    @property
    def pure_posterior(self) -> bool:
        """Whether the same draws give estimates and intervals."""
        return self.posterior is not None and self.wider is None

    @property
    def along_flat(self) -> Anchors:
        """The point, then `flat`. Old files lack that, so there each flagged parameter takes a step."""
        flat = self.flat
        if flat is None:
            flagged = self.table.parameter.isin([name for names in self.boundaries.values() for name in names])
            flat = self.point + FLAT_STEP * np.eye(len(self.point))[flagged & ~self.table.parameter.str.match("sd_")]
        return Anchors(np.vstack([self.point, flat]), np.full(len(flat) + 1, self.change.argmax()))


def change_probabilities(integrator: Integrator, values: np.ndarray, rule: Rule, log_weights: np.ndarray) -> np.ndarray:
    """The law (S, C) of the change point given each of `values` (S, P)."""
    logs, live = np.tile(log_weights, (len(values), 1)), np.flatnonzero(np.isfinite(log_weights))
    for candidate in live if len(live) > 1 else ():
        logs[:, candidate] += integrator.logliks(Anchors(values, np.full(len(values), candidate)), rule).sum(1)
    return softmax(logs, 1)


def draw_candidates(probabilities: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.multinomial(1, probabilities).argmax(-1)


def maximum_likelihood(search: Search, peak: Peak) -> Estimate:
    layout, problem, model = search.series.layout, peak.problem, search.integrator.model
    curvature, errors = Curvature.at(search, peak), layout.specification.errors
    size, axes = np.linalg.eigh(curvature.information)
    firm = size > _FLAT
    root = axes[:, firm] / np.sqrt(size[firm])
    reason = peak.reason
    if not reason and (size[0] < -10 * _FLAT or np.sum((curvature.gradient @ root) ** 2) > 0.01):
        reason = "The search ended at a point that is not a maximum."

    random, count = np.random.default_rng(layout.specification.seed), model.size
    covariance = curvature.covariance(errors, root)
    robust = errors != "model" and covariance.components[-1].count > 1
    normal = random.standard_normal((NORMAL_DRAWS, firm.sum())) @ root.T
    # One call gives the estimate, its derivatives by differences, and the draws.
    steps = [
        np.zeros((1, count)),
        STEP * np.eye(count),
        normal,
        widened(normal, covariance) if robust and firm.any() else normal,
        FLAT_STEP * axes[:, ~firm].T,
    ]
    located = search.locate(problem, peak.position + np.vstack(steps))[0]
    (point,), moved, values, wider, flat = np.split(located, np.cumsum(list(map(len, steps[:-1]))))
    shown = reported(layout, point)
    jacobian = (reported(layout, moved) - shown).T / STEP
    se, (own_se, df) = np.linalg.norm(jacobian @ root, axis=1), covariance.errors(jacobian)
    rows = problem.basis / np.linalg.norm(problem.basis, axis=1, keepdims=True)
    unbounded = np.linalg.norm(rows @ axes[:, ~firm], axis=1) > 0.02
    names = names_of(layout)
    spread = np.char.startswith(names, "sd_")
    unbounded |= spread & (shown < _LEAST_SPREAD)
    se[unbounded] = own_se[unbounded] = np.nan
    used_se, reach = (own_se, critical_values(df)) if robust else (se, Z_95)
    table = _wald_table(names, shown, used_se, reach, spread)
    change = change_probabilities(search.integrator, point[None], problem.rule, problem.log_weights)[0]
    candidates = draw_candidates(np.tile(change, (NORMAL_DRAWS, 1)), random)
    boundaries = _boundaries(table[unbounded], _zero_part_vanishes(search, point))
    found = Estimate(
        point, values, candidates, change, table, reason, peak.value, None, boundaries, flat, covariance, own_se / se
    )
    return replace(found, moved=moved, wider=wider) if robust else found


def _wald_table(
    names: list[str], estimate: np.ndarray, se: np.ndarray, critical: np.ndarray | float, spread: np.ndarray
) -> pd.DataFrame:
    """Intervals are symmetric on the logit scale for a probability, and on the log scale for a spread."""
    reach, share = critical * se * np.array([[-1], [1]]), np.char.startswith(names, "p_init")
    with np.errstate(all="ignore"):
        ends = np.where(spread, estimate * np.exp(reach / estimate), estimate + reach)
        ends = np.where(share, expit(logit(estimate) + reach / (estimate * (1 - estimate))), ends)
    return pd.DataFrame({"parameter": names, "estimate": estimate, "se": se, "lower": ends[0], "upper": ends[1]})


def _zero_part_vanishes(search: Search, point: np.ndarray) -> bool:
    parts, panel = search.integrator.model.split(point), search.series.panel
    if search.series.layout.specification.zero != "inflated":
        return False
    fixed, varying = np.split(parts["zero"], [len(panel.zero.fixed)])
    logits = parts["zero_intercept"] + fixed @ panel.zero.fixed + np.tensordot(varying, panel.zero.varying[0], 1)
    return bool(expit(logits[panel.observed]).sum() < 0.01)


def _boundaries(unbounded: pd.DataFrame, no_zeros: bool) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in unbounded.parameter:
        flag = (
            "boundary_zero"
            if no_zeros and name.startswith("zero_")
            else _BOUNDARIES.get(quantity_of(name), "separation")
        )
        found.setdefault(flag, []).append(name)
    return found
