"""Scores one new scan. It needs its own folder and nothing else: no cache, training data or model hub."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from bus_core.data.entry import CLASSES
from bus_core.encoders.base import Features, build_encoder
from bus_core.encoders.device import device, mixed_precision
from bus_core.encoders.embedding import TOPS
from bus_core.encoders.views import VIEWS
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate
from bus_core.heads.classifier import Classifier
from bus_core.model.familiarity import distances, is_blank
from bus_core.model.manifest import MANIFEST, MODEL_FORMAT, Manifest, Member, backbone_file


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
        self.parts = self.manifest.encoder.parts
        self.encoders = {
            (backbone, weights): build_encoder(backbone, folder / backbone_file(weights) if weights else None).to(
                device()
            )
            for backbone, weights in {(part.backbone, part.weights) for part in self.parts}
        }
        self.members = [self._load(member, load_file(folder / member.file)) for member in self.manifest.members]

    @property
    def columns(self) -> list[str]:
        return ["probability", "decision", "unfamiliar", *(f"fold_{member.fold}" for member in self.manifest.members)]

    @torch.inference_mode()
    def predict(self, pixels: np.ndarray, mask: np.ndarray | None = None, explain: bool = False) -> Prediction:
        """Scans are scored one by one, so not even rounding depends on their company."""
        features = self._features(pixels, mask)
        shared: dict[int, Tensor] = {}
        by_fold, calibrated, embeddings, nearest = {}, [], [], []
        for member, (tops, classifier) in zip(self.manifest.members, self.members, strict=True):
            for number, part in enumerate(self.parts):
                if part.mode != "frozen" or number not in shared:
                    shared[number] = tops[number](features[number]).cpu()
            embeddings.append(torch.cat(list(shared.values()), 1))
            by_fold[member.fold] = float(classifier.predict(embeddings[-1])[0])
            calibrated.append(calibrate(by_fold[member.fold], member.slope, member.intercept))
            nearest.append(float(distances(classifier, embeddings[-1]).min()))
        probability = float(np.mean(calibrated))
        unfamiliar = is_blank(pixels) or bool(np.mean(nearest) > self.manifest.familiar_distance)
        decision = CLASSES[probability >= self.manifest.threshold]
        return Prediction(
            probability, decision, unfamiliar, by_fold, embeddings, self._focus(features) if explain else None
        )

    def neighbours(self, prediction: Prediction, count: int = 5) -> list[tuple[str, str]]:
        """Ids and labels of the nearest training scans of any fold."""
        found = [
            (distance, scan, CLASSES[label])
            for member, (_, classifier), embedding in zip(
                self.manifest.members, self.members, prediction.embeddings, strict=True
            )
            for distance, scan, label in zip(
                distances(classifier, embedding)[0].tolist(), member.scans, member.labels, strict=True
            )
        ]
        return list(dict.fromkeys((scan, label) for _, scan, label in sorted(found)))[:count]

    def _focus(self, features: list[Features]) -> np.ndarray | None:
        for number, part in enumerate(self.parts):
            grids = [tops[number].focus(features[number]) for tops, _ in self.members]
            if part.view == "whole" and grids[0] is not None:
                return torch.cat(grids).mean(0).cpu().numpy()
        return None

    def _features(self, pixels: np.ndarray, mask: np.ndarray | None) -> list[Features]:
        if self.manifest.encoder.needs_mask:
            if mask is None:
                raise BusError("This model needs the lesion's mask. Give one for the scan.")
            if mask.shape != pixels.shape or not mask.any():
                raise BusError("The mask is empty, or not of the scan's size. Give a mask that outlines the lesion.")
        trunks = {}
        for backbone, weights, view in {(part.backbone, part.weights, part.view) for part in self.parts}:
            prepared = torch.from_numpy(VIEWS[view](pixels, mask))[None].to(device())
            with mixed_precision():
                output = self.encoders[backbone, weights].trunk(prepared)
            trunks[backbone, weights, view] = {name: values.float() for name, values in output.items()}
        return [trunks[part.backbone, part.weights, part.view] for part in self.parts]

    def _load(self, member: Member, state: dict[str, Tensor]) -> tuple[list, Classifier]:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

        tops = []
        for number, part in enumerate(self.parts):
            tops.append(TOPS[part.mode](self.encoders[part.backbone, part.weights]).to(device()).eval())
            tops[-1].restore(under(f"encoder-{number}."))
        return tops, Classifier.restore(self.manifest.kind, member.settings, self.manifest.widths, under("head."))
