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
from bus_core.evaluation.cases import probabilities_of
from bus_core.evaluation.design import Design
from bus_core.formats.model import CardFigures, FoldModel, Manifest, Study
from bus_core.formats.model_files import ModelFiles, TrainingRecord
from bus_core.heads.classifier import Classifier
from bus_core.heads.spec import check_promotable
from bus_core.model.inference.scorer import distances
from bus_core.model.promotion import screening
from bus_core.reporting.findings.cautions import cautions as report_cautions
from bus_core.results.outcome import slug
from bus_core.thresholds.candidate import Candidate
from bus_core.thresholds.figures import Threshold, auc_estimate, rates, without_patients
from bus_core.thresholds.shipped import fit_threshold
from bus_core.tracking import writing
from bus_core.tracking.reading import TrainedHead
from bus_core.tracking.tracker import Tracker
from bus_core.utils.progress import track
from bus_core.utils.text import count, series


def assemble(
    tracker: Tracker,
    trained: TrainedHead,
    candidate: Candidate,
    fingerprints: TrainingFingerprints,
    backbones: Path,
    sensitivity: float | None,
) -> tuple[ModelFiles, Threshold | None, list[Tensor]]:
    """The model, its threshold if its decisions use one, and each fold's embeddings of the study's scans.

    The pretrained weights are copied into `backbones`. A `sensitivity` that the cases cannot support is refused.
    """
    scans, facts, target = candidate.scans, candidate.comparison.facts, candidate.target
    if sensitivity and not target.is_binary:
        raise BusError("A model of more than two classes calls the most probable one. Leave out --sensitivity.")
    encoder, kind = EncoderSpec.model_validate(trained.encoder).export(backbones), trained.rows[0].kind
    check_promotable(kind, trained.rows[0].fitted_settings or {})
    validation, record = candidate.scores("validation", frames=True), TrainingRecord([], [])
    folds, states, embeddings, nearest, learned = [], [], [], [], set()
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
        slope, intercept = candidate.calibration[number]
        folds.append(FoldModel(number=number, settings=settings, slope=slope, intercept=intercept))
        states.append({f"head.{name}": value for name, value in head.items()} | _encoder_state(download, encoder))
        embeddings.append(embedded)
        if number == 1:  # A model checks a picture with its first fold's encoder.
            tokens = stored.get("scan_tokens")
        record.labels.append(dict(zip(train["scan"], train["label"].tolist(), strict=True)))
        record.embeddings.append(reference)
        learned |= {*stored["train"].tolist(), *stored["validation"].tolist()}

    aim, rows = sensitivity or facts.sensitivity, sorted(learned)
    fitted = fit_threshold(tracker, trained, candidate, aim) if target.positive else None
    threshold = fitted if target.is_binary else None
    if threshold and sensitivity:
        threshold.check_supported(target.positive)
    ultrasound, limit = dict[str, Tensor](), None
    if tokens is not None:
        ultrasound, limit = screening.ultrasound_check(tokens[rows], scans.iloc[rows])
    measured = _card_figures(candidate, threshold, encoder)
    cut, figures, notes = screening.lesion_cut(candidate)
    measured.figures.extend(figures)
    measured.cautions.extend(notes)
    params = trained.runs[0].data.params
    manifest = Manifest(
        **facts.cohort.model_dump(include={"classes", "positive", "organ", "frames", "sources"}),
        learned_from_clips=bool((candidate.scans["clip"] != "").any()),
        study=Study.model_validate(trained.study, from_attributes=True),
        encoder=encoder.model_dump(),
        fine_tuning={name.partition(".")[2]: params[name] for name in params if name.startswith("fine_tuning.")},
        head=candidate.head,
        kind=kind,
        widths=widths,
        folds=folds,
        threshold=fitted.value if fitted and fitted.cases else facts.threshold,
        sensitivity=aim,
        familiar_distance=screening.familiar_distance(torch.cat(nearest).numpy()),
        ultrasound_limit=limit,
        withholds=True,
        lesion_cut=cut,
        measured=measured,
    )
    return (
        ModelFiles(manifest, backbones, states, record, fingerprints.arrays, ultrasound=ultrasound),
        threshold,
        embeddings,
    )


def read_fingerprints(
    tracker: Tracker, comparison: str, trained: TrainedHead | None = None
) -> tuple[TrainingFingerprints, list[str] | None]:
    """The fingerprints of a comparison's scans and patients, and of the unlabelled nodes of a `trained` head's graph.

    Also returns the keys of the patients that came from the project's local record, or None if that record is not here.
    """
    if not (runs := tracker.search(comparison=comparison, memory="true")):
        raise BusError("The run that held the scans' signatures was deleted. Repeat the study; its jobs are reused.")
    name, studies = writing.MEMORY, tracker.search(comparison=comparison, patients="local")
    has_nodes = trained and any(note.is_a(cautions.study.unlabelled_nodes) for note in trained.study.notes)
    if trained and has_nodes and "graph" in (trained.rows[0].fitted_settings or {}):
        name, runs = writing.GRAPH_MEMORY, [tracker.client.get_run(trained.study.run_id)]
        studies.sort(key=lambda run: run.info.run_id != trained.study.run_id)
    fingerprints = TrainingFingerprints(stored_arrays.load(tracker.download(runs[0], name)))
    identities = next(filter(None, (known_identities(run.info.run_id) for run in studies)), {})
    keys = sorted({key for scan in fingerprints.scan_ids for key in identities.get(scan, ())})
    patients = None if studies and not identities else keys
    return fingerprints.with_patients(patients), patients


def _check_head(classifier: Classifier, embeddings: Tensor, recorded: pd.DataFrame, head: str) -> None:
    """On another processor, rounding may change the neighbours of a few scans, but not of many."""
    if np.isclose(classifier.predict(embeddings), probabilities_of(recorded), rtol=0, atol=1e-3).mean() < 0.9:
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


def _card_figures(candidate: Candidate, threshold: Threshold | None, encoder: EncoderSpec) -> CardFigures:
    facts, target, test = candidate.comparison.facts, candidate.target, candidate.scores("test")
    classes = series(f"{(test['label'] == label).sum()} {name}" for label, name in enumerate(target.classes))
    method = (
        f"Measured on {count(len(test), 'test scan')} ({classes}) in {count(test['group'].nunique(), 'group')}, by "
        f"{Design.of(facts).name}, with 95% intervals. Each was scored by the model of the fold that tested it, not "
        "by the ensemble."
    )
    if (test["clip"] != "").any():
        method += " A clip counts as one scan."
    notes = [*report_cautions(candidate.comparison), *without_patients(candidate.scans, facts.cohort.sources)]
    if not threshold:
        more = candidate.test_figure("f1", "macro F1"), candidate.test_figure("balanced_accuracy", "balanced accuracy")
        figures = [*filter(None, [candidate.test_auc, *more]), *candidate.class_sensitivities().values()]
        rule = "The decision is the most probable class."
        return CardFigures(figures=figures, method=method, threshold=rule, cautions=notes)

    sources = [(name, rows) for name, rows in test.groupby("source") if rows["label"].nunique() > 1]
    figures = [auc_estimate(rows, f"AUC on {name}") for name, rows in sources] if len(sources) > 1 else []
    # Some sources' outlines nearly give the label away, and a pooled figure would hide that.
    if not (encoder.needs_mask and figures) and candidate.test_auc:
        figures.insert(0, candidate.test_auc)
    figures += rates(candidate.against_the_rest("test"), threshold.value)
    method += " The rates are at the model's threshold."
    if test["scan"].isin(threshold.scores["scan"]).any():
        method += (
            " Scans that one fold tests helped to set the threshold, so the rates are not an independent check of it; "
            "`bus evaluate` on new scans is one."
        )
    notes += threshold.cautions(target.positive)
    if left := threshold.sources_left_out:
        scans = f"the scans of {left} sources, each scored by a head that was trained without it, with a safety margin"
        if (encoder.is_fine_tuned or encoder.learns_from_masks) and not Design.of(facts).leaves_sources_out:
            notes.append(cautions.model.encoder_knew_sources("labels" if encoder.is_fine_tuned else "masks"))
    else:
        scans = "validation scans"
        notes.append(cautions.model.threshold_from_one_source())
    rule = threshold.describe(target.positive, scans)
    return CardFigures(figures=figures, method=method, threshold=rule, cautions=notes)
