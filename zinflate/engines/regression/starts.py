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
        if sample.groups and not self.mixture:
            self._match_spreads(sample, link, counted if distribution.zero == "hurdle" else np.ones(1))

    def first(self) -> list[np.ndarray]:
        """The usual start. Inflated likelihoods have several peaks, so they get steep and reversed ones too."""
        if not self.mixture:
            return [self.usual]
        slopes = (0.0, 3.0, -2.0) if self.has_class_terms else (0.0,)
        return [self.usual + slope * self._class_slopes for slope in slopes] + self.scattered(2)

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

    def _match_spreads(self, sample: Sample, link: np.ndarray, counted: np.ndarray) -> None:
        """Start the finest factor's SDs near what the products of a subject's residuals suggest."""
        scaling, effects = self._scaling, self._scaling.random[0]

        def variance(residuals: np.ndarray, slope: np.ndarray) -> float:
            top, bottom = (
                np.square(np.bincount(sample.groups[0], terms)).sum() - terms @ terms
                for terms in (slope * residuals, slope * slope)
            )
            return max(top / max(bottom, 1e-9), 0.0)

        for part, slope, place in zip(effects.parts, effects.slopes, np.diag(scaling.roots[0]), strict=True):
            where = scaling.coefficients[part]
            if part == "mean":
                # Small counts on the link's scale vary about half as much as their effects do.
                sd = 2 * np.sqrt(variance(link - self.usual[where] @ scaling.fixed[part].columns, slope * counted))
            elif part == "zero":
                zero = sample.y == 0
                # From the correlation of two rows' zeros to that of their logistic variables, whose variance is 3.3.
                latent = np.sin(min(variance((zero - zero.mean()) / max(zero.std(), 0.01), slope), 0.7) * np.pi / 2)
                sd = np.sqrt(3.3 * latent / (1 - latent))
                self.usual[where] *= np.sqrt(1 + 0.35 * sd**2)
            else:
                continue
            self.usual[place] = np.clip(sd, 0.4, 3)

    def _fitted(self, part: str, target: np.ndarray) -> np.ndarray:
        return self._scaling.fixed[part].columns @ target / len(target)
