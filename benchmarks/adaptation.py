"""A model at a hospital that it has never seen: at its default threshold, and after `bus adapt` with 50 patients.

python -m benchmarks.adaptation DATA DATA DATA

Each source is left out in turn. `best` is trained on the others and promoted, in the present folder's MLflow store.
The left-out scans are scored once. Each draw then adapts on 50 of their groups, and is tested on all the others.
"""

import sys
import time

import numpy as np
import pandas as pd
import torch

from bus_core import load_cohort, load_model, promote, run_study
from bus_core.config import read_study
from bus_core.evaluation.metrics import score
from bus_core.model.adaptation.adapting import score_local
from bus_core.model.adaptation.local_fit import fit_local
from bus_core.model.predictor import Predictor
from bus_core.model.scans import usable_scans

PATIENTS, DRAWS = 50, 20


def draw(model: Predictor, scores: pd.DataFrame, embeddings: torch.Tensor, seed: int) -> dict[str, float]:
    chosen = np.random.default_rng(seed).choice(scores["group"].unique(), PATIENTS, replace=False)
    local = scores["group"].isin(chosen).to_numpy().copy()
    points = model.directions(embeddings, embeddings[:, local].mean(1, keepdim=True)).numpy()
    fit, rest = fit_local(scores[local], points[local], model.manifest.sensitivity), scores[~local]
    after = score(rest["label"], fit.apply(rest["probability"], points[~local]), fit.threshold.value)
    gain = after["auc"] - score(rest["label"], rest["probability"])["auc"]
    return {name: after[name] for name in ("sensitivity", "specificity")} | {
        "auc gain": gain,
        "probe": fit.weight.any(),
    }


def measure(source: str, others: list[str], name: str) -> None:
    run_study(read_study("best").model_copy(update={"data": others, "experiment": name}))
    promoted = promote(name=name, experiment=name)
    model, start = load_model(promoted.uri), time.process_time()
    cohort = usable_scans(model, load_cohort([source]), model.fingerprints, model.manifest.all_sources)
    scores, embeddings = score_local(model, cohort)
    seconds = (time.process_time() - start) / len(scores)
    default = pd.Series(score(scores["label"], scores["probability"], model.threshold))
    draws = pd.DataFrame([draw(model, scores, embeddings, seed) for seed in range(DRAWS)], dtype=float)
    print(f"\n{source}: {len(scores)} scans, {seconds:.2f} s of processor time each\n{promoted.summary}")
    print(f"At the default threshold:\n{default.round(3).to_string()}")
    print(f"Adapted:\n{draws.agg(['mean', 'min', 'max']).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    for number, left_out in enumerate(sys.argv[1:], start=1):
        measure(left_out, [other for other in sys.argv[1:] if other != left_out], f"without-{number}")
