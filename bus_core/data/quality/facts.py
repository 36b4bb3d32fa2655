"""Every fact that needs a scan's pixels, found in one decoding and kept in the cache."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
from pydantic import TypeAdapter

from bus_core.cache.files import cached_json, digest, file_signature
from bus_core.cache.keys import code_digest
from bus_core.data.images.frame import Frame, Header, Remark
from bus_core.data.images.landmarks import LANDMARK, Landmarks
from bus_core.data.images.reading import middle_of, pixel_digest, read_frames
from bus_core.data.listed import Masks
from bus_core.data.masks.annotations import Box
from bus_core.data.masks.lesion import MaskProblem, MaskState, UnusableMask
from bus_core.data.masks.reading import read_lesion
from bus_core.data.masks.silhouettes import looks_like_mask
from bus_core.data.quality.appearance import measure

DECODERS = ("pillow", "pydicom", "python-gdcm", "nibabel", "pynrrd", "numpy", "av")


@dataclass(frozen=True)
class ScanFacts(Header):
    content: str
    """The digest of the pixels."""
    frame: int = 0
    """The frame of the file that was examined, from 0."""
    frames: int = 1
    blank: bool = False
    looks_like_mask: bool = False
    remarks: tuple[Remark, ...] = ()
    appearance: dict[str, float] = field(default_factory=dict, hash=False)
    """The result of `appearance.measure`."""
    signatures: tuple[str, ...] = field(default=(), repr=False)
    """The upright and the aligned signature, in Base64."""
    mask_state: MaskState = MaskState.UNKNOWN
    mask_content: str = ""
    """The digest of the outline or the box, if the masks mark a lesion."""
    mask_problem: str = ""
    """A `MaskProblem`, if the scan has a mask that cannot be used."""

    def signature(self, aligned: bool = False) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.signatures[aligned]), LANDMARK)


FROM_JSON = TypeAdapter(list[ScanFacts])


@cache
def decoding_key() -> str:
    """A key for the code and the libraries that decode and examine a file. Cached facts are valid only under it."""
    code = code_digest("data/images", "data/masks", "data/quality")
    # OpenCV has several distributions, so the module is asked for its version.
    return digest(code, [version(name) for name in DECODERS], cv2.__version__)


def examine(file: Path, masks: Masks = ()) -> ScanFacts:
    """The facts about a still, or about the middle frame of a clip."""
    return examine_frames(file, masks, 1)[0]


def examine_frames(file: Path, masks: Masks, count: int) -> list[ScanFacts]:
    """The facts about up to `count` frames of a file. Raises UnreadableImage for the file, but never for a mask."""
    key = [decoding_key(), *(str(item) if isinstance(item, Box) else file_signature(item) for item in (file, *masks))]
    stored = cached_json("probes", [*key, count], lambda: list(map(vars, _examine_frames(file, masks, count))))
    return FROM_JSON.validate_python(stored)


def _examine_frames(file: Path, masks: Masks, count: int) -> Iterator[ScanFacts]:
    frames = read_frames(file, count, with_middle=bool(masks))
    # A lesion moves, so an outline that names no frame cannot be used for all of them.
    middle_only = frames[0].frames > 1 and bool(masks) and _fit_a_still(masks, file, frames[0])
    for frame in frames:
        yield _examine(file, () if middle_only and frame.index != middle_of(frame.frames) else masks, frame)


def _fit_a_still(masks: Masks, file: Path, frame: Frame) -> bool:
    """Whether the masks are of one picture, and not a stack with a mask for each frame."""
    try:
        read_lesion(masks, file, replace(frame, index=0, frames=1))
    except UnusableMask as error:
        return error.problem != MaskProblem.OTHER_FRAME
    return True


def _examine(file: Path, masks: Masks, frame: Frame) -> ScanFacts:
    pixels = frame.pixels()
    landmarks = Landmarks(pixels)
    signatures = landmarks.signature(), landmarks.aligned_signature()
    facts = ScanFacts(
        content=pixel_digest(pixels),
        frame=frame.index,
        frames=frame.frames,
        blank=bool(pixels.min() == pixels.max()) and not frame.is_segmentation,
        looks_like_mask=frame.is_segmentation or looks_like_mask(pixels),
        **{stated.name: getattr(frame, stated.name) for stated in fields(Header)},
        remarks=frame.remarks,
        appearance=measure(frame),
        signatures=tuple(base64.b64encode(signature.tobytes()).decode() for signature in signatures),
    )
    if not masks:
        return facts
    try:
        lesion = read_lesion(masks, file, frame)
    except UnusableMask as error:
        return replace(facts, mask_problem=error.problem)
    mask, state = lesion.mask, lesion.state
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    if state == MaskState.OUTLINED and np.count_nonzero(mask) == width * height:
        facts = replace(facts, remarks=(*facts.remarks, Remark.RECTANGLE))
    return replace(facts, mask_state=state, mask_content="" if state == MaskState.EMPTY else pixel_digest(mask))
