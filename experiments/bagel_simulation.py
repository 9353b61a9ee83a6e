"""Repeat the published simulation of BAGEL, from cold starts with default settings.

    python experiments/bagel_simulation.py [--replicates 100] [--subjects 200 500] [--ablations 100]

Each finished fit adds a line to the results file, and a later run goes on from there. The ablations are
fitted for their WAIC alone, with short chains. The design "null" has one cluster and no edges.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import zinflate as zi
from zinflate.engines.bagel.simulation import published_design
from zinflate.engines.bagel.truth import recovery

SHORT = {"chains": 2, "draws": 100}
MODELS = {"bagel": {}, "no sparsity": {"sparse": False, **SHORT}, "one cluster": {"max_clusters": 1, **SHORT}}
KEY = ["design", "subjects", "replicate", "model"]


def measure(design, subjects, replicate, model):
    truth, visits = published_design(subjects, replicate)
    if design == "null":
        # Without the drugs' trends the published thresholds would leave the upper categories empty.
        none = {name: 0 * getattr(truth, name)[:1] for name in ("drug_effects", "time_trends")}
        truth = replace(truth, covariate_effects=truth.covariate_effects[:1], thresholds=(0, 1.5, 3), **none)
    data, began = truth.simulate(visits, replicate), time.process_time()
    fit = zi.bagel(data, **truth.arguments, **MODELS[model], seed=replicate)
    return {
        **recovery(fit, data, truth.edges),
        "right count": len(fit.sizes) == len(truth.edges),
        "converged": fit.converged,
        "waic": fit.waic,
        "iterations": fit.posterior.warmup + fit.posterior.iterations,
        "cpu seconds": time.process_time() - began,
    }


def report(results):
    own = results[results.model == "bagel"].drop(columns=["model", "replicate"]).groupby(["design", "subjects"])
    print(own.mean().assign(replicates=own.size()).round(3).T.to_string())
    waic = results.pivot(index=KEY[:3], columns="model", values="waic").reindex(columns=MODELS).dropna()
    ordered = waic.assign(**{"in order": (np.diff(waic, axis=1) > 0).all(axis=1)}).groupby(["design", "subjects"])
    print("\nWAIC\n", ordered.mean().assign(replicates=ordered.size()).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--subjects", type=int, nargs="+", default=[200, 500])
    parser.add_argument("--ablations", type=int, default=100, help="replicates that also get the ablations")
    parser.add_argument("--null", type=int, default=5, help="replicates of the null design")
    parser.add_argument("--results", type=Path, default=Path("bagel_simulation.jsonl"))
    options = parser.parse_args()
    zi.use_compile_cache()
    options.results.touch()
    # A line that a killed run left unfinished is dropped.
    lines = [json.loads(line) for line in options.results.read_text().splitlines() if line.endswith("}")]
    done = {tuple(line[name] for name in KEY) for line in lines}
    jobs = [("null", options.subjects[0], replicate, "bagel") for replicate in range(options.null)] + [
        ("published", subjects, replicate, model)
        for subjects in options.subjects
        for replicate in range(options.replicates)
        for model in (MODELS if replicate < options.ablations else ["bagel"])
    ]
    for job in jobs:
        if job not in done:
            lines.append(dict(zip(KEY, job, strict=True)) | measure(*job))
            with options.results.open("a") as results:
                results.write("\n" + json.dumps(lines[-1]))
    report(pd.DataFrame(lines))
