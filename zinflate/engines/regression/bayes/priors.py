"""Priors: the defaults, the user's own, and draws from them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.errors import InputError, suggestion
from zinflate.formula.design import INTERCEPT
from zinflate_kernels.regression.priors import Laws, Prior

SLOPE_SCALE, INTERCEPT_SCALE = 2.5, 5.0
# Student's t with this many degrees of freedom is normal.
_NORMAL = 1e12
_ARGUMENTS = {
    "normal": ("location", "scale"),
    "student_t": ("degrees", "location", "scale"),
    "laplace": ("location", "scale"),
    "spike_slab": ("spike", "scale", "slab_share"),
}


@dataclass(frozen=True)
class Law:
    text: str
    location: float = 0.0
    scale: float = 1.0
    degrees: float = _NORMAL
    sharp: bool = False
    spike: float = 1.0
    slab_share: float = 1.0


def read_law(text: str) -> Law:
    written = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", str(text))
    try:
        assert written is not None
        numbers = dict(zip(_ARGUMENTS[written[1]], map(float, written[2].split(",")), strict=True))
        law = Law(text.strip(), sharp=written[1] == "laplace", **numbers)
        assert np.isfinite(list(numbers.values())).all()
        assert min(law.scale, law.degrees, law.spike, law.slab_share) > 0 and law.slab_share <= 1
    except AssertionError, KeyError, ValueError:
        forms = (
            "normal(mean, sd), student_t(df, mean, scale), laplace(mean, scale), spike_slab(spike sd, slab sd, share)"
        )
        raise InputError(f"Cannot read the prior '{text}'. Write one of: {forms}, with positive scales.") from None
    return law


class Priors:
    """A law for each coefficient that is not aliased, then for each SD, of which it gives the upper half."""

    def __init__(self, sample: Sample, scaling: Scaling, given: Mapping[str, str]):
        self.laws: dict[str, Law] = {}
        self._sample, self._scaling, self._given, self._used = sample, scaling, dict(given), set[str]()
        terms, weights = sample.terms, sample.weights / sample.n_obs
        combinations = []
        for part, where in terms.coefficients.items():
            matrix, names = sample.covariates.fixed[part], terms.designs[part].names
            for index in np.flatnonzero(~scaling.fixed[part].aliased):
                label, row = f"{part}:{names[index]}", np.zeros(terms.size)
                row[where.start + index] = 1.0
                if names[index] != INTERCEPT:
                    self._choose([label, part], _slope_default(matrix[index]))
                elif self._choose([label], self._intercept_default(part)):
                    row[where] = matrix @ weights
                combinations.append(row)
        for grouping, slopes in zip(terms.groupings, sample.covariates.slopes, strict=True):
            for effect, column in zip(grouping.effects, slopes, strict=True):
                label = f"sd:{grouping.name}:{effect.label}"
                self._choose([label, f"sd:{grouping.name}", "sd"], _slope_default(column))
                if self.laws[label].location or self.laws[label].slab_share < 1:
                    raise InputError(f"The prior of '{label}' must be normal, student_t or laplace, centred on 0.")
        if unknown := sorted(set(self._given) - self._used):
            known = [*self.laws, *terms.designs, "sd"]
            hint = suggestion(unknown[0], known) or f" Known: {', '.join(known[:30])}."
            raise InputError(f"There is no parameter '{unknown[0]}' to give a prior.{hint}")
        self.combinations = np.reshape(combinations, (-1, terms.size)) @ scaling.to_user

    def _choose(self, keys: list[str], default: Law) -> bool:
        """Take the most specific prior that the user gave. Returns whether it is the default."""
        given = [key for key in keys if key in self._given]
        self._used.update(given)
        self.laws[keys[0]] = read_law(self._given[given[0]]) if given else default
        return not given

    def _intercept_default(self, part: str) -> Law:
        sample, centre = self._sample, 0.0
        if part == "mean" and not sample.terms.model.distribution.bounded:
            exposure = np.exp(sample.covariates.offsets.get("mean", np.zeros(len(sample.y))))
            centre = float(f"{np.log(sample.weights @ sample.y / (sample.weights @ exposure)):.2g}")
        return Law(f"normal({centre:g}, {INTERCEPT_SCALE:g}), at the covariates' means", centre, INTERCEPT_SCALE)

    def described(self) -> dict[str, str]:
        found = {name: f"half {law.text}" if name.startswith("sd:") else law.text for name, law in self.laws.items()}
        correlated = any(len(block) > 1 for grouping in self._sample.terms.groupings for block in grouping.blocks)
        return found | ({"correlations": "LKJ(2)"} if correlated else {})

    def arrays(self) -> Prior:
        scaling, terms = self._scaling, self._sample.terms
        same_row, diagonal, powers = (
            np.zeros((scaling.size,) * 2),
            np.arange(scaling.size),
            np.zeros(scaling.size),
        )
        for effects, where in zip(scaling.random, scaling.roots, strict=True):
            block_sizes = (effects.free | effects.free.T).sum(axis=1)
            for row, entries in enumerate(where):
                entries = entries[entries >= 0]
                same_row[np.ix_(entries, entries)], diagonal[entries] = 1.0, where[row, row]
                # From coordinates to the row gives its length in entries; from root to covariance, the rest.
                powers[where[row, row]] = block_sizes[row] + 1
        positions = block_diag(*(where + 1 for where in terms.roots)) if terms.roots else np.zeros((0, 0), int)
        roots = np.vstack([np.zeros(scaling.size), scaling.to_user])[positions]
        sizes = [sum(e.block == effect.block for e in g.effects) for g in terms.groupings for effect in g.effects]
        laws = Laws._make(np.array([getattr(law, name) for law in self.laws.values()]) for name in Laws._fields)
        return Prior._make((laws, self.combinations, roots, same_row, diagonal, powers, np.array(sizes, float)))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The user's parameters, (count, parameters)."""
        values = np.array([_draw_law(law, count, rng) for law in self.laws.values()])
        terms, fixed = self._sample.terms, len(self.combinations)
        found = self._scaling.to_user[:, :fixed] @ np.linalg.solve(self.combinations[:, :fixed], values[:fixed])
        for grouping, where in zip(terms.groupings, terms.roots, strict=True):
            sds = np.abs(values[fixed : (fixed := fixed + len(where))])
            for members in grouping.blocks:
                # A Wishart matrix with 3 more degrees of freedom than rows has LKJ(2) correlations.
                noise = rng.standard_normal((count, len(members), len(members) + 3))
                noise /= np.linalg.norm(noise, axis=2, keepdims=True)
                root = np.linalg.cholesky(noise @ noise.mT).transpose(1, 2, 0)
                found[where[np.ix_(members, members)]] = sds[members, None] * root
        return found.T


def _slope_default(column: np.ndarray) -> Law:
    """A step from 0 to 1, or of one SD, rarely moves a predictor by more than 5."""
    spread = 1.0 if np.isin(column, (0, 1)).all() else column.std() or abs(column[0])
    scale = float(f"{SLOPE_SCALE / spread:.2g}")
    return Law(f"normal(0, {scale:g})", 0.0, scale)


def _draw_law(law: Law, count: int, rng: np.random.Generator) -> np.ndarray:
    standard = rng.laplace(size=count) if law.sharp else rng.standard_t(law.degrees, count)
    return law.location + standard * np.where(rng.random(count) < law.slab_share, law.scale, law.spike)
