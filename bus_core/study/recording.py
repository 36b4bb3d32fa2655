"""Writes a plan into its runs."""

from typing import Any

import yaml

from bus_core.cache.files import digest
from bus_core.results.comparison import StudyMetadata
from bus_core.results.outcome import slug
from bus_core.study.plan import Job, Plan
from bus_core.tracking.tracker import Tracker
from bus_core.tracking.writing import publish, versions


def record_study(tracker: Tracker, run_id: str, plan: Plan, command: str) -> None:
    config = plan.config
    encoders = {job.encoder.name: job.encoder for job in plan.jobs}
    sources = {source.name for source in plan.cohort.facts.sources}
    notes = plan.notes + [
        f"{name} was pretrained on {', '.join(sorted(seen))}, so its figures on those scans are not independent."
        for name, encoder in encoders.items()
        if (seen := sources & {source for part in encoder.parts for source in part.backbone.saw})
    ]
    facts = StudyMetadata(
        name=config.name,
        cohort=plan.cohort.facts,
        protocol=plan.protocol,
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
        "study.protocol": plan.protocol,
        "study.folds": len(plan.folds),
        "study.seed": config.seed,
    }
    with tracker.uploading(run_id) as folder:
        settings = config.model_dump(mode="json", exclude_defaults=True)
        (folder / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    tracker.log(run_id, params)
    publish(tracker, run_id, plan.comparison, facts, plan.cohort, entries, shuffled=config.shuffle_labels)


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
