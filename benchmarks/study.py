"""A study against release 0.1.0, one plain forward pass and the plain script, in one run.

    python -m benchmarks.study ENCODER NEW_FOLDER DATA...

ENCODER has its weights already downloaded. It may also be `best` or a study file, which are compared with the release
alone. NEW_FOLDER becomes the workspace. The release is taken from this clone's history.
"""

import csv
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import ROOT, Cost, cost, enter

RELEASE = "4a47f32"


def bus(title: str, *words: object, repeats: int = 1) -> Cost:
    """The median of the repeats."""
    measured = sorted(cost("ml_project", *words) for _ in range(repeats))[repeats // 2]
    print(f"{title}: {measured}", flush=True)
    return measured


def main(name: str, workspace: Path, data: list[str]) -> None:
    workspace.mkdir()
    subprocess.run(["git", "archive", "--output", workspace / "release.tar", RELEASE], cwd=ROOT, check=True)
    shutil.unpack_archive(workspace / "release.tar", workspace / RELEASE)
    option = "--study" if name == "best" or name.endswith(".yaml") else "--encoder"
    study = [option, name, *(word for item in data for word in ("--data", item))]
    subprocess.run([sys.executable, "-m", "compileall", "-q", workspace / RELEASE, ROOT / "bus_core"], check=True)
    for version, code in (("release", workspace / RELEASE), ("present", ROOT)):
        enter(workspace / version, code)
        cold = bus(f"Cold study, {version}", "run", *study)
        if name in ("mae", "best"):
            cost("ml_project", "promote", "--name", "timed")
            with Path("reports/default/predictions.csv").open(encoding="utf-8-sig") as table:
                scan = next(csv.DictReader(table))["file"]
            bus(f"bus predict of one scan, {version}", "predict", "models:/timed/1", scan, repeats=5)
    if option == "--study":
        return
    bus("Repeated unchanged", "run", *study)
    bus("With one more head", "run", *study, "--head", "gated-gnn")
    if name == "mae":  # These cost the same for every encoder.
        bus("With another K", "run", *study, "--k", 5)
        bus("50 trials on each fold", "tune", *study)
    against_plain_pytorch(name, data, cold.seconds)


def against_plain_pytorch(name: str, data: list[str], cold: float) -> None:
    import numpy as np
    import torch

    from benchmarks import baseline
    from bus_core.data.cohort import load_cohort
    from bus_core.data.splits.folds import split_cohort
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
    print(f"One forward pass over the decoded scans: {forward:.1f} s. The cold study is {cold / forward:.2f} passes.")

    folds, encoder = split_cohort(cohort, "cv", 3, 0).folds, baseline.new_encoder(name)
    start = time.perf_counter()
    first_epoch = next(baseline.fine_tune(encoder, scans, folds[0]))
    epoch = time.perf_counter() - start
    curves = read_comparison(connect()).comparison.curves.query("head == 'encoder'")
    total = len(curves) * epoch + len(folds) * forward
    print(f"Plain script: {epoch:.1f} s for one whole epoch. Extrapolated to the study's {len(curves)} epochs and one")
    print(f"embedding pass for each fold: {total:.0f} s, {total / cold:.1f} times the cold study.")
    ours = curves.iloc[0][["train_loss", "validation_loss", "validation_accuracy"]]
    print("Training loss, validation loss and validation accuracy after the first epoch of fold 1:")
    for title, values in (("plain script", first_epoch), ("bus-graph", ours)):
        print(f"  {title:<13}", *(f"{value:.5f}" for value in values))


if __name__ == "__main__":
    chosen, *paths = (str(Path(word).absolute()) if Path(word).exists() else word for word in sys.argv[1:])
    main(chosen, Path(paths[0]).absolute(), paths[1:])
