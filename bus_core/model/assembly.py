"""Puts a study's artifacts together into the folder of a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors import numpy as stored_arrays
from safetensors.torch import load, save

from bus_core.data.locations import known_identities
from bus_core.data.overlap import add_patients, scan_ids
from bus_core.encoders.spec import EncoderSpec
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate, fit_platt
from bus_core.heads.classifier import Classifier
from bus_core.heads.spec import check_promotable, stored_head
from bus_core.model.candidate import Candidate
from bus_core.model.card import NO_VARIANTS, measure
from bus_core.model.familiarity import distances, familiar_distance
from bus_core.model.left_out import left_out_scores
from bus_core.model.threshold import Threshold, choose_threshold
from bus_core.results.outcome import slug
from bus_core.tracking import writing
from bus_core.tracking.manifest import MEMORY, Manifest, Member
from bus_core.tracking.reading import TrainedHead
from bus_core.tracking.tracker import Tracker
from bus_core.utils.progress import track


def assemble(
    tracker: Tracker, trained: TrainedHead, candidate: Candidate, folder: Path, sensitivity: float | None
) -> tuple[Manifest, Threshold, list[torch.Tensor]]:
    """Write the weights into `folder`. Also returns each fold's embeddings of the study's scans.

    A `sensitivity` that the cases cannot support is refused.
    """
    scans, facts = candidate.comparison.scans, candidate.comparison.facts
    encoder, kind = EncoderSpec.model_validate(trained.encoder), trained.rows[0].kind
    encoder.check_promotable()
    check_promotable(kind, trained.rows[0].fitted_settings or {})
    validation, by_source = candidate.scores("validation"), facts.protocol == "leave-source-out"
    is_tuned = encoder.is_fine_tuned
    members, nearest, left_out, embedded = [], [], list[pd.DataFrame](), []
    for fold, run in track(list(enumerate(trained.runs, start=1)), "Joining the folds"):
        download, settings = partial(tracker.download, run), trained.rows[fold - 1].fitted_settings or {}
        stored = load(download("embeddings.safetensors"))
        widths, embeddings = stored["widths"].tolist(), stored["embeddings"]
        embedded.append(embeddings)
        head = load(download(f"weights/heads/{slug(candidate.head)}.safetensors"))
        head["reference"] = embeddings[stored["train"]]
        classifier = Classifier.restore(kind, settings, widths, head)
        nearest += [distances(classifier, rows).amin(1) for rows in embeddings[stored["validation"]].split(1024)]
        if not by_source:
            spec = stored_head(kind, settings)
            left_out += left_out_scores(scans, stored, spec, candidate.trained_in, facts.seed, is_tuned)

        own, train = validation[validation["fold"] == fold], scans.iloc[stored["train"].numpy()]
        _check_head(classifier, embeddings[pd.Index(scans["scan"]).get_indexer(own["scan"])], own, candidate.head)
        slope, intercept = fit_platt(own["label"], own["probability"])
        ids, labels = train["scan"].tolist(), train["label"].tolist()
        members.append(Member(fold=fold, settings=settings, slope=slope, intercept=intercept, scans=ids, labels=labels))
        state = {f"head.{name}": value for name, value in head.items()} | _encoder_state(download, encoder)
        (folder / members[-1].file).write_bytes(save(state))

    validation, test = _calibrated(validation, members), _calibrated(candidate.scores("test"), members)
    threshold, basis = _threshold(validation, [test] if by_source else left_out, sensitivity or facts.sensitivity)
    if sensitivity:
        threshold.check_supported(facts.cohort.classes[1])
    measured = measure(candidate, test, threshold, basis, encoder.needs_mask)
    if left_out and "variants" not in stored and any(part.variants > 1 for part in encoder.parts):
        measured.cautions.append(NO_VARIANTS)
    manifest = Manifest(
        encoder=encoder.export(folder),
        head=candidate.head,
        kind=kind,
        widths=widths,
        members=members,
        threshold=threshold.value,
        familiar_distance=familiar_distance(torch.cat(nearest).numpy()),
        study=trained.study.model_copy(update={"cohort": facts.cohort}),
        measured=measured,
        fine_tuning={
            name.removeprefix("fine_tuning."): value
            for name, value in trained.runs[0].data.params.items()
            if name.startswith("fine_tuning.")
        },
    )
    return manifest, threshold, embedded


def copy_memory(tracker: Tracker, comparison: str, folder: Path) -> list[str] | None:
    """Write the signatures of a comparison's scans and patients into `folder`.

    Returns the keys of the patients that came from the project's local record, or None if that record is not here.
    """
    if not (runs := tracker.search(comparison=comparison, memory="true")):
        raise BusError("The run that held the scans' signatures was deleted. Repeat the study; its jobs are reused.")
    memory = stored_arrays.load(tracker.download(runs[0], writing.MEMORY))
    studies = tracker.search(comparison=comparison, patients="local")
    identities = next(filter(None, (known_identities(run.info.run_id) for run in studies)), {})
    keys = sorted({key for scan in scan_ids(memory) for key in identities.get(scan, ())})
    if is_lost := bool(studies) and not identities:
        memory["lacks_patients"] = np.ones(1, np.uint8)
    stored_arrays.save_file(add_patients(memory, keys), folder / MEMORY)
    return None if is_lost else keys


def _check_head(classifier: Classifier, embeddings: torch.Tensor, recorded: pd.DataFrame, head: str) -> None:
    """On another processor, rounding may change the neighbours of a few scans, but not of many."""
    if np.isclose(classifier.predict(embeddings), recorded["probability"], rtol=0, atol=1e-3).mean() < 0.9:
        raise BusError(
            f"The head {head} no longer gives the scores that its study recorded: its class has changed, or it keeps "
            "what it learned outside state_dict(). Repeat the study; bus_core.heads.check_head tests a class."
        )


def _encoder_state(download: Callable[[str], bytes], encoder: EncoderSpec) -> dict[str, torch.Tensor]:
    return {
        f"encoder-{number}.{name}": value
        for number, part in enumerate(encoder.parts)
        if part.learns
        for name, value in load(download(f"weights/encoder-{number}.safetensors")).items()
    }


def _calibrated(scores: pd.DataFrame, members: list[Member]) -> pd.DataFrame:
    slope, intercept = np.array([(member.slope, member.intercept) for member in members])[scores["fold"] - 1].T
    return scores.assign(probability=calibrate(scores["probability"], slope, intercept))


def _threshold(validation: pd.DataFrame, left_out: list[pd.DataFrame], target: float) -> tuple[Threshold, str]:
    """The threshold, and in words the scans that it was set on."""
    inside, outside = _mean_of_folds(validation), _mean_of_folds(pd.concat([validation[:0], *left_out]))
    sources = outside.loc[outside["label"] == 1, "source"].nunique()
    if sources < 2:
        return choose_threshold(inside, target), "validation scans"
    threshold = choose_threshold(outside, target, left_out=True)
    # Heads trained on fewer sources give less extreme scores, so the margin must hold on the model's own scores too.
    ceiling = choose_threshold(inside, target, left_out=True).value
    basis = f"the scans of {sources} sources, each scored by a head that was trained without it, with a safety margin"
    return replace(threshold, value=min(threshold.value, ceiling)), basis


def _mean_of_folds(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.groupby(["scan", "label", "group", "source"], as_index=False).agg({"probability": "mean"})
