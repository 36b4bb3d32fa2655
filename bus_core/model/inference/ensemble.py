"""Scores new scans and clips. It needs a model's files, and neither a cache nor the training data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageStat

from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.data.images.frame import Frame
from bus_core.data.inspection import ULTRASOUND
from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import is_id, patient_key
from bus_core.encoders import familiarity
from bus_core.encoders.inference import Encoded, Prepared, StoredEncoder
from bus_core.encoders.parts import EncoderSpec, NetworkPart
from bus_core.errors import BusError
from bus_core.evaluation.calibration import logits
from bus_core.formats.model_files import ModelFiles
from bus_core.model.inference.prediction import Prediction, Result, disagreement
from bus_core.model.inference.reading import (
    AnyBox,
    Case,
    Picture,
    box_in_region,
    file_of,
    read_outline,
    read_scan,
    region_of,
)
from bus_core.model.inference.scorer import Scorer, mean_frame
from bus_core.runtime import Device
from bus_core.segmentation.maps import longest_diameter

BLANK_SHARE = 0.98
UNUSED_MASK = "This model takes no mask, so the given mask did not change the score."
NO_RECORD = "The model has no record of its training scans, so it cannot tell whether the picture is like them."
NO_NORMALS = "The model has not learned from normal scans, so it outlines something in most of them too."


class _ReadFrame(NamedTuple):
    """All that is known of a frame before the networks run."""

    prepared: Prepared
    draft: Prediction
    doubt: str
    """Why the picture is unfamiliar at first sight, or ""."""
    pixel_size: float | None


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
        self.networks = StoredEncoder(self.encoder, files.backbones, files.folds, device)

    @cached_property
    def has_class_map(self) -> bool:
        """Whether the encoder has a network with places, and the head a gradient."""
        head, label = self.classifiers[0], torch.zeros(1, dtype=torch.long)
        has_places = any(isinstance(part, NetworkPart) for part in self.encoder.parts)
        return has_places and head.gradient(head.mean[None], label) is not None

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
        """Score one scan or clip.

        Args:
            scan: A path, a file's bytes, or pixels of shape (height, width) or (height, width, 3).
            mask: The lesion's outline in any of these forms, or a list of them. Read only if the model needs it.
            box: x0, y0, x1, y1 around the lesion, in pixels of the whole picture. It replaces the lesion finder.
            columns: A value for each sheet column that the model takes, such as `{"age": 54}`. "" is a gap.
            explain: Also work out the `class_map`: how much each place speaks for a class.
            frame: Score only this frame of a clip, counted from 0. A mask or a box is otherwise on the middle frame.
            frames: How many evenly spaced frames of a clip are scored; by default as many as in the model's study.
            pixel_size_mm: The side of a pixel, for a file that does not state it.

        Example:
            model.predict("scan.dcm", box=(10, 20, 110, 90)).probability
        """
        masks: Any = () if mask is None else mask if isinstance(mask, list | tuple) else [mask]
        return self.predict_cases([Case(scan, masks, box, columns, frame, frames, pixel_size_mm)], explain)[0]

    def predict_cases(self, cases: Sequence[Case], explain: bool = False) -> list[Prediction]:
        """`predict` for a few scans or clips, whose frames pass through the networks together."""
        files, explainer = list(map(self._read, cases)), self.slopes if explain and self.has_class_map else None
        encoded = iter(self.networks.encode_all([frame.prepared for frames in files for frame in frames], explainer))
        return [
            self._of_file(case, [self._answer(frame, next(encoded)) for frame in frames])
            for case, frames in zip(cases, files, strict=True)
        ]

    def _read(self, case: Case) -> list[_ReadFrame]:
        encoder, columns = self.encoder, case.columns
        if missing := [name for name in encoder.columns if name not in columns]:
            raise BusError(
                f"This model needs the value of `{missing[0]}`. Give it in a sheet, with --value {missing[0]}=VALUE, "
                "or in `columns`. An empty value means that it is unknown."
            )
        if case.pixel_size_mm is not None and not 0 < case.pixel_size_mm < np.inf:
            raise BusError(f"The size of a pixel must be above 0 millimetres, and is {case.pixel_size_mm}.")
        values = {name: "" if pd.isna([columns[name]])[0] else str(columns[name]) for name in encoder.columns}
        count = 1 if encoder.needs_mask or case.box is not None else case.frames or self.manifest.frames
        return [self._read_frame(case, frame, values) for frame in read_scan(case.scan, case.frame, count)]

    def _read_frame(self, case: Case, frame: Frame, values: dict[str, str]) -> _ReadFrame:
        pixels, pixel_size = frame.pixels(), frame.pixel_size_mm or case.pixel_size_mm
        mask = read_outline(case.masks, case.scan, frame) if self.encoder.needs_mask and case.masks else None
        box = None if case.box is None else box_in_region(case.box, frame)
        prepared = self.networks.prepare(pixels, mask, box, values)
        draft = Prediction(
            score=np.nan,
            threshold=self.threshold,
            classes=self.classes,
            positive=self.manifest.positive,
            unfamiliar=False,
            file=file_of(case.scan),
            frame=frame.index if frame.frames > 1 else None,
            size_mm=_size_mm(mask, pixel_size),
            remarks=(*(f"{each[0].upper()}{each[1:]}. {each.advice}" for each in frame.remarks), *prepared.remarks),
            patient_id=frame.patient,
            patient=patient_key(frame.patient) if is_id(frame.patient) else "",
            exam=frame.study,
            region=region_of(frame),
            size=frame.picture.size,
        )
        return _ReadFrame(prepared, draft, _plain_doubt(frame, pixels), pixel_size)

    def _answer(self, frame: _ReadFrame, encoded: Encoded) -> Prediction:
        score, by_fold = self.score(encoded.embeddings)
        doubt, cut = frame.doubt or self._doubt(encoded), self.manifest.lesion_cut
        lesion_score = float(np.mean(encoded.lesion_scores)) if encoded.lesion_scores and cut is not None else None
        answer = replace(
            frame.draft,
            score=score,
            unfamiliar=bool(doubt),
            withheld=f"{doubt}, so the model gives no decision." if doubt and self.manifest.withholds else "",
            by_fold=by_fold,
            lesion_score=lesion_score,
            cleared=lesion_score is not None and cut is not None and lesion_score < cut,
            lesion_found=None if encoded.lesion is None else bool(encoded.lesion.any()),
            size_mm=frame.draft.size_mm or _size_mm(encoded.lesion, frame.pixel_size),
            lesion=encoded.lesion,
            class_map=encoded.class_map,
            mapped_class=self.classes[self.mapped_label(score)],
            embeddings=encoded.embeddings,
        )
        return answer if answer.has_verdict or frame.prepared.box else answer.without_outline()

    def _doubt(self, encoded: Encoded) -> str:
        """Why the encoder finds the picture unfamiliar, or ""."""
        if (limit := self.manifest.ultrasound_limit) is not None and encoded.scan_token is not None:
            is_far = familiarity.distance(self._ultrasound, encoded.scan_token[None]) > limit
            return "The picture does not look like an ultrasound scan" if is_far else ""
        return "The picture is unlike the training scans" if self.is_far_from_known_scans(encoded.embeddings) else ""

    def _of_file(self, case: Case, frames: list[Prediction]) -> Prediction:
        answer, encoder = frames[0] if len(frames) == 1 else self._of_clip(frames), self.encoder
        remarks = list(answer.remarks)
        if case.masks and not encoder.needs_mask:
            remarks.append(UNUSED_MASK + (" To say where the lesion is, give a box." if encoder.finds_lesion else ""))
        if not (self.record or self._ultrasound):
            remarks.append(NO_RECORD)
        if encoder.finds_lesion and case.box is None and not self.manifest.knows_normal_scans:
            remarks.append(NO_NORMALS)
        return replace(answer, remarks=tuple(remarks))

    def _of_clip(self, frames: list[Prediction]) -> Prediction:
        """The mean logit of the frames. A lesion in one frame is a lesion in the clip."""
        unfamiliar = 2 * sum(frame.unfamiliar for frame in frames) > len(frames)
        typical = [frame for frame in frames if frame.unfamiliar == unfamiliar]
        pooled = frames if self.manifest.learned_from_clips else [f for f in frames if not f.unfamiliar] or frames
        weights = list(map(self._weight, pooled))
        embeddings = [torch.cat(rows) for rows in zip(*(frame.embeddings for frame in pooled), strict=True)]
        score, by_fold = self.score(embeddings, weights)
        called = replace(frames[0], score=score).scored_class
        heaviest = max(typical, key=lambda frame: (frame.has_verdict, self._weight(frame), frame.probabilities[called]))
        remarks = [remark for frame in frames for remark in frame.remarks]
        if heaviest.has_verdict:
            remarks += disagreement(pooled, "frames")
            if left_out := len(frames) - len(pooled):
                remarks.append(f"The score leaves out {left_out} of the {len(frames)} frames, which are unfamiliar.")
            if cleared := sum(frame.cleared for frame in frames):
                remarks.append(f"No lesion was found in {cleared} of the {len(frames)} frames.")
        return replace(
            heaviest,
            score=score,
            by_fold=by_fold,
            frames=len(frames),
            lesion_score=max((frame.lesion_score for frame in typical if frame.lesion_score is not None), default=None),
            size_mm=max((frame.size_mm for frame in typical if frame.size_mm), default=None),
            remarks=tuple(dict.fromkeys(remarks)),
            embeddings=mean_frame(embeddings, weights),
        )

    def _weight(self, frame: Prediction) -> float:
        """The odds that a frame shows a lesion. A model of stills knows no sweep, most of which is healthy tissue."""
        if frame.lesion_score is None or self.manifest.learned_from_clips:
            return 1
        return float(np.exp(logits(frame.lesion_score)))


def _size_mm(outline: np.ndarray | None, pixel_size: float | None) -> float | None:
    return round(longest_diameter(outline) * pixel_size, 1) or None if pixel_size and outline is not None else None


def _plain_doubt(frame: Frame, pixels: np.ndarray) -> str:
    if frame.modality not in ULTRASOUND:
        return f"The file's modality is {frame.modality} and not ultrasound"
    return "The picture is blank" if _is_blank(pixels) else ""


def _is_blank(pixels: np.ndarray) -> bool:
    """Nearly all of the frame is one grey. Scans have black margins, so no distance can be trusted to see this."""
    grey = ImageStat.Stat(Image.fromarray(pixels))
    return max(grey.h) > BLANK_SHARE * pixels.size or grey.var[0] < 4
