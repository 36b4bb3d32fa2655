"""Scores new scans. It needs its own folder and nothing else: no cache, training data or model hub."""

import json
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors import numpy as stored_arrays
from safetensors.torch import load_file
from scipy.special import expit

from bus_core.encoders.inference import StoredEncoder, with_prefix
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate, logits
from bus_core.heads.classifier import Classifier
from bus_core.model.familiarity import distances, is_blank
from bus_core.model.prediction import Prediction
from bus_core.model.reading import Picture, box_in_region, file_of, origin_of, read_frame, read_outline
from bus_core.tracking.manifest import MANIFEST, MEMORY, MODEL_FORMAT, Manifest, Measured

_LOCK = threading.Lock()
"""One for all models: PyTorch crashes when two threads use an Apple GPU at once."""


def load_model(uri: str | os.PathLike[str]) -> "Predictor":
    """The model at `models:/NAME@champion`, `models:/NAME/3` or in a folder. Its stored code is not run."""
    from bus_core.tracking.registry import model_folder, registered_as

    name, version = registered_as(str(uri))
    # By its version, because the alias may move in between.
    with model_folder(f"models:/{name}/{version}" if version else str(uri)) as folder:
        return Predictor(folder, name, version)


class Predictor:
    """The folds' models as an ensemble around one trunk. Threads may share it."""

    def __init__(self, folder: Path, name: str = "model", version: str = "") -> None:
        document = json.loads((folder / MANIFEST).read_bytes())
        if document["format"] > MODEL_FORMAT:
            raise BusError(f"The model is in format {document['format']}, which needs a newer bus-graph. Upgrade.")
        self.manifest = Manifest.model_validate(document)
        self.name, self.version = name, version
        """As registered. A model from a folder has the folder's name, and no version."""
        self.memory = stored_arrays.load((folder / MEMORY).read_bytes())
        """Signatures of the scans and patients that it has seen, for `data.overlap`."""
        states = [load_file(folder / member.file) for member in self.manifest.members]
        with _LOCK:
            self.encoder = StoredEncoder(self.manifest.encoder, folder, states)
        self.classifiers = [
            Classifier.restore(self.manifest.kind, member.settings, self.manifest.widths, with_prefix(state, "head."))
            for member, state in zip(self.manifest.members, states, strict=True)
        ]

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
        return self.manifest.kind == "knn" or bool(self.manifest.members[0].settings.get("graph"))

    @property
    def finds_lesion(self) -> bool:
        """Whether it outlines the lesion, and so takes a box."""
        return self.manifest.encoder.learns_from_masks

    @property
    def columns(self) -> list[str]:
        """The headers of a table of its predictions."""
        folds = [f"fold_{member.fold}" for member in self.manifest.members]
        return ["probability", "decision", "unfamiliar", *folds, *["lesion_found"] * self.finds_lesion, "remarks"]

    def predict(
        self,
        scan: Picture,
        mask: Picture | Sequence[Picture] | None = None,
        box: str | Sequence[float] | None = None,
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
            raise BusError(f"This model needs the value of `{missing[0]}`. Give it, or an empty value if unknown.")
        frame = read_frame(scan)
        pixels = frame.pixels()
        outline = read_outline(mask, scan, frame) if encoder.needs_mask and mask is not None else None
        inside = None if box is None else box_in_region(box, frame)
        values = {name: "" if pd.isna([columns[name]])[0] else str(columns[name]) for name in encoder.columns}
        by_fold, calibrated, nearest = {}, [], []
        with _LOCK, torch.inference_mode():
            encoded = self.encoder.encode(pixels, outline, inside, values, explain)
            for member, classifier, embedding in zip(
                self.manifest.members, self.classifiers, encoded.embeddings, strict=True
            ):
                by_fold[member.fold] = float(classifier.predict(embedding)[0])
                calibrated.append(calibrate(by_fold[member.fold], member.slope, member.intercept))
                nearest.append(float(distances(classifier, embedding).min()))
        return Prediction(
            probability=float(np.mean(calibrated)),
            threshold=self.threshold,
            classes=self.classes,
            unfamiliar=is_blank(pixels) or bool(np.mean(nearest) > self.manifest.familiar_distance),
            by_fold=by_fold,
            file=file_of(scan),
            lesion_found=None if encoded.lesion is None else bool(encoded.lesion.any()),
            remarks=tuple(remark.advice for remark in getattr(frame, "remarks", ())),
            lesion=encoded.lesion,
            origin=origin_of(frame),
            size=frame.picture.size,
            focus=encoded.focus,
            embeddings=encoded.embeddings,
        )

    def predict_files(self, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> pd.DataFrame:
        """The table of `bus predict` for files or folders: `file`, `columns`, and `error` where there is no score."""
        from bus_core.model.inputs import scans_in
        from bus_core.model.scoring import score_all, to_table

        files = scans_in([Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)])
        table = to_table(self, score_all(self, files.items()))
        table.insert(0, "file", [str(file) for file in files])
        return table

    def combine(self, predictions: Iterable[Prediction]) -> Prediction:
        """One answer for the views of one lesion: the mean of their logits, at the same threshold."""
        views = list(predictions)
        if not views or not all(isinstance(view, Prediction) for view in views):
            raise BusError("There is nothing to combine. Give the results of `predict` for one view or more.")
        if len(views) == 1:
            return views[0]
        counts = [view.views for view in views]

        def mean(probabilities: list[float]) -> float:
            return float(expit(np.average(logits(probabilities), weights=counts)))

        found = [view.lesion_found for view in views]
        remarks = [remark for view in views for remark in view.remarks]
        if any(found) and not all(found):
            remarks.append(f"No lesion was found in {found.count(False)} of the {len(views)} views.")
        return Prediction(
            probability=mean([view.probability for view in views]),
            threshold=self.threshold,
            classes=self.classes,
            unfamiliar=any(view.unfamiliar for view in views),
            by_fold={fold: mean([view.by_fold[fold] for view in views]) for fold in views[0].by_fold},
            views=sum(counts),
            lesion_found=None if None in found else any(found),
            remarks=tuple(dict.fromkeys(remarks)),
        )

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

    def __repr__(self) -> str:
        title = f"{self.name}, version {self.version}" if self.version else self.name
        return (
            f"<Model {title}: {self.manifest.encoder.name} with {self.manifest.head}, threshold {self.threshold:.3f}>"
        )
