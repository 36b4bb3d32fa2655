"""Writes a plan into its runs."""

from collections.abc import Iterable

import pandas as pd
import yaml

from bus_core.cache.files import digest
from bus_core.data.cohort import Cohort
from bus_core.encoders.job import trunk_device
from bus_core.formats.run import EncoderRecord, StudyRecord
from bus_core.results.comparison import StudyMetadata
from bus_core.results.outcome import slug
from bus_core.results.rows import FoldRow
from bus_core.study.plan import Job, Plan
from bus_core.tracking.tracker import Tracker
from bus_core.tracking.writing import record_parent, versions

SPLITS = ("train", "validation", "test")


def record_study(tracker: Tracker, run_id: str, plan: Plan, command: str) -> None:
    config = plan.config
    encoders = {job.encoder.name: job.encoder for job in plan.jobs}
    facts = StudyMetadata(
        name=config.name,
        cohort=plan.cohort.facts,
        protocol=plan.protocol,
        fold_names=[fold.name for fold in plan.folds],
        seed=config.seeds[0],
        command=command,
        versions=versions() | {"device": plan.device},
        encoders={name: encoder.describe() for name, encoder in encoders.items()},
        notes=plan.notes,
        shuffled=config.shuffle_labels,
        sensitivity=config.sensitivity,
        prevalence=config.prevalence,
        margin=config.margin,
        test_from=str(config.test_from or ""),
    )
    params = {
        "study.encoders": ", ".join(encoders),
        "study.sources": ", ".join(source.name for source in plan.cohort.facts.sources),
        "study.scans": len(plan.cohort.scans),
        "study.protocol": plan.protocol,
        "study.folds": len(plan.folds),
        "study.seed": config.seed,
    }
    with tracker.uploading(run_id) as folder:
        settings = config.model_dump(mode="json", exclude_defaults=True)
        (folder / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    tracker.log(run_id, params)
    record = StudyRecord(
        facts=facts,
        encoders={
            name: _encoder([job for job in plan.jobs if job.encoder.name == name], plan.cohort) for name in encoders
        },
        unlabelled=[scan.id for scan in plan.nodes.scans[len(plan.cohort.scans) :]],
        given=sorted(config.model_fields_set & {"sensitivity", "prevalence", "margin"}),
        inputs=_inputs(plan.cohort, True, plan.cohort.headers),
    )
    record_parent(
        tracker, run_id, plan.comparison, record, plan.cohort, {"folds": _folds(plan), **plan.tables}, plan.nodes
    )


def _encoder(jobs: list[Job], cohort: Cohort) -> EncoderRecord:
    spec, results = jobs[0].encoder, dict[str, list[str]]()
    for job in jobs:
        for head, key in job.result_keys.items():
            results.setdefault(head, []).append(key)
    return EncoderRecord(
        results=results,
        repeats={head.name: head.repeat for job in jobs for head in job.heads if head.repeat},
        embeddings=digest([job.labelled_keys for job in jobs if job.seed == jobs[0].seed]),
        spec=spec.model_dump(),
        needs_mask=spec.needs_mask,
        inputs=_inputs(cohort, spec.needs_mask or spec.finds_lesion, spec.columns),
    )


def _inputs(cohort: Cohort, masks: bool, columns: Iterable[str]) -> list[str]:
    values = [[scan.mask_content for scan in cohort.scans]] if masks else []
    return [digest(column) for column in (*values, *map(cohort.column, columns))]


def _folds(plan: Plan) -> pd.DataFrame:
    return pd.DataFrame(
        FoldRow(fold.number, plan.cohort.scans[row].id, split)
        for fold in plan.folds
        for split in SPLITS
        for row in getattr(fold, split)
    )


def job_params(job: Job) -> dict[str, object]:
    params: dict[str, object] = {
        "encoder": job.encoder.name,
        "fold": job.fold.number,
        "seed": job.seed,
        "device": trunk_device(job.encoder.parts, job.device).describe(job.fine_tuning),
        **{f"scans.{split}": len(getattr(job.fold, split)) for split in SPLITS},
    }
    if job.fine_tuning:
        # The encoder's description gives the blocks and the rank of each part.
        recipe = job.recipe.model_dump(exclude={"blocks", "rank"}, exclude_none=True)
        if not job.recipe.patience:
            del recipe["stop_on"]
            recipe["last_epoch_kept"] = True
        params |= {f"fine_tuning.{name}": value for name, value in recipe.items()}
    for head in (head for head in job.heads if not (head.repeat and head.repeat.sweep)):
        searched = head.search.space if head.search else {}
        settings = head.shown_settings().items()
        params |= {f"{slug(head.name)}.{name}": value for name, value in settings if name not in searched}
    return params
