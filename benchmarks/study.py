"""A study against one plain forward pass and against the plain script, in one run.

    python -m benchmarks.study ENCODER NEW_FOLDER DATA...

ENCODER is mae, dinov2 or resnet18, with its weights already downloaded. NEW_FOLDER becomes the workspace.
"""

import sys
import time
from pathlib import Path

from benchmarks.measure import cost, enter


def main(name: str, workspace: Path, data: list[str]) -> None:
    workspace.mkdir()
    enter(workspace)
    study = ["--encoder", name, *(word for item in data for word in ("--data", item))]
    costs = {
        "Cold study": cost("ml_project", "run", *study),
        "With another K": cost("ml_project", "run", *study, "--k", 5),
    }
    if name == "mae":  # The search costs the same for every encoder.
        costs["50 trials on each fold"] = cost("ml_project", "tune", *study)
    cost("ml_project", "run", *study)
    costs |= {"Repeated unchanged": cost("ml_project", "run", *study), "bus --help": cost("ml_project", "--help")}

    import numpy as np
    import torch

    from benchmarks import baseline
    from bus_core.data.cohort import load_cohort
    from bus_core.data.folds import split_cohort
    from bus_core.tracking.reading import read_comparison
    from bus_core.tracking.tracker import connect

    cohort = load_cohort(data)
    scans, model = baseline.Scans(cohort.scans), baseline.pretrained(name)
    batches = [x for x, _ in scans.loader(np.arange(len(cohort.scans)))]
    start = time.perf_counter()
    with torch.inference_mode():
        for x in batches:
            model(x)
    forward = time.perf_counter() - start
    print(f"One forward pass over {len(cohort.scans)} decoded scans: {forward:.1f} s")
    for title, measured in costs.items():
        print(f"{title}: {measured} ({measured.seconds / forward:.2f} forward passes)", flush=True)

    folds, encoder = split_cohort(cohort, "cv", 3, 0).folds, baseline.new_encoder(name)
    start = time.perf_counter()
    first_epoch = next(baseline.fine_tune(encoder, scans, folds[0]))
    epoch = time.perf_counter() - start
    curves = read_comparison(connect()).comparison.curves.query("head == 'encoder'")
    total = len(curves) * epoch + len(folds) * forward
    print(f"Plain script: {epoch:.1f} s for one whole epoch. Extrapolated to the study's {len(curves)} epochs and one")
    print(
        f"embedding pass for each fold: {total:.0f} s, {total / costs['Cold study'].seconds:.1f} times the cold study."
    )
    ours = curves.iloc[0][["train_loss", "validation_loss", "validation_accuracy"]]
    print("Training loss, validation loss and validation accuracy after the first epoch of fold 1:")
    for title, values in (("plain script", first_epoch), ("bus-graph", ours)):
        print(f"  {title:<13}", *(f"{value:.5f}" for value in values))


if __name__ == "__main__":
    main(
        sys.argv[1],
        Path(sys.argv[2]).absolute(),
        [str(Path(d).absolute()) if Path(d).exists() else d for d in sys.argv[3:]],
    )
