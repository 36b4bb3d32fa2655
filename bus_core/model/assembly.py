"""Puts a study's artifacts together into the folder of a model."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save

from bus_core.encoders.base import build_encoder
from bus_core.encoders.spec import EncoderSpec
from bus_core.encoders.weights import exact_weights
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate, choose_threshold, fit_platt
from bus_core.evaluation.comparison import Facts
from bus_core.heads.catalogue import Settings
from bus_core.heads.classifier import Classifier
from bus_core.model.candidate import Candidate
from bus_core.model.familiarity import distances, familiar_distance
from bus_core.model.manifest import MANIFEST, MEMORY, Manifest, Member, backbone_file
from bus_core.study.outcome import slug
from bus_core.tracking import records
from bus_core.tracking.recorded import Recorded
from bus_core.tracking.tracker import Tracker


def assemble(
    tracker: Tracker, recorded: Recorded, candidate: Candidate, folder: Path, sensitivity: float | None
) -> Manifest:
    whole = (share for share in recorded.shares if share.is_whole)
    share = next(share for share in whole if share.encoder == candidate.encoder and candidate.head in share.heads)
    scans = recorded.comparison.scans
    encoder = EncoderSpec.model_validate(share.study["encoders"][candidate.encoder]["spec"])
    members, labels, calibrated, nearest = [], [], [], []
    for fold, run in enumerate(share.jobs, start=1):
        assert run
        heads = recorded.results[run.info.run_id]["tables"]["heads"]
        row = heads["head"].index(candidate.head)
        kind, settings = heads["kind"][row], Settings(**heads["fitted_settings"][row])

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
        encoder=_with_weights(encoder, folder),
        head=candidate.head,
        kind=kind,
        widths=widths,
        members=members,
        threshold=choose_threshold(np.concatenate(labels), np.concatenate(calibrated), sensitivity),
        familiar_distance=familiar_distance(torch.cat(nearest).numpy()),
        study=Facts(**share.study["facts"]),
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    (folder / MEMORY).write_bytes(_memory(tracker, recorded))
    return manifest


def _with_weights(encoder: EncoderSpec, folder: Path) -> EncoderSpec:
    """Copy the pretrained weights in, and forget where on this machine they came from."""
    parts = []
    for part in encoder.parts:
        if part.weights and not (file := folder / backbone_file(part.weights)).exists():
            model = build_encoder(part.backbone, exact_weights(part.backbone, part.weights)).get_submodule("model")
            file.write_bytes(save({name: value.contiguous() for name, value in model.state_dict().items()}))
        backbone = part.backbone.model_copy(update={"file": Path(part.backbone.file).name})
        parts.append(part.model_copy(update={"backbone": backbone}))
    return encoder.model_copy(update={"parts": tuple(parts)})


def _memory(tracker: Tracker, recorded: Recorded) -> bytes:
    runs = tracker.search(comparison=recorded.anchor.data.tags["bus.comparison"], memory="true")
    if not runs:
        raise BusError("The run that held the scans' signatures was deleted. Repeat the study; its jobs are reused.")
    return tracker.download(runs[0], records.MEMORY)
