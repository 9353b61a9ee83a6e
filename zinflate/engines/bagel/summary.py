"""What a fit says of itself: its summary, its report and its dictionary."""

from typing import Any

import pandas as pd

from zinflate.output.document import Block, Heading, Note, Plot, interval
lazy from zinflate.engines.bagel.result import BagelFit

ASSOCIATIONS = (
    "Effects and rankings are associations: whatever led to a drug being prescribed, beyond the "
    "covariates, may also lead to the symptoms."
)
MAX_SUMMARY_EDGES, MAX_SUMMARY_CORRELATIONS = 40, 10
# A smaller cluster's averages would come close to one person's own values.
LEAST_DESCRIBED = 5


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """With `lower` and `upper` as one column."""
    table = table.assign(lower=list(map(interval, table.lower, table.upper, strict=True)))
    return table.drop(columns="upper").rename(columns={"lower": "95% interval"})


def _parameters(table: pd.DataFrame) -> pd.DataFrame:
    return shown(table).assign(ess=table.ess.round().astype("Int64"))


def _model(fit: BagelFit) -> str:
    layout, most = fit.layout, fit.arguments["max_clusters"]
    kind = "continuous" if layout.outcomes.continuous else "ordinal"
    limits = [f" At most {most} cluster(s)."] * bool(most) + [" Every edge is on."] * (not fit.sparse)
    return (
        f"{fit.sizes.sum():,} subjects, {fit.n_visits:,} visits, {len(layout.items)} {kind} item(s), "
        f"{len(layout.drugs)} drug(s).{''.join(limits)}\n"
        f"Covariates: {', '.join(layout.covariates.names[1:]) or 'none'}. Effect modifiers: "
        f"{', '.join(layout.modifiers.names[1:] + ['time'] * bool(layout.time_basis.size)) or 'none'}.\n"
        f"{fit.posterior.describe()}\n"
        f"WAIC {fit.waic:,.1f} (SE {fit.criteria['waic_se']:,.1f}), with {fit.criteria['p_waic']:,.1f} "
        "effective parameters."
    )


def summary_blocks(fit: BagelFit) -> list[Block]:
    edges, parameters, count = fit.edges, fit.parameters, len(fit.sizes)
    selected = edges[edges.selected].drop(columns="selected")
    blocks: list[Block] = (
        [] if fit.converged else [Note(f"Not converged: do not rely on these results. {fit.posterior.reason}")]
    )
    likely = fit.cluster_count[fit.cluster_count >= 0.005]
    chances = ", ".join(f"{chance:.2f} for {number}" for number, chance in likely.items())
    blocks += [
        *map(Note, fit.flags.values()),
        _model(fit),
        Heading("Clusters"),
        pd.DataFrame({
            "cluster": range(1, count + 1),
            "subjects": fit.sizes,
            "selected edges": edges.groupby("cluster").selected.sum().to_numpy(),
        }),
        f"Probability of each number of clusters: {chances}.",
        Heading("Selected edges"),
    ]  # fmt: skip
    if selected.empty:
        blocks.append("No edge has a probability above 0.5.")
    else:
        scale = "in the item's units" if fit.layout.outcomes.continuous else "on the latent scale (noise SD 1.41)"
        cut = f" Only the {MAX_SUMMARY_EDGES} most probable are shown." * (len(selected) > MAX_SUMMARY_EDGES)
        chosen = (
            f"{len(selected):,} of {len(edges):,} edges have a probability above 0.5; "
            f"{1 - selected.probability.mean():.1%} of them are expected to be false."
            if fit.sparse
            else "Every edge is on by assumption, so its probability is no evidence of an effect."
        )
        blocks += [
            shown(selected.nlargest(MAX_SUMMARY_EDGES, "probability").sort_index()),
            f"{chosen}{cut} The estimate is the mean effect over the visits with the drug, {scale}; a positive one "
            f"raises the score. {ASSOCIATIONS}",
        ]
    correlations = parameters.parameter.str.startswith("correlation")
    many = correlations.sum() > MAX_SUMMARY_CORRELATIONS
    blocks += [Heading("Shared parameters"), _parameters(parameters[~(correlations & many)])]
    if many:
        means = parameters.estimate[correlations]
        blocks.append(f"The {len(means)} item correlations run from {means.min():.2f} to {means.max():.2f}.")
    return [*blocks, fit.priors.describe(fit.layout.outcomes.continuous, fit.sparse)]


def _by_cluster(table: pd.DataFrame, rows: str, cells: pd.Series, sizes: Any) -> pd.DataFrame:
    wide = table.assign(cell=cells).pivot(index=rows, columns="cluster", values="cell").loc[table[rows].unique()]
    wide = wide.loc[:, sizes >= LEAST_DESCRIBED].rename(
        columns=lambda cluster: f"cluster {cluster} ({sizes[cluster - 1]})"
    )
    return wide.reset_index()


def report_blocks(fit: BagelFit) -> list[Block]:
    edges, modifiers = fit.edges, fit.modifier_effects
    selected = edges[edges.selected]
    blocks: list[Block] = [
        Heading("Methods"),
        "Each item is a latent normal score, the sum of covariate effects, the effects of the drugs taken "
        "and noise that is correlated between items. A Dirichlet process clusters the subjects. Each "
        "cluster has its own coefficients and its own graph of which drugs affect which items; an effect "
        "may depend on the modifiers and on the time since the first visit. Clusters are those of the draw "
        "nearest to the mean co-clustering matrix, and every draw is relabelled to match them. WAIC takes "
        "the visit as its unit, given the subject's cluster.",
        Heading("Edges"),
        Plot(
            fit.plot("edges"),
            "The probability of each edge. A selected edge shows the sign of its mean effect.",
        ),
    ]
    if len(selected):
        blocks += [
            Plot(
                fit.plot("curves"),
                "The strongest selected effects over time, at typical modifiers, with 95% bands.",
            ),
            Heading("What modifies the selected edges"),
            shown(modifiers.merge(selected[["cluster", "drug", "item"]]).query("lower > 0 or upper < 0")),
            "Only terms whose interval excludes zero are listed.",
        ]
    blocks += [Heading("Covariates"), Plot(fit.plot("covariates"), "Covariate effects with 95% intervals.")]
    if fit.data is not None:
        baseline, use = fit.baseline, fit.drug_use
        means = baseline["mean"].map("{:.2f}".format) + baseline.sd.map(" ({:.2f})".format)
        blocks += [
            Heading("Who is in each cluster"),
            "Mean (SD) at the first visit, then the share of visits with each drug, in clusters of "
            f"{LEAST_DESCRIBED} or more.",
            _by_cluster(baseline, "variable", means, fit.sizes),
            _by_cluster(use, "drug", use.share.map("{:.0%}".format), fit.sizes),
            Plot(fit.plot("coclustering"), "The probability that two subjects share a cluster."),
            Heading("Checks"),
            Plot(
                fit.plot("check"),
                "Statistics of the scores against their 95% intervals in replicates from the fit.",
            ),
        ]
    return [*blocks, Heading("Chains"), Plot(fit.plot("trace"), "The draws of each chain.")]


def as_dict(fit: BagelFit) -> dict[str, Any]:
    parameters = fit.parameters.set_index("parameter")
    return {
        "converged": fit.converged,
        "reason": fit.posterior.reason,
        "flags": sorted(fit.flags),
        "sampler": fit.posterior.sampler,
        "device": fit.device,
        "n_subjects": fit.sizes.sum(),
        "n_obs": fit.n_visits,
        **fit.criteria,
        "cluster_sizes": fit.sizes,
        "cluster_count": fit.cluster_count.to_dict(),
        "parameters": parameters.to_dict("index"),
        "edges": fit.edges.to_dict("records"),
        "covariate_effects": fit.covariate_effects.to_dict("records"),
        "model": fit.arguments,
    }
