"""External validation: a frozen model and threshold on scans that it has never seen."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bus_core import cautions
from bus_core.cache.files import digest
from bus_core.cautions import Caution
from bus_core.data.cohort import NO_MASK, Cohort
from bus_core.data.discovery.listing import Data
from bus_core.data.splits.given import tested_part
from bus_core.errors import BusError, explaining_os_errors
from bus_core.evaluation.clinical.inputs import study_tables
from bus_core.evaluation.metrics import score
from bus_core.formats.run import EncoderRecord, StudyRecord
from bus_core.model.predictor import Predictor, load_model
from bus_core.model.request import EvaluateOptions
from bus_core.model.scans import predict_cohort, read_data, reversed_labels, usable_scans
from bus_core.reporting.build import Report, build_report, default_folder
from bus_core.results.comparison import StudyMetadata
from bus_core.results.outcome import Outcome
from bus_core.results.rows import DiceRow, HeadRow, PredictionRow
from bus_core.segmentation.maps import dice
from bus_core.tracking import writing
from bus_core.tracking.lifecycle import close_abandoned, open_run
from bus_core.tracking.tracker import connect
from bus_core.utils.folders import report_folder

GRID = 96
"""The side of the grid on which a found lesion is kept, for the page of mistakes."""


@explaining_os_errors()
def evaluate(
    uri: str | os.PathLike[str],
    data: Data | Cohort,
    *,
    out: str | Path | None = None,
    command: str = "",
    **options: Any,
) -> Report:
    """Score new scans with a model at its own threshold, record a run, and write its report.

    Args:
        uri: The model, such as `models:/lesions@champion`.
        data: A dataset's name, a folder, a label sheet or a cohort. Scans that the model has seen are left out, and
            so are those that a `split` column does not mark as test scans.
        out: The report's folder.
        command: The command that the report gives for repeating the evaluation.
        **options: Those of `bus evaluate`: `test_from`, `experiment`, `device`, and the fields of `DataOptions` and
            `ClinicalOptions`.

    Example:
        evaluate("models:/lesions@champion", "breast-lesions-usg").page
    """
    request = EvaluateOptions.checked(options, "The options")
    if "sensitivity" in request.model_fields_set:
        raise BusError(
            "A model is evaluated at its own threshold. Leave out --sensitivity; `bus adapt` sets a new one."
        )
    folder = report_folder(out) or default_folder("evaluation")
    predictor = load_model(uri, request.device)
    manifest, encoder = predictor.manifest, predictor.encoder
    asked = tested_part(read_data(data, request, predictor), request.test_from)
    cohort = usable_scans(predictor, asked, predictor.fingerprints, manifest.all_sources)
    tables = study_tables(cohort, request)
    tracker = connect(request.experiment, create=True)

    outcome, notes = _score(predictor, cohort)
    facts = StudyMetadata(
        name=f"External validation of {predictor.title}",
        cohort=cohort.facts,
        protocol="external",
        fold_names=["new data"],
        seed=manifest.study.seed,
        command=command,
        versions=writing.versions(),
        encoders={encoder.name: encoder.describe()},
        threshold=manifest.threshold,
        prevalence=request.prevalence,
        test_from=str(request.test_from or ""),
        notes=[*notes, *_about_training(predictor, asked, cohort)],
    )
    with tracker.explaining():
        close_abandoned(tracker)
    with open_run(tracker, facts.name, {"kind": "evaluation"}) as parent:
        key = digest(parent)
        params = {"model": predictor.title, "model.digest": digest(manifest.model_dump()), "threshold": facts.threshold}
        tracker.log(parent, params, outcome.metrics)
        tags = {"kind": "job", "key": key, "comparison": key}
        with open_run(tracker, f"{encoder.name} on new data", tags, parent) as job:
            tracker.log(job, {f"fine_tuning.{name}": value for name, value in manifest.fine_tuning.items()})
            writing.record_outcome(tracker, job, outcome, cohort.table(), predictor.classes)
        entry = EncoderRecord(results={manifest.head: [key]}, embeddings=key, needs_mask=encoder.needs_mask)
        record = StudyRecord(facts=facts, encoders={encoder.name: entry})
        writing.record_parent(tracker, parent, key, record, cohort, tables)
        return build_report(tracker, folder, parent, upload=True)


def _score(predictor: Predictor, cohort: Cohort) -> tuple[Outcome, list[Caution]]:
    """The results, and cautions about the labels and about the scans that the model flagged."""
    manifest, outcome = predictor.manifest, Outcome()
    probabilities, unfamiliar, without_lesion = [], 0, 0
    for scan, prediction in zip(cohort.scans, predict_cohort(predictor, cohort), strict=True):
        probabilities.append(prediction.probability)
        unfamiliar += prediction.unfamiliar
        without_lesion += prediction.lesion_found is False
        outcome.rows.append(PredictionRow(manifest.head, "single", "test", scan.id, prediction.probability))
        if (found := prediction.lesion) is not None:
            grid = Image.fromarray(found).convert("L").resize((GRID, GRID), Image.Resampling.BOX)
            outcome.found[scan.id] = np.array(grid)
            if scan.has_outline:
                outcome.rows.append(DiceRow(scan.id, float(dice(found, scan.mask()))))
    outcome.metrics = score([scan.label for scan in cohort.scans], probabilities, manifest.threshold)
    classifier = predictor.classifiers[0]
    description = f"{classifier.description}, as a calibrated ensemble of its folds"
    outcome.rows.append(HeadRow(manifest.head, manifest.kind, description, {}, bool(classifier.graph)))
    swapped = reversed_labels(cohort.table().assign(probability=probabilities), predictor.classes)
    notes = [swapped] if swapped else []
    if unfamiliar:
        notes.append(cautions.model.unfamiliar_scans(unfamiliar, len(cohort.scans)))
    if without_lesion:
        notes.append(cautions.model.scans_without_lesion(without_lesion, len(cohort.scans)))
    return outcome, notes


def _about_training(predictor: Predictor, asked: Cohort, cohort: Cohort) -> list[Caution]:
    manifest = predictor.manifest
    trained, local = manifest.sources, manifest.adaptation.sources if manifest.adaptation else []
    seen = len(asked.scans) - len(cohort.scans) - cohort.facts.left_out.get(NO_MASK, 0) if predictor.record else None
    notes = [cautions.model.model_trained_on([s.name for s in trained], [s.name for s in local], seen)]
    if manifest.simulated:
        notes.append(cautions.model.model_simulated())
    pretraining = {source for backbone in predictor.encoder.backbones for source in backbone.saw}
    if known := pretraining & {source.name for source in cohort.facts.sources}:
        notes.append(cautions.study.pretrained_on_sources(predictor.encoder.name, sorted(known)))
    return notes
