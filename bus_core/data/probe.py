"""All that needs a file's pixels, done in one decoding and remembered."""

import base64
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from bus_core.cache.json_cache import cached_json, file_signature
from bus_core.data.duplicates.signature import LANDMARK, signature
from bus_core.data.io.frame import Frame
from bus_core.data.io.images import UnreadableImage, decode, fit_mask, pixel_digest, read_mask
from bus_core.errors import BusError


@dataclass(frozen=True)
class Probe:
    content: str
    tones: int
    """How many grey levels the scan has, counted up to three."""
    patient: str
    device: str
    frames: int
    uncropped: bool
    mask_content: str
    mask_problem: str
    encoded_signature: str

    def signature(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.encoded_signature), LANDMARK)


def probe(file: Path, masks: tuple[Path, ...]) -> Probe:
    key = [file_signature(path) for path in (file, *masks)]
    return Probe(**cached_json("probes", key, lambda: asdict(_examine(file, masks))))


def _examine(file: Path, masks: tuple[Path, ...]) -> Probe:
    frame = decode(file)
    pixels = frame.pixels()
    mask_content, mask_problem = _examine_masks(masks, frame) if masks else ("", "")
    return Probe(
        content=pixel_digest(pixels),
        tones=_tones(pixels),
        patient=frame.patient,
        device=frame.device,
        frames=frame.frames,
        uncropped=frame.uncropped,
        mask_content=mask_content,
        mask_problem=mask_problem,
        encoded_signature=base64.b64encode(signature(pixels).tobytes()).decode(),
    )


def _tones(pixels: np.ndarray) -> int:
    darkest, brightest = pixels.min(), pixels.max()
    return 1 + int(darkest < brightest) + int(((darkest < pixels) & (pixels < brightest)).any())


def _examine_masks(masks: tuple[Path, ...], frame: Frame) -> tuple[str, str]:
    """The digest of a usable mask, or else what is wrong with it."""
    try:
        mask = fit_mask(read_mask(masks), frame)
    except UnreadableImage:
        return "", "unreadable mask" if all(file_signature(mask)[1] >= 0 for mask in masks) else "missing mask"
    except BusError:
        return "", "mask of another size"
    return (pixel_digest(mask), "") if mask.any() else ("", "empty mask")
