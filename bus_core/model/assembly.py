"""Puts a study's artifacts together into the folder of a model."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from bus_core.encoders.inference import store_weights
from bus_core.encoders.spec import EncoderSpec
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate, choose_threshold, fit_platt
from bus_core.heads.classifier import Classifier
from bus_core.model.candidate import Candidate
from bus_core.model.familiarity import distances, familiar_distance
from bus_core.results.outcome import slug
from bus_core.tracking import writing
from bus_core.tracking.manifest import MANIFEST, MEMORY, Manifest, Member
from bus_core.tracking.reading import Recorded
from bus_core.tracking.tracker import Tracker


def assemble(
    tracker: Tracker, recorded: Recorded, candidate: Candidate, folder: Path, sensitivity: float | None
) -> Manifest:
    trained = recorded.trained(candidate.encoder, candidate.head)
    scans = recorded.comparison.scans
    encoder = EncoderSpec.model_validate(trained.encoder)
    members, labels, calibrated, nearest = [], [], [], []
    for fold, (run, row) in enumerate(zip(trained.runs, trained.rows, strict=True), start=1):
        kind, settings = row.kind, row.fitted_settings or {}
        embedded = load(tracker.download(run, "embeddings.safetensors"))
        widths, embeddings = embedded["widths"].tolist(), embedded["embeddings"]
        head = load(tracker.download(run, f"weights/heads/{slug(candidate.head)}.safetensors"))
        head["reference"] = embeddings[embedded["train"]]
        state = {f"head.{name}": value for name, value in head.items()}
        for number, part in enumerate(encoder.parts):
            if part.mode != "frozen":
                learned = load(tracker.download(run, f"weights/encoder-{number}.safetensors"))
                state |= {f"encoder-{number}.{name}": value for name, value in learned.items()}

        validation = candidate.validation[candidate.validation["fold"] == fold]
        slope, intercept = fit_platt(validation["label"], validation["probability"])
        labels.append(validation["label"])
        calibrated.append(calibrate(validation["probability"], slope, intercept))
        classifier = Classifier.restore(kind, settings, widths, head)
        nearest += [distances(classifier, rows).amin(1) for rows in embeddings[embedded["validation"]].split(1024)]
        train = scans.iloc[embedded["train"].numpy()]
        members.append(
            Member(
                fold=fold,
                settings=settings,
                slope=slope,
                intercept=intercept,
                scans=train["scan"].tolist(),
                labels=train["label"].tolist(),
            )
        )
        (folder / members[-1].file).write_bytes(save(state))

    manifest = Manifest(
        encoder=store_weights(encoder, folder),
        head=candidate.head,
        kind=kind,
        widths=widths,
        members=members,
        threshold=choose_threshold(np.concatenate(labels), np.concatenate(calibrated), sensitivity),
        familiar_distance=familiar_distance(torch.cat(nearest).numpy()),
        study=trained.study,
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    (folder / MEMORY).write_bytes(_memory(tracker, recorded))
    return manifest


def _memory(tracker: Tracker, recorded: Recorded) -> bytes:
    runs = tracker.search(comparison=recorded.anchor.data.tags["bus.comparison"], memory="true")
    if not runs:
        raise BusError("The run that held the scans' signatures was deleted. Repeat the study; its jobs are reused.")
    return tracker.download(runs[0], writing.MEMORY)
