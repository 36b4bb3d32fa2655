"""What studies and jobs write into their runs. docs/tracking.md describes the format."""

import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from safetensors.numpy import save

from bus_core.cache import digest
from bus_core.data.cohort import Cohort
from bus_core.data.entry import CLASSES
from bus_core.evaluation.comparison import Facts
from bus_core.outputs import written_files
from bus_core.provenance import code_version, library_versions
from bus_core.reporting.sheets import write_csv
from bus_core.shelf import Arrays
from bus_core.study.outcome import Outcome, slug
from bus_core.study.plan import Job, Plan
from bus_core.tracking.tracker import Tracker, write_document

STUDY, SCANS, RESULTS, MEMORY = "study.json", "scans.json", "results.json", "memory.safetensors"
_CURVES = ("train_loss", "validation_loss", "train_accuracy", "validation_accuracy")


def versions() -> dict[str, str]:
    return {"bus-graph": code_version(), **library_versions(), "mlflow": version("mlflow")}


def finished_jobs(tracker: Tracker, comparison: str) -> set[str]:
    runs = tracker.search(kind="job", comparison=comparison)
    return {run.data.tags["bus.key"] for run in runs if run.info.status == "FINISHED"}


def record_study(tracker: Tracker, run_id: str, plan: Plan, command: str) -> None:
    config = plan.config
    encoders = {job.encoder.name: job.encoder for job in plan.jobs}
    sources = {source.name for source in plan.cohort.facts.sources}
    notes = plan.notes + [
        f"{name} was pretrained on {', '.join(sorted(seen))}, so its figures on those scans are not independent."
        for name, encoder in encoders.items()
        if (seen := sources & {source for part in encoder.parts for source in part.backbone.saw})
    ]
    facts = Facts(
        name=config.name,
        cohort=plan.cohort.facts,
        protocol=config.protocol,
        fold_names=[fold.name for fold in plan.folds],
        seed=config.seed,
        command=command,
        versions=versions(),
        encoders={name: encoder.describe() for name, encoder in encoders.items()},
        notes=notes,
    )
    entries: dict[str, dict[str, Any]] = {}
    for job in plan.jobs:
        entry = entries.setdefault(job.encoder.name, {"heads": [head.name for head in job.heads], "jobs": []})
        entry["jobs"].append(job.key)
        entry["spec"] = job.encoder.model_dump()
        entry["embeddings"] = digest(entry.get("embeddings"), job.embedding_keys)
    params = {
        "study.encoders": ", ".join(encoders),
        "study.sources": ", ".join(sorted(sources)),
        "study.scans": len(plan.cohort.scans),
        "study.protocol": config.protocol,
        "study.folds": len(plan.folds),
        "study.seed": config.seed,
    }
    with tracker.uploading(run_id) as folder:
        settings = config.model_dump(mode="json", exclude_defaults=True)
        (folder / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    tracker.log(run_id, params)
    publish(tracker, run_id, plan.comparison, facts, plan.cohort, entries, shuffled=config.shuffle_labels)


def publish(
    tracker: Tracker,
    run_id: str,
    comparison: str,
    facts: Facts,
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


def job_params(job: Job) -> dict[str, object]:
    params: dict[str, object] = {
        "encoder": job.encoder.name,
        "fold": job.fold.number,
        "seed": job.seed,
        **{f"scans.{split}": len(getattr(job.fold, split)) for split in ("train", "validation", "test")},
    }
    if any(part.mode == "tuned" for part in job.encoder.parts):
        params |= {f"fine_tuning.{name}": value for name, value in job.recipe.model_dump().items()}
    for head in job.heads:
        searched = head.search.space if head.search else {}
        settings = head.shown_settings().items()
        params |= {f"{slug(head.name)}.{name}": value for name, value in settings if name not in searched}
    return params


def record_outcome(tracker: Tracker, run_id: str, outcome: Outcome, scans: pd.DataFrame) -> None:
    tables = {name: pd.DataFrame(rows) for name, rows in outcome.tables.items() if rows}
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
    ranked = {"encoder", *(row["head"] for row in outcome.tables["heads"] if not row["experiment"])}
    for row in outcome.tables["curves"]:
        if row["head"] in ranked:
            name = "_".join(filter(None, [slug(row["head"]), row["context"]]))
            for curve in _CURVES:
                series.setdefault(f"training/{name}/{curve}", {})[row["epoch"]] = row[curve]
    for row in outcome.tables["trials"]:
        for name, value in {"validation_auc": row["score"], **row["params"]}.items():
            if isinstance(value, int | float):
                series.setdefault(f"trials/{slug(row['head'])}/{name}", {})[row["trial"]] = float(value)
    return series
