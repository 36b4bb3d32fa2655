"""Scores one new scan. It needs a model's files and nothing else: no cache, training data or model hub."""

import threading
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import is_id, patient_key
from bus_core.encoders.inference import StoredEncoder
from bus_core.encoders.parts import EncoderSpec
from bus_core.encoders.pipeline import with_prefix
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate
from bus_core.formats.model_files import ModelFiles
from bus_core.heads.classifier import Classifier
from bus_core.model.inference.prediction import Prediction, Result
from bus_core.model.inference.reading import (
    AnyBox,
    Picture,
    box_in_region,
    file_of,
    read_frame,
    read_outline,
    region_of,
)
from bus_core.runtime import Device
from bus_core.targets import Target

BLANK_SHARE = 0.98
UNUSED_MASK = "This model takes no mask, so the given mask did not change the score."
NO_RECORD = "The model has no record of its training scans, so it cannot tell whether the picture is like them."
_LOCK = threading.Lock()
"""One for all models: PyTorch crashes when two threads use an Apple GPU at once."""


class Ensemble:
    """The folds' models around one shared trunk. Threads may share it."""

    def __init__(self, files: ModelFiles, device: Device) -> None:
        self.manifest, self.record, self.device = files.manifest, files.record, device
        self.classes, self.threshold = self.manifest.classes, self.manifest.threshold
        self.measured = self.manifest.measured
        """The figures and cautions of the model card."""
        self.encoder = EncoderSpec.model_validate(self.manifest.encoder.model_dump())
        self.target, self._probe = Target(self.manifest.classes), files.probe
        kind, widths = self.manifest.kind, self.manifest.widths
        with _LOCK:
            self._networks = StoredEncoder(self.encoder, files.backbones, files.folds, device)
        self.classifiers = []
        for index, (fold, state) in enumerate(zip(self.manifest.folds, files.folds, strict=True)):
            head = with_prefix(state, "head.") | ({"reference": self.record.embeddings[index]} if self.record else {})
            self.classifiers.append(Classifier.restore(kind, fold.settings, widths, head, self.target))

    @property
    def fingerprints(self) -> TrainingFingerprints | None:
        """Recognises all scans and patients that the model has learned from. None without a training record."""
        return self.record and TrainingFingerprints(self.record.adapted_fingerprints or self.record.fingerprints)

    @property
    def outputs(self) -> dict[str, str]:
        """The columns of a table of predictions, with their MLflow types."""
        folds = {f"fold_{fold.number}": "double" for fold in self.manifest.folds}
        found = {"lesion_found": "boolean"} if self.encoder.finds_lesion else {}
        columns = {"probability": "double", "decision": "string", "unfamiliar": "boolean", **folds, **found}
        return columns | {"remarks": "string", "error": "string"}

    def predict(
        self,
        scan: Picture,
        mask: Picture | Sequence[Picture | Box] | None = None,
        box: AnyBox | None = None,
        columns: Mapping[str, object] = {},
        explain: bool = False,
    ) -> Prediction:
        """Score one scan. It uses a batch of one, so a score does not depend on other inputs.

        Args:
            scan: A path, a file's bytes, or pixels of shape (height, width) or (height, width, 3).
            mask: The lesion's outline in any of these forms, or a list of them. Read only if the model needs it.
            box: x0, y0, x1, y1 around the lesion, in pixels of the whole picture. It replaces the lesion finder.
            columns: A value for each sheet column that the model takes, such as `{"age": 54}`. "" is a gap.
            explain: Also work out where the encoder looked.

        Example:
            model.predict("scan.dcm", box=(10, 20, 110, 90)).probability
        """
        encoder = self.encoder
        if missing := [name for name in encoder.columns if name not in columns]:
            raise BusError(
                f"This model needs the value of `{missing[0]}`. Give it in a sheet, with --value {missing[0]}=VALUE, "
                "or in `columns`. An empty value means that it is unknown."
            )
        frame = read_frame(scan)
        pixels = frame.pixels()
        outline = read_outline(mask, scan, frame) if encoder.needs_mask and mask is not None else None
        inside = None if box is None else box_in_region(box, frame)
        values = {name: "" if pd.isna([columns[name]])[0] else str(columns[name]) for name in encoder.columns}
        with _LOCK:
            encoded = self._networks.encode(pixels, outline, inside, values, explain)
            probability, by_fold = self.score(encoded.embeddings)
        remarks = [f"{remark[0].upper()}{remark[1:]}. {remark.advice}" for remark in frame.remarks]
        if mask is not None and not encoder.needs_mask:
            remarks.append(UNUSED_MASK + (" To say where the lesion is, give a box." if encoder.finds_lesion else ""))
        if not self.record:
            remarks.append(NO_RECORD)
        return Prediction(
            probability=probability,
            threshold=self.threshold,
            classes=self.classes,
            unfamiliar=_is_blank(pixels) or self._is_far_from_known_scans(encoded.embeddings),
            by_fold=by_fold,
            file=file_of(scan),
            lesion_found=None if encoded.lesion is None else bool(encoded.lesion.any()),
            remarks=(*remarks, *encoded.remarks),
            patient=patient_key(frame.patient) if is_id(frame.patient) else "",
            exam=frame.study,
            lesion=encoded.lesion,
            region=region_of(frame),
            size=frame.picture.size,
            focus=encoded.focus,
            embeddings=encoded.embeddings,
        )

    @torch.inference_mode()
    def score(self, embeddings: list[Tensor]) -> tuple[float, dict[int, float]]:
        """One scan's probability, and each fold's before calibration. Each embedding has the shape (1, width)."""
        by_fold = {
            fold.number: float(classifier.predict(embedding)[0])
            for fold, classifier, embedding in zip(self.manifest.folds, self.classifiers, embeddings, strict=True)
        }
        probability = self.mean_of_folds(by_fold)
        if self._probe and (adaptation := self.manifest.adaptation):
            correction = float(self.directions(embeddings, self._probe["centre"])[0] @ self._probe["weight"])
            probability = float(calibrate(probability, adaptation.slope, adaptation.intercept + correction))
        return probability, by_fold

    def mean_of_folds(self, by_fold: Mapping[int, float]) -> float:
        """The mean of the folds' calibrated probabilities: the score before any adaptation."""
        return float(np.mean([calibrate(by_fold[f.number], f.slope, f.intercept) for f in self.manifest.folds]))

    def directions(self, embeddings: Sequence[Tensor] | Tensor, centre: Tensor) -> Tensor:
        """Unit vectors of shape (scans, folds * width): where each scan lies from the centre, in z-scores."""
        parts = [
            normalize((classifier.standardise(rows) - classifier.standardise(mean)).double())
            for classifier, rows, mean in zip(self.classifiers, embeddings, centre, strict=True)
        ]
        return torch.cat(parts, 1) / len(parts) ** 0.5

    def table(self, results: Iterable[Result]) -> pd.DataFrame:
        """A row of `outputs` for each result. An empty cell is None, because NaN is not valid in JSON."""
        rows = [{"error": str(result)} if isinstance(result, BusError) else result.row() for result in results]
        table = pd.DataFrame(rows, columns=list(self.outputs))
        return table.astype(object).where(table.notna(), None) if table["probability"].isna().any() else table

    def _is_far_from_known_scans(self, embeddings: list[Tensor]) -> bool:
        if not self.record:
            return False
        local, nearest = self.record.local_embeddings, []
        for fold, (classifier, embedding) in enumerate(zip(self.classifiers, embeddings, strict=True)):
            known = [classifier.reference] if local is None else [classifier.reference, local[fold]]
            nearest.append(min(float(distances(classifier, embedding, rows).min()) for rows in known))
        return bool(np.mean(nearest) > self.manifest.familiar_distance)


def distances(classifier: Classifier, embeddings: Tensor, known: Tensor) -> Tensor:
    """Shape (embeddings, known): the root mean square difference of each pair, in the classifier's z-scores."""
    return torch.cdist(classifier.standardise(embeddings), classifier.standardise(known)) / known.shape[1] ** 0.5


def _is_blank(pixels: np.ndarray) -> bool:
    """Nearly all of the frame is one grey. Scans have black margins, so no distance can be trusted to see this."""
    return bool(np.bincount(pixels.ravel()).max() > BLANK_SHARE * pixels.size or pixels.std() < 2)
