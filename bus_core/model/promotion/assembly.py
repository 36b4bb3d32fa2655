"""Puts a study's artifacts together into a model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors import numpy as stored_arrays
from safetensors.torch import load
from torch import Tensor

from bus_core import cautions
from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.data.locations import known_identities
from bus_core.encoders.parts import EncoderSpec
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate, fit_platt
from bus_core.evaluation.design import Design
from bus_core.formats.model import CardFigures, FoldModel, Manifest, Study
from bus_core.formats.model_files import ModelFiles, TrainingRecord
from bus_core.heads.classifier import Classifier
from bus_core.heads.spec import check_promotable, stored_head
from bus_core.model.figures import Threshold, auc_estimate, doubts, rates
from bus_core.model.inference.ensemble import distances
from bus_core.model.promotion.candidate import Candidate
from bus_core.model.promotion.left_out import Refit, model_threshold
from bus_core.reporting.findings.cautions import cautions as report_cautions
from bus_core.results.outcome import slug
from bus_core.tracking import writing
from bus_core.tracking.reading import TrainedHead
from bus_core.tracking.tracker import Tracker
from bus_core.utils.progress import track
from bus_core.utils.text import count

FAMILIAR_SHARE = 0.99
TIMES_MEDIAN = 1.6


def assemble(
    tracker: Tracker,
    trained: TrainedHead,
    candidate: Candidate,
    fingerprints: TrainingFingerprints,
    backbones: Path,
    sensitivity: float | None,
) -> tuple[ModelFiles, Threshold, list[Tensor]]:
    """The model, its threshold, and each fold's embeddings of the study's scans.

    The pretrained weights are copied into `backbones`. A `sensitivity` that the cases cannot support is refused.
    """
    scans, facts = candidate.comparison.scans, candidate.comparison.facts
    target = facts.cohort.target
    encoder, kind = EncoderSpec.model_validate(trained.encoder), trained.rows[0].kind
    encoder.check_promotable()
    check_promotable(kind, trained.rows[0].fitted_settings or {})
    validation, by_source = candidate.scores("validation"), Design.of(facts).leaves_sources_out
    folds, states, embeddings, nearest, left_out = [], [], [], [], list[pd.DataFrame]()
    record = TrainingRecord([], [], fingerprints.arrays)
    for number, run in track(list(enumerate(trained.runs, start=1)), "Joining the folds"):
        download, settings = partial(tracker.download, run), trained.rows[number - 1].fitted_settings or {}
        stored = load(download("embeddings.safetensors"))
        head = load(download(f"weights/heads/{slug(candidate.head)}.safetensors"))
        widths, embedded, train = stored["widths"].tolist(), stored["embeddings"], scans.iloc[stored["train"].numpy()]
        reference, own = embedded[stored["train"]], validation[validation["fold"] == number]
        classifier = Classifier.restore(kind, settings, widths, head | {"reference": reference}, target)
        held_out = embedded[pd.Index(scans["scan"]).get_indexer(own["scan"])]
        _check_head(classifier, held_out, own, candidate.head)
        nearest += [distances(classifier, rows, reference).amin(1) for rows in held_out.split(1024)]
        if not by_source:
            refit = Refit(scans, target, stored, stored_head(kind, settings), candidate.trained_in, facts.seed)
            left_out += refit.left_out_scores(encoder.is_fine_tuned)

        slope, intercept = fit_platt(own["label"], own["probability"])
        folds.append(FoldModel(number=number, settings=settings, slope=slope, intercept=intercept))
        states.append({f"head.{name}": value for name, value in head.items()} | _encoder_state(download, encoder))
        embeddings.append(embedded)
        record.labels.append(dict(zip(train["scan"], train["label"].tolist(), strict=True)))
        record.embeddings.append(reference)

    validation, test = _calibrated(validation, folds), _calibrated(candidate.scores("test"), folds)
    threshold = model_threshold(validation, [test] if by_source else left_out, sensitivity or facts.sensitivity)
    if sensitivity:
        threshold.check_supported(target.positive)
    params = trained.runs[0].data.params
    manifest = Manifest(
        classes=facts.cohort.classes,
        organ=facts.cohort.organ,
        sources=facts.cohort.sources,
        study=Study.model_validate(trained.study, from_attributes=True),
        encoder=encoder.export(backbones).model_dump(),
        fine_tuning={name.partition(".")[2]: params[name] for name in params if name.startswith("fine_tuning.")},
        head=candidate.head,
        kind=kind,
        widths=widths,
        folds=folds,
        threshold=threshold.value,
        sensitivity=threshold.sensitivity,
        familiar_distance=familiar_distance(torch.cat(nearest).numpy()),
        measured=_card_figures(candidate, test, threshold, encoder.needs_mask),
    )
    return ModelFiles(manifest, backbones, states, record), threshold, embeddings


def read_fingerprints(tracker: Tracker, comparison: str) -> tuple[TrainingFingerprints, list[str] | None]:
    """The fingerprints of a comparison's scans and patients.

    Also returns the keys of the patients that came from the project's local record, or None if that record is not here.
    """
    if not (runs := tracker.search(comparison=comparison, memory="true")):
        raise BusError("The run that held the scans' signatures was deleted. Repeat the study; its jobs are reused.")
    fingerprints = TrainingFingerprints(stored_arrays.load(tracker.download(runs[0], writing.MEMORY)))
    studies = tracker.search(comparison=comparison, patients="local")
    identities = next(filter(None, (known_identities(run.info.run_id) for run in studies)), {})
    keys = sorted({key for scan in fingerprints.scan_ids for key in identities.get(scan, ())})
    patients = None if studies and not identities else keys
    return fingerprints.with_patients(patients), patients


def familiar_distance(nearest: np.ndarray) -> float:
    """The limit for the flag `unfamiliar`, from the validation scans' distances to their nearest training scans."""
    # In a wide embedding these hardly vary, and the quantile alone would flag ordinary scans of another scanner.
    return float(max(np.quantile(nearest, FAMILIAR_SHARE), TIMES_MEDIAN * np.median(nearest)))


def _check_head(classifier: Classifier, embeddings: Tensor, recorded: pd.DataFrame, head: str) -> None:
    """On another processor, rounding may change the neighbours of a few scans, but not of many."""
    if np.isclose(classifier.predict(embeddings), recorded["probability"], rtol=0, atol=1e-3).mean() < 0.9:
        raise BusError(
            f"The head {head} no longer gives the scores that its study recorded: its class has changed, or it keeps "
            "what it learned outside state_dict(). Repeat the study; bus_core.heads.check_head tests a class."
        )


def _encoder_state(download: Callable[[str], bytes], encoder: EncoderSpec) -> dict[str, Tensor]:
    return {
        f"encoder-{number}.{name}": value
        for number, part in enumerate(encoder.parts)
        if part.learns
        for name, value in load(download(f"weights/encoder-{number}.safetensors")).items()
    }


def _calibrated(scores: pd.DataFrame, folds: list[FoldModel]) -> pd.DataFrame:
    slope, intercept = np.array([(fold.slope, fold.intercept) for fold in folds])[scores["fold"] - 1].T
    return scores.assign(probability=calibrate(scores["probability"], slope, intercept))


def _card_figures(candidate: Candidate, test: pd.DataFrame, threshold: Threshold, needs_mask: bool) -> CardFigures:
    """`test` has the calibrated scores of the test scans."""
    facts, positive = candidate.comparison.facts, candidate.comparison.facts.cohort.target.positive
    sources = [(name, rows) for name, rows in candidate.scores("test").groupby("source") if rows["label"].nunique() > 1]
    figures = [auc_estimate(rows, f"AUC on {name}") for name, rows in sources] if len(sources) > 1 else []
    # Some sources' outlines nearly give the label away, and a pooled figure would hide that.
    if not (needs_mask and figures) and candidate.test_auc:
        figures.insert(0, candidate.test_auc)
    method = (
        f"Measured on {count(len(test), 'test scan')} ({test['label'].sum()} {positive}) in "
        f"{count(test['group'].nunique(), 'group')}, by {Design.of(facts).name}. Each was scored by the model of the "
        "fold that tested it, not by the ensemble. The rates are at the model's threshold, and the intervals are 95%."
    )
    if test["scan"].isin(threshold.scores["scan"]).any():
        method += (
            " Scans that one fold tests helped to set the threshold, so the rates are not an independent check of it; "
            "`bus evaluate` on new scans is one."
        )
    notes = report_cautions(candidate.comparison)
    notes += doubts(candidate.comparison.scans, facts.cohort.sources, threshold, positive)
    if left := threshold.sources_left_out:
        scans = f"the scans of {left} sources, each scored by a head that was trained without it, with a safety margin"
    else:
        scans = "validation scans"
        notes.append(cautions.model.threshold_from_one_source())
    figures += rates(test, threshold.value)
    return CardFigures(figures=figures, method=method, threshold=threshold.describe(positive, scans), cautions=notes)
