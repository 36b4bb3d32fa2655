"""Scores one new scan. It needs its own folder and nothing else: no cache, training data or model hub."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from bus_core.config import CLASSES
from bus_core.encoders.inference import StoredEncoder, with_prefix
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate
from bus_core.heads.classifier import Classifier
from bus_core.model.familiarity import distances, is_blank
from bus_core.tracking.manifest import MANIFEST, MODEL_FORMAT, Manifest


@dataclass(frozen=True)
class Prediction:
    probability: float
    """Of malignancy: the mean of the folds' calibrated probabilities."""
    decision: str
    unfamiliar: bool
    by_fold: dict[int, float]
    """Each fold's probability before calibration, which is what its study recorded."""
    embeddings: list[Tensor]
    focus: np.ndarray | None
    """A grid over the whole scan, high where the encoder looked, if it was asked for and the encoder has one."""

    def row(self) -> dict[str, object]:
        folds = {f"fold_{fold}": value for fold, value in self.by_fold.items()}
        return {"probability": self.probability, "decision": self.decision, "unfamiliar": self.unfamiliar, **folds}


class Predictor:
    """The folds' models as an ensemble around one trunk."""

    def __init__(self, folder: Path) -> None:
        document = json.loads((folder / MANIFEST).read_bytes())
        if document["format"] > MODEL_FORMAT:
            raise BusError(f"The model is in format {document['format']}, which needs a newer bus-graph. Upgrade.")
        self.manifest = Manifest.model_validate(document)
        states = [load_file(folder / member.file) for member in self.manifest.members]
        self.encoder = StoredEncoder(self.manifest.encoder, folder, states)
        self.classifiers = [
            Classifier.restore(self.manifest.kind, member.settings, self.manifest.widths, with_prefix(state, "head."))
            for member, state in zip(self.manifest.members, states, strict=True)
        ]

    @property
    def columns(self) -> list[str]:
        return ["probability", "decision", "unfamiliar", *(f"fold_{member.fold}" for member in self.manifest.members)]

    @torch.inference_mode()
    def predict(self, pixels: np.ndarray, mask: np.ndarray | None = None, explain: bool = False) -> Prediction:
        """Scans are scored one by one, so not even rounding depends on their company."""
        encoded = self.encoder.encode(pixels, mask, explain=explain)
        by_fold, calibrated, nearest = {}, [], []
        for member, classifier, embedding in zip(
            self.manifest.members, self.classifiers, encoded.embeddings, strict=True
        ):
            by_fold[member.fold] = float(classifier.predict(embedding)[0])
            calibrated.append(calibrate(by_fold[member.fold], member.slope, member.intercept))
            nearest.append(float(distances(classifier, embedding).min()))
        probability = float(np.mean(calibrated))
        unfamiliar = is_blank(pixels) or bool(np.mean(nearest) > self.manifest.familiar_distance)
        decision = CLASSES[probability >= self.manifest.threshold]
        return Prediction(probability, decision, unfamiliar, by_fold, encoded.embeddings, encoded.focus)

    def neighbours(self, prediction: Prediction, count: int = 5) -> list[tuple[str, str]]:
        """Ids and labels of the nearest training scans of any fold."""
        found = [
            (distance, scan, CLASSES[label])
            for member, classifier, embedding in zip(
                self.manifest.members, self.classifiers, prediction.embeddings, strict=True
            )
            for distance, scan, label in zip(
                distances(classifier, embedding)[0].tolist(), member.scans, member.labels, strict=True
            )
        ]
        return list(dict.fromkeys((scan, label) for _, scan, label in sorted(found)))[:count]
