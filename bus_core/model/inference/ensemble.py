"""Scores one new scan or clip. It needs a model's files, and neither a cache nor the training data."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.data.images.frame import Frame
from bus_core.data.inspection import ULTRASOUND
from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import is_id, patient_key
from bus_core.encoders import familiarity
from bus_core.encoders.inference import Encoded, StoredEncoder
from bus_core.encoders.parts import EncoderSpec
from bus_core.errors import BusError
from bus_core.formats.model_files import ModelFiles
from bus_core.model.inference.prediction import Prediction, Result, disagreement
from bus_core.model.inference.reading import AnyBox, Picture, box_in_region, file_of, read_outline, read_scan, region_of
from bus_core.model.inference.scorer import Scorer
from bus_core.runtime import Device
from bus_core.segmentation.maps import longest_diameter

BLANK_SHARE = 0.98
UNUSED_MASK = "This model takes no mask, so the given mask did not change the score."
NO_RECORD = "The model has no record of its training scans, so it cannot tell whether the picture is like them."
NO_NORMALS = "The model has not learned from normal scans, so it outlines something in most of them too."
_LOCK = threading.Lock()
"""One for all models: PyTorch crashes when two threads use an Apple GPU at once."""


class Ensemble(Scorer):
    """The folds' models around one shared trunk. Threads may share it."""

    def __init__(self, files: ModelFiles, device: Device) -> None:
        super().__init__(files)
        self.classes, self.device, self._ultrasound = self.manifest.classes, device, files.ultrasound
        self.threshold = self.manifest.threshold if self.target.is_binary else np.nan
        """NaN with more than two classes."""
        self.measured = self.manifest.measured
        """The figures and cautions of the model card."""
        self.fingerprints = TrainingFingerprints(files.fingerprints) if files.fingerprints else None
        """Recognises all scans and patients that the model has learned from."""
        self.encoder = EncoderSpec.model_validate(self.manifest.encoder.model_dump())
        with _LOCK:
            self._networks = StoredEncoder(self.encoder, files.backbones, files.folds, device)

    @property
    def outputs(self) -> dict[str, str]:
        """The columns of a table of predictions, with their MLflow types."""
        scores = ["probability"] if self.target.is_binary else [f"probability_{name}" for name in self.classes]
        columns = dict.fromkeys(scores, "double") | {"decision": "string", "unfamiliar": "boolean"}
        if self.manifest.lesion_cut is not None:
            columns["lesion_score"] = "double"
        if self.encoder.finds_lesion:
            columns["lesion_found"] = "boolean"
        if self.encoder.finds_lesion or self.encoder.needs_mask:
            columns["size_mm"] = "double"
        columns |= {"patient": "string", "study": "string", "frames": "long", "frame": "long"}
        folds = [f"fold_{fold.number}" for fold in self.manifest.folds if self.target.is_binary]
        return columns | {"remarks": "string", "error": "string"} | dict.fromkeys(folds, "double")

    def table(self, results: Iterable[Result], **more: object) -> pd.DataFrame:
        """A row of `outputs` for each result. An empty cell is None, because NaN is not valid in JSON.

        `more` are further columns. They come before those of the folds, which few people read.
        """
        rows = [{"error": str(result)} if isinstance(result, BusError) else result.row() for result in results]
        cells = {name: [row.get(name) for row in rows] for name in self.outputs}
        table = pd.DataFrame(
            {name: pd.Series(own, dtype=object if None in own else None) for name, own in cells.items()}
        )
        table = table.assign(**more)
        return table[sorted(table, key=lambda name: name.startswith("fold_"))]

    def predict(
        self,
        scan: Picture,
        mask: Picture | Sequence[Picture | Box] | None = None,
        box: AnyBox | None = None,
        columns: Mapping[str, object] = {},
        explain: bool = False,
        *,
        frame: int | None = None,
        frames: int | None = None,
        pixel_size_mm: float | None = None,
    ) -> Prediction:
        """Score one scan or clip. Each frame is a batch of one, so a score does not depend on other inputs.

        Args:
            scan: A path, a file's bytes, or pixels of shape (height, width) or (height, width, 3).
            mask: The lesion's outline in any of these forms, or a list of them. Read only if the model needs it.
            box: x0, y0, x1, y1 around the lesion, in pixels of the whole picture. It replaces the lesion finder.
            columns: A value for each sheet column that the model takes, such as `{"age": 54}`. "" is a gap.
            explain: Also work out where the encoder looked.
            frame: Score only this frame of a clip, counted from 0. A mask or a box is otherwise on the middle frame.
            frames: How many evenly spaced frames of a clip are scored; by default as many as in the model's study.
            pixel_size_mm: The side of a pixel, for a file that does not state it.

        Example:
            model.predict("scan.dcm", box=(10, 20, 110, 90)).probability
        """
        encoder = self.encoder
        if missing := [name for name in encoder.columns if name not in columns]:
            raise BusError(
                f"This model needs the value of `{missing[0]}`. Give it in a sheet, with --value {missing[0]}=VALUE, "
                "or in `columns`. An empty value means that it is unknown."
            )
        if pixel_size_mm is not None and not 0 < pixel_size_mm < np.inf:
            raise BusError(f"The size of a pixel must be above 0 millimetres, and is {pixel_size_mm}.")
        values = {name: "" if pd.isna([columns[name]])[0] else str(columns[name]) for name in encoder.columns}
        count = 1 if encoder.needs_mask or box is not None else frames or self.manifest.frames
        answers = []
        for picture in read_scan(scan, frame, count):
            outline = read_outline(mask, scan, picture) if encoder.needs_mask and mask is not None else None
            inside = None if box is None else box_in_region(box, picture)
            with _LOCK:
                encoded = self._networks.encode(picture.pixels(), outline, inside, values, explain)
                answer = self._answer(picture, encoded, outline, pixel_size_mm)
            answers.append(answer if answer.has_verdict or inside else answer.without_outline())
        with _LOCK:
            answer = answers[0] if len(answers) == 1 else self._of_clip(answers)
        remarks = list(answer.remarks)
        if mask is not None and not encoder.needs_mask:
            remarks.append(UNUSED_MASK + (" To say where the lesion is, give a box." if encoder.finds_lesion else ""))
        if not (self.record or self._ultrasound):
            remarks.append(NO_RECORD)
        if encoder.finds_lesion and box is None and not self.manifest.knows_normal_scans:
            remarks.append(NO_NORMALS)
        return replace(answer, file=file_of(scan), remarks=tuple(remarks))

    def _answer(self, frame: Frame, encoded: Encoded, mask: np.ndarray | None, pixel_size: float | None) -> Prediction:
        score, by_fold = self.score(encoded.embeddings)
        doubt, cut = self._doubt(frame, encoded), self.manifest.lesion_cut
        lesion_score = float(np.mean(encoded.lesion_scores)) if encoded.lesion_scores and cut is not None else None
        outline, pixel_size = encoded.lesion if mask is None else mask, frame.pixel_size_mm or pixel_size
        size_mm = round(longest_diameter(outline) * pixel_size, 1) if pixel_size and outline is not None else 0
        return Prediction(
            score=score,
            threshold=self.threshold,
            classes=self.classes,
            positive=self.manifest.positive,
            unfamiliar=bool(doubt),
            withheld=f"{doubt}, so the model gives no decision." if doubt and self.manifest.withholds else "",
            by_fold=by_fold,
            frame=frame.index if frame.frames > 1 else None,
            lesion_score=lesion_score,
            cleared=lesion_score is not None and cut is not None and lesion_score < cut,
            lesion_found=None if encoded.lesion is None else bool(encoded.lesion.any()),
            size_mm=size_mm or None,
            remarks=(*(f"{each[0].upper()}{each[1:]}. {each.advice}" for each in frame.remarks), *encoded.remarks),
            patient_id=frame.patient,
            patient=patient_key(frame.patient) if is_id(frame.patient) else "",
            exam=frame.study,
            lesion=encoded.lesion,
            region=region_of(frame),
            size=frame.picture.size,
            focus=encoded.focus,
            embeddings=encoded.embeddings,
        )

    def _doubt(self, frame: Frame, encoded: Encoded) -> str:
        """Why the picture is unfamiliar, or ""."""
        if frame.modality not in ULTRASOUND:
            return f"The file's modality is {frame.modality} and not ultrasound"
        if _is_blank(frame.pixels()):
            return "The picture is blank"
        if (limit := self.manifest.ultrasound_limit) is not None and encoded.scan_token is not None:
            is_far = familiarity.distance(self._ultrasound, encoded.scan_token[None]) > limit
            return "The picture does not look like an ultrasound scan" if is_far else ""
        return "The picture is unlike the training scans" if self.is_far_from_known_scans(encoded.embeddings) else ""

    def _of_clip(self, frames: list[Prediction]) -> Prediction:
        """The frames are pooled as in a study. A lesion in one frame is a lesion in the clip."""
        embeddings = [torch.cat(rows) for rows in zip(*(frame.embeddings for frame in frames), strict=True)]
        score, by_fold = self.score(embeddings)
        called = replace(frames[0], score=score).scored_class
        unfamiliar = 2 * sum(frame.unfamiliar for frame in frames) > len(frames)
        typical = [frame for frame in frames if frame.unfamiliar == unfamiliar]
        heaviest = max(typical, key=lambda frame: (frame.has_verdict, frame.probabilities[called]))
        remarks = [remark for frame in frames for remark in frame.remarks]
        if heaviest.has_verdict:
            remarks += disagreement(frames, "frames")
            if cleared := sum(frame.cleared for frame in frames):
                remarks.append(
                    f"No lesion was found in {cleared} of the {len(frames)} frames. They count all the same."
                )
        return replace(
            heaviest,
            score=score,
            by_fold=by_fold,
            frames=len(frames),
            lesion_score=max((frame.lesion_score for frame in typical if frame.lesion_score is not None), default=None),
            size_mm=max((frame.size_mm for frame in typical if frame.size_mm), default=None),
            remarks=tuple(dict.fromkeys(remarks)),
            embeddings=embeddings,
        )


def _is_blank(pixels: np.ndarray) -> bool:
    """Nearly all of the frame is one grey. Scans have black margins, so no distance can be trusted to see this."""
    return bool(np.bincount(pixels.ravel()).max() > BLANK_SHARE * pixels.size or pixels.std() < 2)
