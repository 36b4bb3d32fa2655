"""What studies and jobs write into their runs. docs/tracking.md describes the format."""

import math
import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from safetensors.numpy import save

from bus_core.cache.arrays import ArrayCache, Arrays
from bus_core.cache.keys import code_version, library_versions
from bus_core.config import CLASSES
from bus_core.data.cohort import Cohort
from bus_core.data.locations import record_scans
from bus_core.data.metadata import CohortMetadata
from bus_core.formats.run import RESULTS, SCANS, STUDY, StudyRecord, write_document
from bus_core.results.outcome import Outcome, slug
from bus_core.results.rows import JOB_TABLES, CurveRow, HeadRow, TrialRow
from bus_core.tracking.tracker import Tracker
from bus_core.utils.folders import local_folder
from bus_core.utils.outputs import written_files
from bus_core.utils.safe_csv import write_csv

MEMORY = "memory.safetensors"
GRAPH_MEMORY = "graph-memory.safetensors"
"""For the heads with a graph: the same signatures, and those of the nodes without a label."""
LOCAL_FILES = ("predictions.csv", "folds.csv", "suspects.csv", "errors.html")
_CURVES = ("train_loss", "validation_loss", "train_accuracy", "validation_accuracy", "validation_auc")


def versions() -> dict[str, str]:
    return {"bus-graph": code_version(), **library_versions(), "mlflow": version("mlflow")}


def finished_results(tracker: Tracker, comparison: str) -> set[str]:
    """The keys of the heads and folds that need not be trained again."""
    runs = tracker.search(kind="job", comparison=comparison)
    return {key for run in runs if run.info.status == "FINISHED" for key in run.data.tags["bus.key"].split()}


def record_parent(
    tracker: Tracker,
    run_id: str,
    comparison: str,
    record: StudyRecord,
    cohort: Cohort,
    tables: Mapping[str, pd.DataFrame],
    nodes: Cohort | None = None,
) -> None:
    """Store a study's or an evaluation's documents, and only then the tag by which reports find it.

    `tables` are those of `results.rows.STUDY_TABLES`, except the scans. `nodes` also has the scans without a label.
    """
    record_scans(nodes or cohort, run_id)
    tables = {"scans": cohort.table(), **tables}
    with tracker.uploading(run_id) as folder:
        write_document(folder / STUDY, record.model_dump() | {"tables": [name for name in tables if len(tables[name])]})
        write_document(folder / SCANS, {name: table.to_dict("list") for name, table in tables.items()})
    control = {"bus.shuffled": "true"} if record.facts.shuffled else {}
    tracker.log(run_id, tags={"bus.comparison": comparison, **control, **data_tags(cohort.facts)})


def data_tags(cohort: CohortMetadata) -> dict[str, str]:
    return {"bus.data": cohort.fingerprint, "bus.simulated": str(cohort.simulated).lower()}


def record_memory(tracker: Tracker, run_id: str, memory: Arrays, name: str) -> None:
    with tracker.uploading(run_id) as folder:
        (folder / name).write_bytes(save(memory))


def record_report(tracker: Tracker, run_id: str, out: Path) -> None:
    """Without the files that name or show scans."""
    with tracker.uploading(run_id) as folder:
        for file in written_files(out, "report"):
            if file.relative_to(out).as_posix() not in LOCAL_FILES:
                copy = folder / "report" / file.relative_to(out)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)


def record_outcome(
    tracker: Tracker, run_id: str, outcome: Outcome, scans: pd.DataFrame, classes: tuple[str, ...] = CLASSES
) -> None:
    tables = {name: pd.DataFrame(rows) for name, kind in JOB_TABLES.items() if (rows := outcome.of(kind))}
    with tracker.uploading(run_id) as folder:
        write_document(folder / RESULTS, {"tables": {name: t.to_dict("list") for name, t in tables.items()}})
        write_csv(_readable(tables["predictions"], scans, classes), folder / "predictions.csv")
        if "trials" in tables:
            write_csv(tables["trials"], folder / "trials.csv")
        for name, arrays in outcome.arrays.items():
            if arrays:
                file = folder / f"{name}.safetensors"
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(save({key: value.copy(order="C") for key, value in arrays.items()}))
    for name, grids in (("outlines", outcome.found), ("maps", outcome.maps)):
        if grids:
            ArrayCache(local_folder(create=True) / name).write(run_id, grids)
    winners = [trial for trial in outcome.of(TrialRow) if trial.chosen]
    chosen = {f"{slug(trial.head)}.{name}": value for trial in winners for name, value in trial.params.items()}
    tracker.log(run_id, chosen, outcome.metrics | _series(outcome))


def local_grids(run_id: str, kind: Literal["outlines", "maps"]) -> Arrays:
    """`Outcome.found` or `Outcome.maps` of a job, if it ran in this project's folder."""
    store = ArrayCache(local_folder() / kind)
    return {} if store.gather([run_id]) else store.read(run_id)


def _readable(predictions: pd.DataFrame, scans: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    """With each scan's class by its name and, for more than two classes, a probability for each and the decision."""
    table = predictions.drop(columns="probabilities")
    if len(classes) > 2:
        each = pd.DataFrame(list(predictions["probabilities"]), columns=list(classes))
        table = (
            table.drop(columns="probability").join(each.add_prefix("probability_")).assign(decision=each.idxmax(axis=1))
        )
    return table.join(scans.set_index("scan")["label"].map(dict(enumerate(classes))), on="scan")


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
        # MLflow's tables show a metric's last step, so each step is the best so far.
        if not math.isnan(trial.score):
            steps = series.setdefault(f"trials/{slug(trial.head)}/best_validation_auc", {})
            steps[trial.trial] = max([trial.score, *steps.values()])
    return series
