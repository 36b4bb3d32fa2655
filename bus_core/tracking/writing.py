"""What studies and jobs write into their runs. docs/tracking.md describes the format."""

import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors.numpy import save

from bus_core.cache.arrays import Arrays
from bus_core.cache.keys import code_version, library_versions
from bus_core.config import CLASSES
from bus_core.data.cohort import Cohort
from bus_core.results.comparison import StudyMetadata
from bus_core.results.outcome import Outcome, slug
from bus_core.results.rows import JOB_TABLES, CurveRow, HeadRow, TrialRow
from bus_core.tracking.tracker import Tracker, write_document
from bus_core.utils.outputs import written_files
from bus_core.utils.safe_csv import write_csv

STUDY, SCANS, RESULTS, MEMORY = "study.json", "scans.json", "results.json", "memory.safetensors"
_CURVES = ("train_loss", "validation_loss", "train_accuracy", "validation_accuracy")


def versions() -> dict[str, str]:
    return {"bus-graph": code_version(), **library_versions(), "mlflow": version("mlflow")}


def finished_jobs(tracker: Tracker, comparison: str) -> set[str]:
    runs = tracker.search(kind="job", comparison=comparison)
    return {run.data.tags["bus.key"] for run in runs if run.info.status == "FINISHED"}


def publish(
    tracker: Tracker,
    run_id: str,
    comparison: str,
    facts: StudyMetadata,
    cohort: Cohort,
    entries: Mapping[str, Any],
    shuffled: bool = False,
) -> None:
    """Store a parent run's documents, and only then the tag by which reports find it."""
    with tracker.uploading(run_id) as folder:
        write_document(folder / STUDY, {"facts": facts.model_dump(), "encoders": entries, "shuffled": shuffled})
        write_document(folder / SCANS, {"scans": cohort.table().to_dict("list")})
    tracker.log(run_id, tags={"bus.comparison": comparison, **data_tags(cohort)})


def data_tags(cohort: Cohort) -> dict[str, str]:
    simulated = cohort.facts.simulated
    return {"bus.data": cohort.facts.fingerprint, "bus.simulated": str(simulated).lower()}


def record_memory(tracker: Tracker, run_id: str, memory: Arrays, patients: str) -> None:
    with tracker.uploading(run_id) as folder:
        (folder / MEMORY).write_bytes(save(memory))
    tracker.log(run_id, tags={"bus.memory": "true", "bus.patients": patients})


def record_report(tracker: Tracker, run_id: str, out: Path) -> None:
    """Not predictions.csv, which names files."""
    with tracker.uploading(run_id) as folder:
        for file in written_files(out, "report"):
            if file.name != "predictions.csv":
                copy = folder / "report" / file.relative_to(out)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)


def record_outcome(tracker: Tracker, run_id: str, outcome: Outcome, scans: pd.DataFrame) -> None:
    tables = {name: pd.DataFrame(rows) for name, kind in JOB_TABLES.items() if (rows := outcome.of(kind))}
    with tracker.uploading(run_id) as folder:
        write_document(folder / RESULTS, {"tables": {name: t.to_dict("list") for name, t in tables.items()}})
        labels = scans.set_index("scan")["label"].map(CLASSES.__getitem__)
        write_csv(tables["predictions"].join(labels, on="scan"), folder / "predictions.csv")
        if "trials" in tables:
            write_csv(tables["trials"], folder / "trials.csv")
        for name, arrays in outcome.arrays.items():
            if arrays:
                file = folder / f"{name}.safetensors"
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(save({key: value.copy(order="C") for key, value in arrays.items()}))
    tracker.log(run_id, metrics=outcome.metrics | _series(outcome))


def _series(outcome: Outcome) -> dict[str, Any]:
    """Learning curves by epoch, and searches by trial: steps of a metric, so they add no runs to the list."""
    series: dict[str, dict[int, float]] = {}
    ranked = {"encoder", *(row.head for row in outcome.of(HeadRow) if not row.experiment)}
    for row in outcome.of(CurveRow):
        if row.head in ranked:
            name = "_".join(filter(None, [slug(row.head), row.context]))
            for curve in _CURVES:
                series.setdefault(f"training/{name}/{curve}", {})[row.epoch] = getattr(row, curve)
    for trial in outcome.of(TrialRow):
        for name, value in {"validation_auc": trial.score, **trial.params}.items():
            if isinstance(value, int | float):
                series.setdefault(f"trials/{slug(trial.head)}/{name}", {})[trial.trial] = float(value)
    return series
