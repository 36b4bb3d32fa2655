"""All that needs a file's pixels, done in one decoding and remembered."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bus_core.cache.json_cache import cached_json, file_signature
from bus_core.cache.keys import code_digest
from bus_core.data.appearance import measure
from bus_core.data.duplicates.signature import LANDMARK, Landmarks
from bus_core.data.io.annotations import Box
from bus_core.data.io.frame import Frame, Remark
from bus_core.data.io.images import decode, pixel_digest
from bus_core.data.io.mask_problems import MaskProblem, UnusableMask
from bus_core.data.io.masks import read_lesion
from bus_core.data.io.silhouettes import looks_like_mask

CODE = ("data/probe.py", "data/io/*.py", "data/duplicates/signature.py", "data/appearance.py", "data/marks.py")


@dataclass(frozen=True)
class Probe:
    content: str
    """The digest of the pixels."""
    blank: bool
    looks_like_mask: bool
    patient: str
    study: str
    date: str
    """The DICOM StudyDate as it is written, such as 20240131."""
    device: str
    frames: int
    remarks: tuple[Remark, ...]
    appearance: dict[str, float] = field(hash=False)
    """What `appearance.measure` gives."""
    encoded_signature: str
    encoded_aligned_signature: str
    mask_content: str = ""
    """The digest of the mask, if it is usable."""
    mask_problem: str = ""
    """A `MaskProblem`, if there is a mask and it is not usable."""
    mask_is_box: bool = False

    def signature(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.encoded_signature), LANDMARK)

    def aligned_signature(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.encoded_aligned_signature), LANDMARK)


def probe(file: Path, masks: tuple[Path | Box, ...]) -> Probe:
    """Raises UnreadableImage for the scan, but never for a mask."""
    key = [
        code_digest(*CODE),
        *(str(item) if isinstance(item, Box) else file_signature(item) for item in (file, *masks)),
    ]
    found = cached_json("probes", key, lambda: _examine(file, masks))
    return Probe(**found | {"remarks": tuple(map(Remark, found["remarks"]))})


def _examine(file: Path, masks: tuple[Path | Box, ...]) -> dict[str, Any]:
    frame = decode(file)
    pixels = frame.pixels()
    landmarks = Landmarks(pixels)
    return {
        "content": pixel_digest(pixels),
        "blank": bool(pixels.min() == pixels.max()) and not frame.is_segmentation,
        "looks_like_mask": frame.is_segmentation or looks_like_mask(pixels),
        "patient": frame.patient,
        "study": frame.study,
        "date": frame.date,
        "device": frame.device,
        "frames": frame.frames,
        "remarks": frame.remarks,
        "appearance": measure(frame),
        "encoded_signature": base64.b64encode(landmarks.signature().tobytes()).decode(),
        "encoded_aligned_signature": base64.b64encode(landmarks.aligned_signature().tobytes()).decode(),
    } | (_examine_masks(masks, file, frame) if masks else {})


def _examine_masks(masks: tuple[Path | Box, ...], file: Path, frame: Frame) -> dict[str, Any]:
    import cv2

    try:
        mask, is_box = read_lesion(masks, file, frame)
    except UnusableMask as error:
        return {"mask_problem": error.problem}
    if not (area := np.count_nonzero(mask)):
        return {"mask_problem": MaskProblem.EMPTY}
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    rectangle = [Remark.RECTANGLE] if area == width * height and not is_box else []
    return {"mask_content": pixel_digest(mask), "mask_is_box": is_box, "remarks": [*frame.remarks, *rectangle]}
