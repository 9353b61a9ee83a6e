"""`zinflate bagel`."""

import json
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from typer import Option
lazy import pandas as pd

from zinflate.cli.common import (
    Checkpoint,
    Data,
    Device,
    Export,
    IncludeData,
    Json,
    Report,
    Save,
    Seed,
    deliver,
)
lazy from zinflate.engines.bagel.api import bagel as fit_bagel
lazy from zinflate.engines.bagel.result import BagelFit


def _listed(texts: list[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def bagel(
    data: Data,
    subject: Annotated[str, Option(help="The column of subjects.")],
    time: Annotated[str, Option(help="The column of times.")],
    items: Annotated[list[str], Option(help="The columns of scores, separated by commas.")],
    drugs: Annotated[list[str], Option(help="The 0/1 columns of drugs, separated by commas.")],
    covariates: Annotated[str, Option(help='The terms that shift each item, as in "~ age + smoker".')] = "~ 1",
    modifiers: Annotated[str, Option(help="The terms that change drug effects; '.' is the covariates.")] = "~ .",
    time_effect: Annotated[str, Option(help="spline, linear or none.")] = "spline",
    outcome: Annotated[str, Option(help="ordinal or continuous.")] = "ordinal",
    categories: Annotated[str | None, Option(help="The scores from lowest to highest, as in 0,1,2,3.")] = None,
    max_clusters: Annotated[int | None, Option(help="At most this many; 1 is the homogeneous model.")] = None,
    sparse: Annotated[bool, Option(help="Learn which edges exist, or have them all.")] = True,
    priors: Annotated[str | None, Option(help="Changes, as in '{\"edge_rate\": [1, 4]}'.")] = None,
    chains: Annotated[int, Option(help="The number of Markov chains.")] = 4,
    warmup: Annotated[int | None, Option(help="Iterations of each chain to discard.")] = None,
    draws: Annotated[int | None, Option(help="Iterations of each chain; by default, until converged.")] = None,
    max_draws: Annotated[int | None, Option(help="Give up after this many iterations of each chain.")] = None,
    checkpoint: Checkpoint = None,
    clusters: Annotated[Path | None, Option(help="Write each subject's cluster to this file.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    report: Report = None,
    save: Save = None,
    include_data: IncludeData = False,
    export: Export = None,
) -> None:
    """Learn which drug affects which symptom, for whom and when."""

    @cache
    def fitted() -> BagelFit:
        lengths: dict[str, Any] = {"warmup": warmup, "max_draws": max_draws}
        return fit_bagel(
            data,
            subject=subject,
            time=time,
            items=_listed(items),
            drugs=_listed(drugs),
            covariates=covariates,
            modifiers=modifiers,
            time_effect=time_effect,
            outcome=outcome,
            categories=None if categories is None else list(map(_json_or_text, _listed([categories]))),
            max_clusters=max_clusters,
            sparse=sparse,
            priors=None if priors is None else _json_or_text(priors),
            chains=chains,
            draws=draws,
            checkpoint=checkpoint,
            seed=seed,
            device=device,
            **{name: value for name, value in lengths.items() if value is not None},
        )

    def members() -> pd.DataFrame:
        return fitted().clusters.to_frame().join(fitted().membership.add_prefix("p_cluster_")).reset_index()

    table = clusters, members
    deliver(fitted, [data], as_json, report, save, include_data, export, checkpoint=checkpoint, rows=table)
