"""A fitted BAGEL model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy import xarray
lazy from matplotlib.figure import Figure

from zinflate.data.columns import positions
from zinflate.data.files import Source, read
from zinflate.engines.bagel import checks, partition, plots, prediction, summary, tables
from zinflate.engines.bagel.design import Layout, Visits
from zinflate.engines.bagel.priors import Priors
from zinflate.engines.bagel.regimens import Choices, Regimens, Weights, candidates, item_weights, recommend
from zinflate.engines.bagel.snapshots import Snapshots
from zinflate.errors import InputError, check_arguments
from zinflate.output.document import Block
from zinflate.result import Fit, verb
from zinflate.sampling import Posterior
from zinflate.storage import ROWS, stored
lazy from zinflate.engines.bagel.api import bagel

MAX_COCLUSTERED = 5_000


@stored("bagel.fit")
@dataclass(frozen=True, eq=False, repr=False)
class BagelFit(Fit):
    """Clusters are those of the point partition, numbered from 1 in order of size.

    Effects are on the latent scale, whose noise has variance 2, or in a continuous item's own units.

    Attributes:
        arguments: Those of `zinflate.bagel` that state the model.
        sizes: The number of subjects in each cluster.
        exposure: For each cluster and drug, the visits at which it was taken.
        typical_columns: The mean of the effect columns over those visits; in a tiny cluster, over all.
        criteria: `waic`, its standard error `waic_se`, and the effective number of parameters `p_waic`.
        flags: Each flag that applies, with what it means.
    """

    arguments: dict[str, Any]
    layout: Layout
    priors: Priors
    posterior: Posterior
    parameter_names: dict[str, Any]
    snapshots: Snapshots
    sizes: np.ndarray
    n_visits: int
    edge_probabilities: np.ndarray
    exposure: np.ndarray
    typical_columns: np.ndarray
    criteria: dict[str, float]
    flags: dict[str, str]
    device: str
    point_partition: np.ndarray | None = field(metadata=ROWS)
    data: pd.DataFrame | None = field(metadata=ROWS)

    @property
    def converged(self) -> bool:  # type: ignore[override]
        return self.posterior.converged

    @property
    def sparse(self) -> bool:
        return self.arguments["sparse"]

    @property
    def waic(self) -> float:
        """On the deviance scale, so smaller is better. The unit is the visit."""
        return self.criteria["waic"]

    @property
    def rows(self) -> pd.DataFrame:
        if self.data is None:
            raise InputError(
                "This needs the participants' rows, and the fit was saved without them. Pass data where the "
                "method takes it, or save with include_data=True."
            )
        return self.data

    @cached_property
    def visits(self) -> Visits:
        return self.layout.visits(self.rows)

    @property
    def units(self) -> np.ndarray:
        """One unit of the latent scale (snapshots, items), in the units that effects are given in."""
        return self.layout.outcomes.units(self.snapshots.log_gaps)

    @property
    def clusters(self) -> pd.Series:
        """Each subject's cluster."""
        subjects = self.visits.subjects
        return pd.Series(np.asarray(self.point_partition) + 1, subjects, name="cluster")

    @property
    def cluster_count(self) -> pd.Series:
        """The posterior probability of each number of clusters."""
        counts = pd.Series(self.posterior.flat("clusters")).value_counts(normalize=True)
        return counts.sort_index().rename("probability").rename_axis("clusters")

    @property
    def membership(self) -> pd.DataFrame:
        """Each subject's probability of each cluster. The rest belongs to clusters that come and go."""
        subjects, snapshots = self.visits.subjects, self.snapshots
        numbers = partition.clusters_of_slots(snapshots.matched, snapshots.weights.shape[1]).astype(np.int8)
        drawn = partition.by_cluster(numbers, np.asarray(snapshots.labels))
        shares = {cluster: np.mean(drawn == cluster, axis=0) for cluster in range(1, len(self.sizes) + 1)}
        return pd.DataFrame(shares, subjects).rename_axis(columns="cluster")

    def coclustering(self, subjects: Any = None) -> pd.DataFrame:
        """The probability that two subjects share a cluster, for `subjects` or for all."""
        known = self.visits.subjects
        chosen = known if subjects is None else pd.Index(subjects, name=known.name)
        if len(chosen) > MAX_COCLUSTERED:
            raise InputError(f"A co-clustering matrix is limited to {MAX_COCLUSTERED:,} subjects. Name fewer.")
        if ((places := positions(chosen, known)) < 0).any():
            raise InputError(f"No complete visit has {known.name} {chosen[places.argmin()]}.")
        return pd.DataFrame(partition.coclustering(np.asarray(self.snapshots.labels)[:, places]), chosen, chosen)

    @property
    def edges(self) -> pd.DataFrame:
        """Each cluster, drug and item: the edge's `probability`, whether it is `selected` (above 0.5),
        and the drug's mean effect over the cluster's `visits` with it."""
        return tables.edges(self)

    def select_edges(self, fdr: float = 0.05) -> pd.DataFrame:
        """The most probable edges, as many as keep the expected share of false ones within `fdr`."""
        return tables.select(self.edges, fdr)

    @property
    def parameters(self) -> pd.DataFrame:
        """What the clusters share: thresholds, item correlations, prior variances and the edge rate."""
        return self.posterior.estimates(self.parameter_names)

    @property
    def covariate_effects(self) -> pd.DataFrame:
        """The covariates' coefficients for each cluster and item, for one of the covariate's own units."""
        return tables.covariate_effects(self)

    @property
    def modifier_effects(self) -> pd.DataFrame:
        """How each modifier, and time, changes each drug's effect. Draws without the edge count as zero."""
        return tables.modifier_effects(self)

    @property
    def baseline(self) -> pd.DataFrame:
        """Each cluster's mean and SD of the first visit's covariates and items, and of the visit count."""
        return tables.baseline(self)

    @property
    def drug_use(self) -> pd.DataFrame:
        """For each cluster and drug, the subjects who ever took it, and the visits with it."""
        return tables.drug_use(self)

    @property
    def draws(self) -> xarray.DataTree:
        """The shared parameters, the number of clusters and the covariates' effects, for ArviZ."""
        return self.posterior.to_datatree(self.parameter_names)

    def table(self, data: Source | None = None) -> pd.DataFrame:
        """The columns that the model uses, of `data` or of the fit's own rows."""
        if data is None:
            return self.rows
        frame = read(data)
        return self.layout.table(frame).set_axis(frame.index)

    @verb
    def drug_effects(self, subject: Any, data: Source | None = None) -> pd.DataFrame:
        """Each drug's effect on each item at each of a subject's visits, `taken` then or not."""
        return prediction.drug_effects(self, self.layout.visits(self.table(data)), subject)

    @verb
    def predict(self, data: Source | None = None, kind: str | None = None) -> pd.DataFrame:
        """A row for each row of `data` and each item, in order; empty where a drug or covariate is missing.

        `kind` is `p_symptom`, the chance of a score above the lowest (the ordinal default), or `mean`.
        A subject of the fit keeps their cluster. Anyone else's follows from their scores in `data`, so leave
        the scores of the visits to forecast empty.
        """
        return prediction.predict(self, self.table(data), kind)

    @verb
    def recommend(
        self,
        subject: Any,
        regimens: Regimens | None = None,
        *,
        choose: Choices | None = None,
        weights: Weights | None = None,
        data: Source | None = None,
        time: float | None = None,
    ) -> pd.DataFrame:
        """Rank regimens for a subject's next visit by `risk`, the weighted sum of the items' `p_symptom`.

        The ranking reflects associations in the data, not effects shown by a trial.

        Args:
            regimens: A list of lists of drugs (or of texts such as "a + b"), a dictionary of them by name, or
                a table of 0 and 1 with a column for each drug.
            choose: Or every combination, as in `[(2, ["a", "b", "c"]), (1, ["d", "e"])]`.
            weights: A weight for each item, or a list of the items that count. By default all weigh 1.
            data: The subject's visits, if they are new or have more than the fit saw.
            time: That of the next visit, which has the covariates of the last row. By default it is the last
                row's time if that row has no scores, and otherwise one usual interval later.
        """
        named, layout = candidates(self.layout.drugs, regimens, choose), self.layout
        return recommend(self, self.table(data), subject, named, item_weights(layout.items, weights), time)

    @verb
    def check(self, seed: int = 0) -> pd.DataFrame:
        """Statistics of the scores beside those of replicates. A `p` near 0 or 1 marks a poor fit."""
        return checks.check(self, seed)

    @verb
    def simulate(self, data: Source | None = None, seed: int = 0) -> pd.DataFrame:
        """The complete rows of `data` with new scores, and each subject's `true_cluster`, under one draw."""
        return prediction.simulate(self, self.table(data), seed)

    def refit(self, data: Source | None = None, **changes: Any) -> BagelFit:
        """The same model on other `data`, or with other arguments of `zinflate.bagel`."""
        check_arguments(changes, bagel)
        dropped: dict[str, Any] = {"categories": None} if changes.get("outcome") == "continuous" else {}
        return bagel(self.rows if data is None else data, **self.arguments | dropped | changes)

    @verb
    def plot(self, kind: str = "edges", **options: Any) -> Figure:
        """`edges`, `covariates`, `coclustering`, `curves`, `check`, `trace` or `autocorrelation`; or, for a
        `subject=`, `history`, `effects`, `network` or `regimens` (with the arguments of `recommend`)."""
        return plots.plot(self, kind, options)

    def _title(self) -> str:
        return "BAGEL: drug effects on symptoms, by cluster"

    def _summary_blocks(self) -> list[Block]:
        return summary.summary_blocks(self)

    def _report_blocks(self) -> list[Block]:
        return summary.report_blocks(self)

    def _main_table(self) -> pd.DataFrame:
        return self.edges

    def _as_dict(self) -> dict[str, Any]:
        return summary.as_dict(self)
