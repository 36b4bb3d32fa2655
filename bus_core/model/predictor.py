"""Scores new scans. It needs its own folder and nothing else: no cache, training data or model hub."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors import numpy as stored_arrays
from safetensors.torch import load, load_file
from torch import Tensor

from bus_core.data.io.annotations import Box
from bus_core.data.patients import is_id, patient_key
from bus_core.encoders.inference import StoredEncoder
from bus_core.encoders.pipeline import with_prefix
from bus_core.errors import BusError, explaining_os_errors
from bus_core.evaluation.calibration import calibrate
from bus_core.heads.classifier import Classifier
from bus_core.model.familiarity import distances, is_blank
from bus_core.model.local import LOCAL, LocalScans
from bus_core.model.prediction import Prediction, combine
from bus_core.model.reading import AnyBox, Picture, box_in_region, file_of, read_frame, read_outline, region_of
from bus_core.model.self_check import check
from bus_core.runtime import Device
from bus_core.tracking.download import stored_model
from bus_core.tracking.manifest import MEMORY, Manifest, Measured
from bus_core.utils.folders import expanded

UNUSED_MASK = "This model takes no mask, so the given mask did not change the score."
_LOCK = threading.Lock()
"""One for all models: PyTorch crashes when two threads use an Apple GPU at once."""


@explaining_os_errors()
def load_model(uri: str | os.PathLike[str], device: str = "") -> "Predictor":
    """The model at `models:/NAME@champion`, `models:/NAME/3` or in a folder. Its stored code is not run.

    `device` is `cpu`, `cuda`, `cuda:1` or `mps`. It holds for this model alone.
    """
    chosen = Device.choose(device)
    with stored_model(str(uri)) as model:
        return Predictor(*model, device=chosen)


class Predictor:
    """The folds' models as an ensemble around one trunk. Threads may share it."""

    def __init__(
        self, folder: Path, name: str = "model", version: str = "", checked: bool = True, device: Device | None = None
    ) -> None:
        self.name, self.version = name, version
        """As registered. A model from a folder has the folder's name, and no version."""
        try:
            self.manifest = manifest = Manifest.read(folder)
            self.memory = stored_arrays.load((folder / MEMORY).read_bytes())
            """Signatures of the scans and patients that it has seen, for `data.overlap`."""
            states = [load_file(folder / member.file) for member in manifest.members]
            with _LOCK:
                self.encoder = StoredEncoder(manifest.encoder, folder, states, device or Device.choose())
            self.classifiers = [
                Classifier.restore(manifest.kind, member.settings, manifest.widths, with_prefix(state, "head."))
                for member, state in zip(manifest.members, states, strict=True)
            ]
            self.local = LocalScans(**load((folder / LOCAL).read_bytes())) if manifest.adaptation else None
            if checked and manifest.format > 1:
                check(self, folder)
        except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BusError(
                f"The model cannot be loaded ({cause}). Copy its folder again, or promote it anew."
            ) from error

    @property
    def title(self) -> str:
        """The URI of its version. It may be published, so it never holds a path."""
        return f"models:/{self.name}/{self.version}" if self.version else "a model from a folder"

    @property
    def classes(self) -> tuple[str, str]:
        """The names of the negative and the positive class."""
        return self.manifest.study.cohort.classes

    @property
    def threshold(self) -> float:
        return self.manifest.threshold

    @property
    def measured(self) -> Measured | None:
        """The figures and cautions of the model card; None for a model in format 1."""
        return self.manifest.measured

    @property
    def uses_neighbours(self) -> bool:
        """Whether a score depends on the nearest training scans."""
        return self.classifiers[0].uses_neighbours

    @property
    def finds_lesion(self) -> bool:
        """Whether it outlines the lesion, and so takes a box."""
        return self.manifest.encoder.finds_lesion

    @property
    def columns(self) -> list[str]:
        """The headers of a table of its predictions."""
        return list(self.manifest.outputs)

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
        """
        encoder = self.manifest.encoder
        if box is not None and not self.finds_lesion:
            raise BusError(f"The encoder {encoder.name} does not look for the lesion, so it takes no box. Give none.")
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
            encoded = self.encoder.encode(pixels, outline, inside, values, explain)
            probability, by_fold = self.score(encoded.embeddings)
        nearest = self._distance_to_known_scans(encoded.embeddings)
        remarks = [f"{remark[0].upper()}{remark[1:]}. {remark.advice}" for remark in frame.remarks]
        if mask is not None and not encoder.needs_mask:
            remarks.append(UNUSED_MASK + (" To say where the lesion is, give a box." if self.finds_lesion else ""))
        return Prediction(
            probability=probability,
            threshold=self.threshold,
            classes=self.classes,
            unfamiliar=is_blank(pixels) or nearest > self.manifest.familiar_distance,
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

    def predict_files(self, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> pd.DataFrame:
        """The table of `bus predict` for files, folders or sheets: `file`, `label` where it is known, and `columns`."""
        from bus_core.model.batch import Batch

        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        batch = Batch(self, [expanded(path) for path in paths])
        return batch.table(batch.answers(batch.score()))

    def combine(self, predictions: Iterable[Prediction]) -> Prediction:
        """One answer for the views of one lesion: the mean of their logits, at the same threshold.

        Scans whose DICOM files name different patients are refused.
        """
        return combine(predictions)

    def neighbours(self, prediction: Prediction, count: int = 5) -> list[tuple[str, str]]:
        """Ids and class names of the nearest training scans of any fold."""
        found = [
            (distance, scan, self.classes[label])
            for member, classifier, embedding in zip(
                self.manifest.members, self.classifiers, prediction.embeddings, strict=True
            )
            for distance, scan, label in zip(
                distances(classifier, embedding)[0].tolist(), member.scans, member.labels, strict=True
            )
        ]
        return list(dict.fromkeys((scan, label) for _, scan, label in sorted(found)))[:count]

    @torch.inference_mode()
    def score(self, embeddings: list[Tensor]) -> tuple[float, dict[int, float]]:
        """From one scan's embeddings to its probability, and to each fold's before calibration."""
        by_fold = {
            member.fold: float(classifier.predict(embedding)[0])
            for member, classifier, embedding in zip(self.manifest.members, self.classifiers, embeddings, strict=True)
        }
        probability = self.ensemble(by_fold)
        if self.local and (adaptation := self.manifest.adaptation):
            correction = self.local.correction(self.classifiers, embeddings)
            probability = float(calibrate(probability, adaptation.slope, adaptation.intercept + correction))
        return probability, by_fold

    def ensemble(self, by_fold: Mapping[int, float]) -> float:
        """The mean of the folds' calibrated probabilities: the score before any adaptation."""
        return float(np.mean([calibrate(by_fold[m.fold], m.slope, m.intercept) for m in self.manifest.members]))

    def _distance_to_known_scans(self, embeddings: list[Tensor]) -> float:
        nearest = []
        for fold, (classifier, embedding) in enumerate(zip(self.classifiers, embeddings, strict=True)):
            known = [classifier.reference, *([self.local.embeddings[fold]] if self.local else [])]
            nearest.append(min(float(distances(classifier, embedding, rows).min()) for rows in known))
        return float(np.mean(nearest))

    def __repr__(self) -> str:
        title = f"{self.name}, version {self.version}" if self.version else self.name
        return (
            f"<Model {title}: {self.manifest.encoder.name} with {self.manifest.head}, threshold {self.threshold:.3f}>"
        )
