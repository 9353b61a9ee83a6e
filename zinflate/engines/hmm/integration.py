"""Rules that integrate out the subject effects, placed for given sets of parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from zinflate.device import compiled, side_by_side
from zinflate.engines.hmm.design import Series
from zinflate.engines.hmm.lattice import Integrand, Lattice, refine, runs
from zinflate_kernels.hmm.marginal import UNUSED, Rule, Sites, integrate
from zinflate_kernels.hmm.panel import Panel
from zinflate_kernels.hmm.parameters import Model
from zinflate_kernels.padding import padded_size

ROW = 16
# The tolerance of a rule that guides a search or a sampler.
ROUGH = 0.02
_SURVEY_TOLERANCE = 0.03
_AT_ONCE = 1000
# A spread below this says nothing about how sharp the likelihood is.
_LEAST_SPREAD = 0.03
_AXIS = np.arange(-4.0, 5.0)
_DISC = np.array([(a, b) for a in _AXIS for b in _AXIS if a * a + b * b < 18]).T


def spaced(values: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of `values`, evenly spaced."""
    return values[np.unique(np.linspace(0, len(values) - 1, count).astype(int))]


def anchor_count(subjects: int) -> int:
    """The fewer the subjects, the further the parameters move, and the more anchors a rule needs."""
    return 32 if subjects < 100 else 12 if subjects < 1000 else 5


class Anchors(NamedTuple):
    """Sets of parameters (A, P), each with its candidate change point (A,)."""

    values: np.ndarray
    candidates: np.ndarray

    def spaced(self, count: int) -> Anchors:
        return Anchors(spaced(self.values, count), spaced(self.candidates, count))

    def covering(self, count: int) -> Anchors:
        """`count` evenly spaced ones, and as many that lie farthest from those, as a tail's draws do."""
        points = np.column_stack([self.values, self.candidates])
        points = (points - points.mean(0)) / np.maximum(points.std(0), 1e-12)
        chosen = spaced(np.arange(len(points)), count).tolist()
        distance = ((points[:, None] - points[chosen]) ** 2).sum(2).min(1)
        for _ in range(min(count, len(points) - len(chosen))):
            chosen.append(int(distance.argmax()))
            distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(1))
        return Anchors(self.values[chosen], self.candidates[chosen])

    def centre(self) -> Anchors:
        return Anchors(np.median(self.values, 0)[None], np.bincount(self.candidates).argmax(0, keepdims=True))


class Placement(NamedTuple):
    """`roughness` is 1 if every subject's effects have a normal posterior, and large with ridges."""

    rule: Rule
    unresolved: int = 0
    roughness: float = 1.0


@dataclass(frozen=True, eq=False)
class Integrator:
    model: Model
    panel: Panel
    subjects: int

    @classmethod
    def of(cls, series: Series, observed: np.ndarray | None = None) -> Integrator:
        """With `observed`, only those cells' counts enter."""
        panel = series.panel if observed is None else series.panel._replace(observed=series.timeline.grid(observed))
        return cls(series.layout.model, jax.device_put(panel), series.subjects)

    @property
    def tolerance(self) -> float:
        """An error for each subject that leaves about 0.1 in their sum, as the errors' signs vary."""
        return min(3e-3, 0.1 / self.subjects**0.5)

    @property
    def close_tolerance(self) -> float:
        """For a rule that must hold far from its anchors, as it must over a small study's whole posterior."""
        return min(self.tolerance / 3, 2e-6 * max(self.subjects, 50))

    @property
    def _capacity(self) -> int:
        if not self.model.subject_effects:
            return self.panel.subjects
        return self.panel.subjects * (32 if self.panel.subjects <= 64 else 16 if self.panel.subjects <= 2**15 else 2)

    @property
    def _no_sites(self) -> Sites:
        return Sites(np.zeros((3, self.panel.subjects)), np.zeros((2, self.panel.subjects)))

    def without_effects(self, subjects: np.ndarray | None = None) -> Rule:
        """One node for each of `subjects` (default: all), at the effects' means."""
        chosen = np.arange(self.subjects) if subjects is None else subjects
        return self._pack(chosen, np.zeros((2, len(chosen))), np.zeros(len(chosen)), self._no_sites)

    def place(self, anchors: Anchors, tolerance: float) -> Placement:
        """A rule whose error for each subject is about `tolerance` at all of `anchors`."""
        if not self.model.subject_effects:
            return Placement(self.without_effects())
        sites, parts, roughness, unresolved = self._no_sites, [], 1.0, 0
        # Lattices are grown for a share of the subjects at a time, to bound the memory they take.
        for subjects in np.array_split(np.arange(self.subjects), min(-(-self.subjects // _AT_ONCE), 32)):
            seeds, own_roughness = self._survey(subjects, anchors.centre(), sites)
            # A little finer than a standard normal integrand needs.
            spacing = 0.9 * np.pi * np.sqrt(2 / np.log(2 / tolerance))
            lattice = refine(self._integrand(anchors, sites), seeds.subject, seeds.nodes, spacing, tolerance)
            roughness = max(roughness, own_roughness)
            unresolved += len(np.unique(lattice.subject[~lattice.resolved]))
            parts.append(_pruned(lattice, tolerance / 30)[:3])
        subject, nodes, area = (np.concatenate(field, -1) for field in zip(*parts, strict=True))
        return Placement(self._pack(subject, nodes, np.log(area), sites), unresolved, roughness)

    def _survey(self, subjects: np.ndarray, centre: Anchors, sites: Sites) -> tuple[Lattice, float]:
        """Fill in these subjects' `sites` from rough lattices, and return those in the sites' frames."""
        mean, sd = (np.array(part) for part in self.model.effect_law(centre.values[0]))
        seeds = np.repeat(subjects, _DISC.shape[1]), np.tile(_DISC, len(subjects))
        survey = refine(self._integrand(centre, self._no_sites), *seeds, 1.0, _SURVEY_TOLERANCE)
        sites.precision[:, subjects], sites.shift[:, subjects], roughness = _stand_ins(survey, mean, sd)
        survey = survey.where(survey.share > 1e-6)
        (first, second), own = survey.nodes, Sites(*(part[:, survey.subject] for part in sites))
        r11, r12, r22, c1, c2 = own.frame(mean, sd)
        return survey._replace(nodes=np.stack([r11 * first + r12 * second - c1, r22 * second - c2])), roughness

    def logliks(self, anchors: Anchors, rule: Rule) -> np.ndarray:
        """(anchors, subjects)."""
        return self._at_each(anchors, jax.device_put(rule), 0, slice(self.subjects))

    def _at_each(self, anchors: Anchors, rule: Rule, output: int, wanted: Any) -> np.ndarray:
        """The `wanted` entries of one output of `integrate`, at each anchor."""

        def at(anchor: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            return np.asarray(self._integrate(*anchor, rule)[output])[wanted]

        return np.stack(side_by_side(at, zip(*anchors, strict=True)))

    def draw_scores(self, values: np.ndarray, candidate: np.ndarray, rule: Rule, marks: np.ndarray) -> np.ndarray:
        """Scores (draws, 2, N) from the effects' posterior, at uniform `marks` (draws, subjects)."""
        scores, rows = np.zeros((len(marks), 2, self.panel.subjects)), int(rule.rows)
        if not self.model.subject_effects:
            return scores
        logliks, terms = jax.device_get(self._integrate(values, candidate, rule))
        subject, nodes = np.asarray(rule.subject)[:rows], np.asarray(rule.nodes)
        # Each subject's shares sum to 1, so subject i's nodes fill the stretch from i to i + 1.
        cumulative = np.cumsum(np.exp(terms[:, :rows] - logliks[subject]).T)
        row, slot = np.divmod(np.searchsorted(cumulative, np.arange(self.subjects) + marks.clip(1e-6, 1 - 1e-6)), ROW)
        sites = Sites(*(np.asarray(part)[:, : self.subjects] for part in rule.sites))
        scores[:, :, : self.subjects] = np.stack(
            sites.scores(*self.model.effect_law(values), nodes[:, slot, row])[:2], 1
        )
        return scores

    def _integrate(self, values: np.ndarray, candidate: np.ndarray, rule: Rule) -> tuple[jax.Array, jax.Array]:
        return compiled(integrate, self.model)(values, candidate, self.panel, rule)

    def _slots(self, subject: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the place in it of nodes that are in order of subject."""
        starts, run = runs(subject)
        row, slot = np.divmod(np.arange(len(subject)) - starts[run], ROW)
        heights = -(-np.diff(starts, append=len(subject)) // ROW)
        return row + (np.cumsum(heights) - heights)[run], slot

    def _pack(self, subject: np.ndarray, nodes: np.ndarray, log_weight: np.ndarray, sites: Sites) -> Rule:
        row, slot = self._slots(subject)
        shape = ROW if self.model.subject_effects else 1, padded_size(row[-1] + 1, self._capacity, 4)
        rule = Rule(
            np.full(shape[1], self.panel.subjects),
            np.zeros((2, *shape)),
            np.full(shape, UNUSED),
            np.array(row[-1] + 1),
            sites,
        )
        rule.subject[row], rule.nodes[:, slot, row], rule.log_weight[slot, row] = subject, nodes, log_weight
        return rule

    def _integrand(self, anchors: Anchors, sites: Sites) -> Integrand:
        def evaluate(subject: np.ndarray, nodes: np.ndarray) -> np.ndarray:
            row, slot = self._slots(subject)
            logs = np.empty((len(anchors.values), len(subject)))
            # Any number of nodes goes through the one compiled size, a part at a time.
            for first in range(0, row[-1] + 1, self._capacity):
                part = slice(*np.searchsorted(row, [first, first + self._capacity]))
                rule = jax.device_put(self._pack(subject[part], nodes[:, part], np.zeros(len(row[part])), sites))
                logs[:, part] = self._at_each(anchors, rule, 1, (slot[part], row[part] - first))
            return logs

        return evaluate


def _stand_ins(survey: Lattice, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Sites with each posterior's mean and its Fisher information, and the greatest roughness."""
    starts, run = runs(survey.subject)
    centre = np.add.reduceat(survey.share * survey.nodes, starts, 1)
    matrix = np.add.reduceat(survey.share * survey.information, starts, 1)[[[0, 1], [1, 2]]].T
    offset = survey.nodes - centre[:, run]
    covariance = np.add.reduceat(survey.share * offset[:, None] * offset, starts, 2).T
    # The prior supplies the identity, and a likelihood's precision cannot be negative.
    size, axes = np.linalg.eigh(matrix - np.eye(2))
    excess = axes * size.clip(0)[:, None] @ axes.mT
    scale = sd / (sd**2 + _LEAST_SPREAD**2)
    precision = excess * np.outer(scale, scale)
    shift = (centre.T + np.einsum("nij,jn->ni", excess, centre)) * scale + precision @ mean
    return precision[:, [0, 0, 1], [0, 1, 1]].T, shift.T, float((matrix * covariance).sum((1, 2)).max() / 2)


def _pruned(lattice: Lattice, lost: float) -> Lattice:
    """Each subject's heaviest nodes, in whole rows, without a tail that holds the share `lost`."""
    lattice = lattice.where(np.lexsort((-lattice.share, lattice.subject)))
    starts, run = runs(lattice.subject)
    before = np.cumsum(lattice.share) - lattice.share
    needed = np.add.reduceat(before - before[starts][run] < 1 - lost, starts, dtype=int)
    return lattice.where(np.arange(len(run)) - starts[run] < -(-needed // ROW)[run] * ROW)
