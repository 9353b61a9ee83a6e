"""Starting points. Columns are orthonormal, so least squares is one product."""

import numpy as np
from scipy.special import logit

from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling

_FIRST_SD = 0.8


class Starts:
    def __init__(self, sample: Sample, scaling: Scaling, seed: int):
        self._scaling, self._rng = scaling, np.random.default_rng(seed)
        distribution = sample.terms.model.distribution
        self._class_parts, self.mixture = distribution.class_parts, distribution.zero == "inflated"
        y, trials = sample.y, sample.covariates.trials
        levels = {part: whitening.columns.mean(axis=1) for part, whitening in scaling.fixed.items()}
        self.usual = np.zeros(scaling.size)
        link = logit((y + 0.5) / (trials + 1)) if distribution.bounded else np.log(y + 0.5)
        link = link - sample.covariates.offsets.get("mean", 0.0)
        counted = distribution.is_counted(y, trials)
        if distribution.zero != "none" and counted.any():
            link = np.where(counted, link, link[counted].mean())
        self.usual[scaling.coefficients["mean"]] = self._fitted("mean", link)
        self.has_class_terms = any(len(scaling.coefficients[part]) > 1 for part in self._class_parts)
        self._class_slopes = np.zeros(scaling.size)
        for part in distribution.class_parts:
            at_end, where = y == (0 if part == "zero" else trials), scaling.coefficients[part]
            share = (at_end.sum() + 0.5) / (len(y) + 1)
            self._class_slopes[where] = self._fitted(part, at_end - share) / max(share * (1 - share), 0.1)
            level = logit(share / 2 if self.mixture else share)
            self.usual[where] = level * levels[part] + self._class_slopes[where] / 2
            if part in sample.covariates.offsets:
                self.usual[where] -= self._fitted(part, sample.covariates.offsets[part])
        for root in scaling.roots:
            self.usual[np.diag(root)] = _FIRST_SD

    def first(self) -> list[np.ndarray]:
        return self.planned() + self.scattered(2 * self.mixture)

    def planned(self) -> list[np.ndarray]:
        """The usual start. Inflated likelihoods have several peaks, so they get a steep and a reversed one too."""
        slopes = (0.0, 3.0, -2.0) if self.mixture and self.has_class_terms else (0.0,)
        return [self.usual + slope * self._class_slopes for slope in slopes]

    def scattered(self, count: int) -> list[np.ndarray]:
        """Random starts, widest in the class parts."""
        scaling, found = self._scaling, []
        for index in range(count):
            spread = np.full(scaling.size, 0.4)
            for part in self._class_parts:
                where = scaling.coefficients[part]
                spread[where] = (2.0, 5.0, 12.0)[index % 3] / np.sqrt(max(len(where), 1))
            for root in scaling.roots[1:]:
                # These are held while the starts race, so they must be the same in all.
                spread[root[root >= 0]] = 0.0
            # A rare level's column is large, and a full step would strand it on a plateau.
            spread /= np.maximum(1, scaling.reach / 4)
            found.append(self.usual + spread * self._rng.standard_normal(scaling.size))
        return found

    def _fitted(self, part: str, target: np.ndarray) -> np.ndarray:
        return self._scaling.fixed[part].columns @ target / len(target)
