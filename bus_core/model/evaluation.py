"""External validation: a frozen model and threshold on scans that it has never seen."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bus_core.cache.files import digest
from bus_core.data.cohort import NO_MASK, Cohort, Data
from bus_core.data.given import tested_part
from bus_core.errors import BusError, explaining_os_errors
from bus_core.evaluation.clinical.inputs import study_tables
from bus_core.evaluation.metrics import score
from bus_core.model.new_data import predict_cohort, read_data, reversed_labels, usable_scans
from bus_core.model.predictor import Predictor, load_model
from bus_core.model.request import EvaluateOptions
from bus_core.reporting.build import Report, build_report, default_folder
from bus_core.results.comparison import StudyMetadata
from bus_core.results.outcome import Outcome
from bus_core.results.rows import DiceRow, HeadRow, PredictionRow
from bus_core.results.study import EncoderRecord, StudyRecord
from bus_core.segmentation.maps import dice
from bus_core.tracking import writing
from bus_core.tracking.lifecycle import close_abandoned, open_run
from bus_core.tracking.manifest import Manifest
from bus_core.tracking.tracker import connect
from bus_core.utils.folders import report_folder
from bus_core.utils.text import series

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
    """Score `data` with the model at `uri` and its threshold, record a run, and write its report to `out`.

    The options are those of `bus evaluate`: `test_from`, `experiment`, `device`, and the fields of `DataOptions` and
    `ClinicalOptions`. Scans that the model has seen are left out, and so are those that a `split` does not mark test.
    """
    request = EvaluateOptions.checked(options, "The options")
    if "sensitivity" in request.model_fields_set:
        raise BusError(
            "A model is evaluated at its own threshold. Leave out --sensitivity; `bus adapt` sets a new one."
        )
    folder = report_folder(out) or default_folder("evaluation")
    predictor = load_model(uri, request.device)
    manifest, encoder = predictor.manifest, predictor.manifest.encoder
    asked = tested_part(read_data(data, request, predictor), request.test_from)
    cohort = usable_scans(predictor, asked, predictor.memory, manifest.sources)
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
        notes=[*notes, *_about_training(manifest, asked, cohort)],
    )
    with tracker.explaining():
        close_abandoned(tracker)
    with open_run(tracker, facts.name, {"kind": "evaluation"}) as parent:
        key = digest(parent)
        params = {"model": predictor.title, "model.digest": digest(manifest.model_dump()), "threshold": facts.threshold}
        tracker.log(parent, params, outcome.metrics)
        tags = {"kind": "job", "key": key, "comparison": key}
        with open_run(tracker, f"{encoder.name} on new data", tags, parent) as job:
            tracker.log(job, {f"fine_tuning.{name}": value for name, value in _recipe(manifest).items()})
            writing.record_outcome(tracker, job, outcome, cohort.table(), predictor.classes)
        entry = EncoderRecord(results={manifest.head: [key]}, embeddings=key, needs_mask=encoder.needs_mask)
        record = StudyRecord(facts=facts, encoders={encoder.name: entry})
        writing.record_parent(tracker, parent, key, record, cohort, tables)
        return build_report(tracker, folder, parent, upload=True)


def _score(predictor: Predictor, cohort: Cohort) -> tuple[Outcome, list[str]]:
    """The results, and notes on the scans that the model flagged."""
    manifest, outcome = predictor.manifest, Outcome()
    probabilities, unfamiliar, without_lesion = [], 0, 0
    for scan, prediction in zip(cohort.scans, predict_cohort(predictor, cohort), strict=True):
        probabilities.append(prediction.probability)
        unfamiliar += prediction.unfamiliar
        without_lesion += prediction.lesion_found is False
        outcome.rows.append(PredictionRow(manifest.head, "single", "test", scan.id, prediction.probability))
        if (found := prediction.lesion) is not None:
            outcome.found[scan.id] = np.array(
                Image.fromarray(found).convert("L").resize((GRID, GRID), Image.Resampling.BOX)
            )
            if scan.has_outline:
                mask = scan.mask()
                outcome.rows.append(DiceRow(scan.id, float(dice(found, mask))))
    outcome.metrics = score([scan.label for scan in cohort.scans], probabilities, manifest.threshold)
    classifier, settings = predictor.classifiers[0], manifest.members[0].settings
    description = f"{classifier.description}, as a calibrated ensemble of its folds"
    outcome.rows.append(HeadRow(manifest.head, manifest.kind, description, {}, bool(settings.get("graph"))))
    flagged = {"are unlike any training scan": unfamiliar, "show no lesion that the model can find": without_lesion}
    total = len(cohort.scans)
    notes = [f"{n} of the {total} scans {what}. They are included." for what, n in flagged.items() if n]
    if swapped := reversed_labels(cohort.table().assign(probability=probabilities), predictor.classes):
        notes.insert(0, swapped)
    return outcome, notes


def _recipe(manifest: Manifest) -> dict[str, str]:
    is_tuned = manifest.encoder.is_fine_tuned
    return manifest.fine_tuning or ({"settings": "not recorded in the model"} if is_tuned else {})


def _about_training(manifest: Manifest, asked: Cohort, cohort: Cohort) -> list[str]:
    trained = f"The model was trained on {series(source.name for source in manifest.study.cohort.sources)}"
    if manifest.adaptation:
        trained += f", and adapted to {series(source.name for source in manifest.adaptation.sources)}"
    bare = cohort.facts.left_out.get(NO_MASK, 0)
    if seen := len(asked.scans) - len(cohort.scans) - bare:
        overlap = f"{seen} scans here are training scans, copies of them or of the same patients, and are left out."
    else:
        overlap = "No scan here is a training scan, a copy of one or of a patient known from training."
    notes = [f"{trained}. {overlap}"]
    if manifest.simulated:
        notes.append("The model was trained on simulated scans.")
    pretraining = {source for backbone in manifest.encoder.backbones for source in backbone.saw}
    if known := pretraining & {source.name for source in cohort.facts.sources}:
        notes.append(f"Its encoder was pretrained on {series(sorted(known))}, so those scans are not new to it.")
    return notes
