"""Any grouping factors, all integrated by Laplace's approximation."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from zinflate import device
from zinflate.engines.regression.climbs import Climb, Peak, SubjectScores
from zinflate.engines.regression.likelihoods import packing
from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.likelihoods.clans import Clans, local_indices, too_large
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.padding import snug_size
from zinflate_kernels.regression import laplace
from zinflate_kernels.regression.layout import WEIGHT

_MOST_COUPLINGS = 200_000_000
# A scattered sum costs about this many terms of a matrix product.
_SCATTER_COST = 25


class Laplace(Likelihood):
    def __init__(self, sample: Sample, scaling: Scaling):
        self.subject_count = scaling.random[0].count
        layout = dataclasses.replace(packing.layout_of(sample, [scaling]), effects=())
        self.clans = clans = Clans(sample)
        indices, count, subjects = clans.indices, clans.size, snug_size(self.subject_count, 32)
        local, met = local_indices(sample.groups[0], indices)
        dense = clans.shape[0] == 1 and _SCATTER_COST * met.shape[1] ** 2 >= count**2
        if subjects * (count * len(scaling.random[0].parts) if dense else met.shape[1] ** 2) > _MOST_COUPLINGS:
            raise too_large(sample, f"{_MOST_COUPLINGS:,} pairs of effects that meet")
        if dense:
            local, met = indices, np.arange(count)[None].repeat(subjects, axis=0)
        met = np.pad(met, ((0, subjects - len(met)), (0, 0)))
        # Padding repeats the last row at weight 0.
        rows = np.minimum(np.arange(snug_size(len(sample.y), 256)), len(sample.y) - 1)
        strip = np.zeros((layout.segments[0].channel_count, 1, len(rows)))
        for channel, values in packing.channels(layout.segments[0], sample, scaling).items():
            strip[channel] = values[rows]
        strip[WEIGHT, :, len(sample.y) :] = 0
        slopes = np.vstack([effects.slopes for effects in scaling.random])
        by_row = slopes[:, rows], sample.groups[0][rows], indices[:, rows], local[:, rows]
        self.rows = jax.device_put(laplace.Rows._make((strip, *by_row, met)))
        self.structure = laplace.Structure(layout, tuple(effects.parts for effects in scaling.random), clans.shape)
        roots = self.structure.root_positions
        fixed = packing.kernel_positions(layout, dataclasses.replace(scaling, random=()))
        free = np.concatenate([effects.free[np.tril_indices_from(effects.free)] for effects in scaling.random])
        self.positions, self.size = [np.append(fixed, roots[roots >= 0][free])], roots.max() + 1

    def climb(self, climbs: Sequence[tuple[int, Climb]]) -> list[Peak]:
        tasks = [self.task(0, climb) for _, climb in climbs]
        peaks = []
        for (_, climb), found in zip(
            climbs, device.run_all(laplace.climb, (self.structure,), self.rows, tasks, 1, one_core=True), strict=True
        ):
            values = None if self.structure.coarse_size else found.memory.subject_loglik[: self.subject_count]
            peaks.append(
                self.peak(0, climb, found, None, values, functools.partial(self._subject_scores, found.memory))
            )
        return peaks

    def _subject_scores(self, latent: Any) -> SubjectScores:
        where, count, places = self.positions[0], self.subject_count, self.clans.places
        modes = [latent.modes.fine[:, :count], *(latent.modes.coarse[own] for own in places)]
        responses = [latent.responses[where].T[own] for own in places]
        return SubjectScores(latent.subject_scores[where, :count].T, modes, responses)

    def posterior(self, position: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Each factor's modes (effects, groups), and the finest one's spread, all as standard scores."""
        ((modes, spread),) = device.run_all(laplace.posterior, (self.structure,), self.rows, [self.padded(position)])
        coarse = (modes.coarse[places] for places in self.clans.places)
        return [modes.fine[:, : self.subject_count], *coarse], spread[..., : self.subject_count]
