"""External validation: a frozen model and threshold on scans that it has never seen."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bus_core import cautions
from bus_core.cache.files import digest
from bus_core.cautions import Caution
from bus_core.data.cohort import NO_MASK, Cohort
from bus_core.data.discovery.listing import Data
from bus_core.data.scan import Scan, by_file
from bus_core.data.splits.given import tested_part
from bus_core.errors import BusError, explaining_os_errors
from bus_core.evaluation.clinical.inputs import study_tables
from bus_core.evaluation.metrics import score
from bus_core.formats.run import EncoderRecord, StudyRecord
from bus_core.model.card import head_description
from bus_core.model.inference.prediction import Prediction
from bus_core.model.predictor import Predictor, load_model
from bus_core.model.promotion.screening import lesion_figures
from bus_core.model.request import EvaluateOptions
from bus_core.model.scans import predict_scans, read_data, reversed_labels, usable_scans
from bus_core.reporting.build import Report, build_report, default_folder
from bus_core.results.comparison import StudyMetadata
from bus_core.results.outcome import Outcome, map_key
from bus_core.results.rows import DiceRow, HeadRow, PredictionRow, probability_fields
from bus_core.segmentation.maps import dice
from bus_core.thresholds.figures import rates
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
        margin=request.margin,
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
    manifest, target, outcome, answers = predictor.manifest, predictor.target, Outcome(), {}
    for frames, prediction in predict_scans(predictor, cohort, cohort.scans, explain=True):
        # Each frame gets its clip's score, so the report pools them to the model's own answer.
        fields = probability_fields(prediction.score, target.positive_label)
        outcome.rows += [PredictionRow(manifest.head, "single", "test", scan.id, *fields) for scan in frames]
        shown = next((scan for scan in frames if scan.facts.frame == prediction.frame), frames[0])
        if (found := prediction.lesion) is not None:
            grid = Image.fromarray(found).convert("L").resize((GRID, GRID), Image.Resampling.BOX)
            outcome.found[shown.id] = np.array(grid)
            if shown.has_outline:
                outcome.rows.append(DiceRow(shown.id, float(dice(found, shown.mask()))))
        if prediction.class_map is not None:
            key = map_key(manifest.head, shown.id, target.label_of(prediction.mapped_class))
            outcome.maps[key] = prediction.class_map.astype(np.float16)
        answers[shown] = replace(prediction, lesion=None, class_map=None, embeddings=[])
    labels, predictions = [scan.label for scan in answers], list(answers.values())
    outcome.metrics = score(labels, np.array([each.score for each in predictions]), manifest.threshold)
    description = f"{head_description(predictor)}, as a calibrated ensemble of its folds"
    uses_graph = bool(predictor.classifiers[0].graph) and predictor.uses_neighbours
    outcome.rows.append(HeadRow(manifest.head, manifest.kind, description, {}, uses_graph))
    scores = {"label": labels, "group": [s.group for s in answers], "probability": [p.probability for p in predictions]}
    notes = list(filter(None, [reversed_labels(pd.DataFrame(scores), predictor.classes)]))
    if unfamiliar := sum(each.unfamiliar for each in predictions):
        notes.append(cautions.model.unfamiliar_scans(unfamiliar, len(predictions)))
    if without_lesion := sum(each.lesion_found is False and not each.withheld for each in predictions):
        notes.append(cautions.model.scans_without_lesion(without_lesion, len(predictions)))
    if target.is_binary and any(scan.label and not each.has_verdict for scan, each in answers.items()):
        called = [float(each.decision == target.positive) for each in predictions]
        sensitivity, *_ = rates(pd.DataFrame(scores).assign(probability=called), 1)
        notes.append(cautions.model.sensitivity_in_use(str(sensitivity), target.positive))
    if manifest.lesion_cut is not None:
        figures = lesion_figures(_lesion_scores(predictor, cohort, answers), manifest.lesion_cut, target.positive)
        notes.append(cautions.model.lesion_step({figure.name: str(figure) for figure in figures}))
    return outcome, notes


def _lesion_scores(predictor: Predictor, cohort: Cohort, answers: dict[Scan, Prediction]) -> pd.DataFrame:
    """The table of `lesion_check`, for the scored scans and the normal scans that belong to no scan left out."""
    dropped = {scan.group for scan in cohort.dropped} - {scan.group for scan in cohort.scans}
    normal = [scan for scan in cohort.normal if dropped.isdisjoint(scan.identity.linked)]
    scores = {frames[0]: result.lesion_score for frames, result in predict_scans(predictor, cohort, normal)}
    scores |= {scan: result.lesion_score for scan, result in answers.items()}
    positive = predictor.target.positive_label
    rows = [(own, scan.group, scan not in answers, scan.label == positive) for scan, own in scores.items()]
    return pd.DataFrame(rows, columns=["score", "group", "normal", "positive"])


def _about_training(predictor: Predictor, asked: Cohort, cohort: Cohort) -> list[Caution]:
    manifest = predictor.manifest
    trained, local = manifest.sources, manifest.adaptation.sources if manifest.adaptation else []
    left_out = len(by_file(asked.scans)) - len(by_file(cohort.scans)) - cohort.facts.left_out.get(NO_MASK, 0)
    seen = left_out if predictor.fingerprints else None
    notes = [cautions.model.model_trained_on([s.name for s in trained], [s.name for s in local], seen)]
    if manifest.simulated:
        notes.append(cautions.model.model_simulated())
    pretraining = {source for backbone in predictor.encoder.backbones for source in backbone.saw}
    if known := pretraining & {source.name for source in cohort.facts.sources}:
        notes.append(cautions.study.pretrained_on_sources(predictor.encoder.name, sorted(known)))
    return notes
