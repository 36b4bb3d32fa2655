"""External validation: a frozen model and threshold on scans that it has never seen."""

from collections.abc import Sequence
from pathlib import Path

from bus_core.cache.files import digest
from bus_core.data.cohort import Cohort, load_cohort, with_masks
from bus_core.data.overlap import seen_before
from bus_core.errors import BusError
from bus_core.evaluation.metrics import score
from bus_core.heads.catalogue import HEADS
from bus_core.model.predictor import Prediction, load_model
from bus_core.reporting.build import Report, build_report, default_folder
from bus_core.results.comparison import StudyMetadata
from bus_core.results.outcome import Outcome
from bus_core.results.rows import HeadRow, PredictionRow
from bus_core.tracking import writing
from bus_core.tracking.lifecycle import close_abandoned, open_run
from bus_core.tracking.manifest import Manifest
from bus_core.tracking.tracker import connect
from bus_core.utils.progress import track


def evaluate(
    uri: str | Path,
    data: str | Path | Sequence[str | Path] | Cohort,
    *,
    experiment: str = "",
    out: str | Path | None = None,
    command: str = "",
) -> Report:
    """Score new data with a frozen model and threshold, record a run, and write its report to `out`."""
    uri, out = str(uri), Path(out).expanduser() if out else None
    if not isinstance(data, Cohort):
        data = load_cohort([str(item) for item in ([data] if isinstance(data, str | Path) else data)])
    predictor, cohort = load_model(uri), data
    seen = seen_before(predictor.memory, cohort)
    tracker = connect(experiment, create=True)
    manifest = predictor.manifest
    if len(seen) == len(cohort.scans):
        raise BusError("The model was trained on all of these scans or their patients. Give it data that is new to it.")
    for why in sorted(set(seen.values())):
        cohort = cohort.without([scan for scan in seen if seen[scan] == why], why)
    needs_mask = manifest.encoder.needs_mask
    if needs_mask:
        cohort = with_masks(cohort, "this model")

    predictions = [
        predictor.predict(scan.pixels(), scan.mask() if needs_mask else None) for scan in track(cohort.scans, "Scoring")
    ]
    notes = _notes(manifest, cohort, len(seen), sum(prediction.unfamiliar for prediction in predictions))
    encoder = manifest.encoder.name
    facts = StudyMetadata(
        name=f"External validation of {uri if uri.startswith('models:/') else 'a model'}",
        cohort=cohort.facts,
        protocol="external",
        fold_names=["new data"],
        seed=manifest.study.seed,
        command=command,
        versions=writing.versions(),
        encoders={encoder: manifest.encoder.describe()},
        threshold=manifest.threshold,
        notes=notes,
    )

    with tracker.explaining():
        close_abandoned(tracker)
    with open_run(tracker, facts.name, {"kind": "evaluation"}) as parent:
        key, outcome = digest(parent), _outcome(manifest, cohort, predictions)
        params = {"model": uri, "model.digest": digest(manifest.model_dump()), "threshold": manifest.threshold}
        tracker.log(parent, params, outcome.metrics)
        with open_run(tracker, f"{encoder} on new data", {"kind": "job", "key": key, "comparison": key}, parent) as job:
            writing.record_outcome(tracker, job, outcome, cohort.table())
        entry = {"heads": [manifest.head], "jobs": [key], "embeddings": key}
        writing.publish(tracker, parent, key, facts, cohort, {encoder: entry})
        return build_report(tracker, out or default_folder("evaluation"), parent, upload=True)


def _notes(manifest: Manifest, cohort: Cohort, seen: int, unfamiliar: int) -> list[str]:
    trained_on = manifest.study.cohort.sources
    notes = [
        f"The model was trained on {', '.join(source.name for source in trained_on)}. "
        + (
            f"{seen} scans here are training scans, copies of them or of the same patients, and are left out."
            if seen
            else "No scan here is a training scan, a copy of one or of a patient known from training."
        )
    ]
    if manifest.study.cohort.simulated:
        notes.append("The model was trained on simulated scans.")
    pretraining = {source for part in manifest.encoder.parts for source in part.backbone.saw}
    if known := pretraining & {source.name for source in cohort.facts.sources}:
        notes.append(f"Its encoder was pretrained on {', '.join(sorted(known))}, so those scans are not new to it.")
    if unfamiliar:
        notes.append(f"{unfamiliar} of the {len(cohort.scans)} scans are unlike any training scan. They are included.")
    return notes


def _outcome(manifest: Manifest, cohort: Cohort, predictions: list[Prediction]) -> Outcome:
    probabilities = [prediction.probability for prediction in predictions]
    outcome = Outcome(metrics=score([scan.label for scan in cohort.scans], probabilities, manifest.threshold))
    description = f"{HEADS[manifest.kind].description}, as a calibrated ensemble of its folds"
    uses_graph = bool(manifest.members[0].settings.get("graph"))
    outcome.rows.append(HeadRow(manifest.head, manifest.kind, description, {}, uses_graph))
    outcome.rows += [
        PredictionRow(manifest.head, "single", "test", scan.id, probability)
        for scan, probability in zip(cohort.scans, probabilities, strict=True)
    ]
    return outcome
