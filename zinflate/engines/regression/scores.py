"""What each row, subject or cluster adds to a regression's score and information at its maximum."""

import dataclasses
from typing import NamedTuple

import numpy as np

from zinflate import device
from zinflate.engines.regression.climbs import Peak
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.inference.units import Units, most_listed, sum_by
from zinflate_kernels.regression import averages

_ROWS_AT_ONCE = 2**17
# A unit with more rows than this is worth reducing to a triangle.
_LONG = 512


class Linearised(NamedTuple):
    """Some rows, by part: the log-likelihood's `slopes` and clipped `curvatures` by the predictor (parts, rows), and
    the predictor's derivatives by the coordinates (parts, rows, k) and by the subject's standard scores."""

    slopes: np.ndarray
    curvatures: np.ndarray
    design: np.ndarray
    loadings: np.ndarray


class Scores:
    """The scores are exact. The information is that of the rows at their random effects' modes, which is enough
    to measure leverage. Every method takes `axes` (position, k), the coordinates in which it answers."""

    def __init__(self, sample: Sample, scaling: Scaling, peak: Peak):
        self._sample, self._scaling, self._peak = sample, scaling, peak
        self._parts = sample.terms.model.distribution.parts
        self._subjects = peak.subject_scores() if peak.subject_scores else None

    def of_rows(self, axes: np.ndarray) -> Units:
        """Without random effects, each row is a unit, or as many as its weight."""
        sample = self._sample
        many = self._many(sample.n_obs, axes)
        rows = _most_influential(self._influence(axes), axes.shape[1], sample.weights) if many else slice(None)
        slopes, curvatures, design, _ = self._linearised(rows, axes)
        scores, repeats = np.einsum("pr,prk->rk", slopes, design), sample.weights[rows]
        factors = (np.sqrt(curvatures)[..., None] * design).swapaxes(0, 1).reshape(-1, axes.shape[1])
        units = Units(scores, factors, np.arange(len(scores)).repeat(len(design)), repeats)
        if isinstance(rows, slice):
            return units
        products = axes.T @ self._peak.score_products @ axes - scores.T * repeats @ scores
        return dataclasses.replace(units, others=sample.n_obs - units.count, other_products=products)

    def of_groups(self, axes: np.ndarray, codes: np.ndarray) -> Units:
        """`codes` gives each row's unit, which holds whole subjects."""
        scores, factors, owners, across = self._summed_scores(axes, codes), [], [], []
        for moves, modes, unit in self._coarse_priors(axes, codes):
            if unit is None:
                across.append(moves)
            else:
                scores -= sum_by(unit, moves * modes[:, None], len(scores))
                factors.append(moves)
                owners.append(unit)
        # The scores of a penalised or approximate likelihood do not quite sum to 0.
        scores -= scores.mean(axis=0)
        listed = np.ones(len(scores), bool)
        if self._many(len(scores), axes):
            influence = np.bincount(codes, self._sample.weights * self._influence(axes))
            listed = np.isin(np.arange(len(scores)), _most_influential(influence, axes.shape[1], np.ones(len(scores))))
        for rows in self._chunks(np.flatnonzero(listed[codes]), codes):
            own = _reduced(*self._factors(rows, axes, codes))
            factors.append(own[0])
            owners.append(own[1])
        # Nothing checks the variance of a group that spans units, so each counts as a unit whose data fit the model.
        spanning = np.vstack([np.zeros((0, axes.shape[1])), *across])
        owner = np.concatenate([np.zeros(0, int), *owners])
        kept, rest = listed[owner], scores[~listed]
        return Units(
            np.vstack([scores[listed], spanning]),
            np.vstack([np.vstack([spanning[:0], *factors])[kept], spanning]),
            np.append((listed.cumsum() - 1)[owner[kept]], listed.sum() + np.arange(len(spanning))),
            others=len(rest),
            other_products=rest.T @ rest if len(rest) else None,
        )

    @staticmethod
    def _many(count: int, axes: np.ndarray) -> bool:
        return count > most_listed(axes.shape[1])

    def _influence(self, axes: np.ndarray) -> np.ndarray:
        """A cheap stand-in for each row's leverage: the variance of its predictors, times its count."""
        variance = np.zeros(len(self._sample.y))
        for part, where in self._scaling.coefficients.items():
            columns, covariance = self._scaling.fixed[part].columns, axes[where] @ axes[where].T
            for start in range(0, len(variance), _ROWS_AT_ONCE // 8):
                own = columns[:, start : start + _ROWS_AT_ONCE // 8]
                variance[start : start + own.shape[1]] += np.einsum("cr,cr->r", covariance @ own, own)
        return variance * (1 + self._sample.y)

    def _summed_scores(self, axes: np.ndarray, codes: np.ndarray) -> np.ndarray:
        sample = self._sample
        if self._subjects:
            return sum_by(unit_of(sample.groups[0], codes), self._subjects.scores @ axes)
        total = np.zeros((codes.max() + 1, axes.shape[1]))
        for start in range(0, len(codes), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            slopes, _, design, _ = self._linearised(rows, axes)
            total += sum_by(codes[rows], np.einsum("pr,prk->rk", slopes * sample.weights[rows], design), len(total))
        return total

    def _coarse_priors(
        self, axes: np.ndarray, codes: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """For each grouping above the subjects: how its standard scores move (scores, k), their modes, and the
        unit of each, if every group lies within one."""
        found = []
        if self._subjects:
            coarse = self._sample.groups[1:], self._subjects.modes[1:], self._subjects.responses
            for groups, modes, responses in zip(*coarse, strict=True):
                unit = np.tile(unit_of(groups, codes), len(modes)) if holds(codes, groups) else None
                found.append((responses.reshape(modes.size, -1) @ axes, modes.ravel(), unit))
        return found

    def _chunks(self, rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
        """`rows` in order of unit and subject, cut between subjects."""
        subjects = self._sample.groups[0][rows] if self._subjects else rows
        order = np.argsort(codes[rows] * (subjects.max(initial=0) + 1) + subjects, kind="stable")
        starts = _run_starts(subjects[order])
        cuts = starts[1:][np.diff(starts // _ROWS_AT_ONCE) > 0]
        return np.split(rows[order], cuts) if len(rows) else []

    def _factors(self, rows: np.ndarray, axes: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows F with each one's unit, such that F'F is a unit's information once its subjects' effects are
        integrated out: the residuals of a ridge regression on the effects' loadings."""
        _, curvatures, design, loadings = self._linearised(rows, axes)
        scale, size = np.sqrt(curvatures * self._sample.weights[rows])[..., None], axes.shape[1]
        design, loadings, owners = design * scale, loadings * scale, np.tile(codes[rows], len(design))
        if not self._subjects:
            return design.reshape(-1, size), owners
        starts, effects = _run_starts(self._sample.groups[0][rows]), loadings.shape[2]
        products = loadings.transpose(1, 2, 0) @ np.concatenate([loadings, design], axis=2).swapaxes(0, 1)
        sums = np.add.reduceat(products, starts)
        ridge = np.linalg.solve(sums[..., :effects] + np.eye(effects), sums[..., effects:])
        design -= (loadings.swapaxes(0, 1) @ ridge.repeat(np.diff(starts, append=len(rows)), axis=0)).swapaxes(0, 1)
        factors = np.vstack([design.reshape(-1, size), ridge.reshape(-1, size)])
        return factors, np.append(owners, codes[rows[starts]].repeat(effects))

    def _linearised(self, rows: np.ndarray | slice, axes: np.ndarray) -> Linearised:
        sample, scaling, position = self._sample, self._scaling, self._peak.position
        y, both = sample.y[rows], np.column_stack([position, axes])
        moved = np.array([scaling.fixed[p].columns[:, rows].T @ both[scaling.coefficients[p]] for p in self._parts])
        predictors, design, loadings = moved[..., 0], moved[..., 1:], [np.zeros((len(moved), len(y), 0))]
        for part, offset in sample.covariates.offsets.items():
            predictors[self._parts.index(part)] += offset[rows]
        for level, (effects, where) in enumerate(zip(scaling.random, scaling.roots, strict=True)):
            assert self._subjects
            groups, root = sample.groups[level][rows], both[where] * effects.free[..., None]
            modes, loading = self._subjects.modes[level][:, groups].T, np.zeros((len(moved), len(y), len(root)))
            for part, slope, entries in zip(effects.parts, effects.slopes[:, rows, None], root, strict=True):
                loading[self._parts.index(part)] += slope * entries[:, 0]
                moved[self._parts.index(part)] += slope * (modes @ entries)
            if level:
                design += np.einsum("prs,srk->prk", loading, (self._subjects.responses[level - 1] @ axes)[:, groups])
            else:
                loadings.append(loading)
        static, arrays = (sample.terms.model.distribution,), (predictors, y, sample.covariates.trials[rows])
        slopes, bends = device.map_rows(averages.derivatives, static, None, arrays, 1024 if len(y) <= 4096 else 8192)
        return Linearised(slopes, np.fmax(-bends, 0.0), design, loadings[-1])


def unit_of(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each group, the code of one of its rows."""
    found = np.zeros(groups.max() + 1, codes.dtype)
    found[groups] = codes
    return found


def holds(codes: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the rows of each group all have one code."""
    return bool((unit_of(groups, codes)[groups] == codes).all())


def _most_influential(influence: np.ndarray, parameters: int, repeats: np.ndarray) -> np.ndarray:
    """Ties at the threshold are all left out, so the order of the rows does not matter. The first is always in."""
    most = most_listed(parameters)
    top = np.argpartition(-influence, min(most, len(influence) - 1))[: most + 1]
    top = top[np.argsort(-influence[top])]
    threshold = influence[top[np.searchsorted(repeats[top].cumsum(), most, side="right")]]
    above = np.flatnonzero(influence > threshold * (1 + 1e-9))
    return above if len(above) else influence.argmax(keepdims=True)


def _run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(values, prepend=-1))


def _reduced(factors: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same information, with each long unit's rows replaced by a few."""
    lengths, size = np.bincount(owners), factors.shape[1]
    long = lengths > max(_LONG, 2 * size)
    if not long.any():
        return factors, owners
    order, ends, short = np.argsort(owners, kind="stable"), lengths.cumsum(), ~long[owners]
    blocks = (factors[order[end - length : end]] for end, length in zip(ends[long], lengths[long], strict=True))
    roots = Units.of(np.zeros((long.sum(), size)), np.array([block.T @ block for block in blocks])).factors
    return np.vstack([factors[short], roots]), np.append(owners[short], np.flatnonzero(long).repeat(size))
