"""One decoded picture, what there is to say about it, and the limits on what is decoded."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from bus_core.data.io.colour import has_coloured_area

MAX_PIXELS = 25_000_000
MAX_FRAMES = 2_000
MAX_BYTES = 200_000_000
"""Of a file that must be unpacked whole: a deflated DICOM file, or a volume."""
WHOLE = (slice(None), slice(None))

Region = tuple[slice, slice]


class Finding(StrEnum):
    """A short phrase that names no one, with a sentence of `advice`."""

    advice: str

    def __new__(cls, phrase: str, advice: str = "") -> Self:
        member = str.__new__(cls, phrase)
        member._value_, member.advice = phrase, advice
        return member


class Remark(Finding):
    """What a user should know about a scan that could be read."""

    COLOUR_FLOW = "colour Doppler", "The colour flow is read as grey, and looks like tissue. Prefer a B-mode frame."
    COLOURED = (
        "coloured area",
        "This may be colour Doppler, elastography or a drawn mark. It is read as grey, and can look like tissue.",
    )
    SPLIT_SCREEN = "split screen", "The B-mode panes are read together, as one picture. Prefer a frame with one pane."
    REGION_IGNORED = (
        "ultrasound region ignored",
        "The declared region overshoots the frame, so the whole frame is read, with any banner.",
    )
    NO_REGION = "no ultrasound region", "The DICOM file declares none, so the whole frame is read, with any banner."
    CINE_LOOP = "cine loop", "Only the middle frame is read. To use another, export it as a single picture."
    STRETCHED = "pixels not square", "The picture is stretched to its true proportions."
    FEWER_BITS = "fewer bits than declared", "By its BitsStored the picture would be black, so a lower depth is used."
    RECTANGLE = "rectangular mask", "Its shape is taken for the lesion's. If it is only a box, give it as a box."


@dataclass(frozen=True)
class Frame:
    picture: Image.Image
    """The whole frame: upright and opaque, in mode L or RGB."""
    region: Region = WHOLE
    """The rows and columns that hold the ultrasound image."""
    aspect: float = 1
    """A pixel's height over its width."""
    frames: int = 1
    """How many the file holds."""
    patient: str = ""
    study: str = ""
    date: str = ""
    instance: str = ""
    """The SOPInstanceUID, by which a DICOM SEG refers to its scan."""
    device: str = ""
    is_segmentation: bool = False
    declared: tuple[Remark, ...] = ()
    """The remarks that follow from a DICOM header."""

    def pixels(self) -> np.ndarray:
        """Grey uint8, height by width."""
        return self.crop(self._grey)

    @cached_property
    def _grey(self) -> np.ndarray:
        return np.asarray(self.picture if self.picture.mode == "L" else self.picture.convert("L"))

    def colours(self) -> np.ndarray:
        """RGB uint8, height by width by 3, of the same size as `pixels`."""
        return self.crop(np.asarray(self.picture.convert("RGB")))

    def crop(self, values: np.ndarray) -> np.ndarray:
        """Cut the region out of a uint8 array of the frame's size, and make its pixels square."""
        values = np.array(values[self.region])
        if self.aspect == 1:
            return values
        height, width = values.shape[:2]
        size = round(width / min(self.aspect, 1)), round(height * max(self.aspect, 1))
        return np.array(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))

    @cached_property
    def remarks(self) -> tuple[Remark, ...]:
        found = set(self.declared)
        if self.frames > 1:
            found.add(Remark.CINE_LOOP)
        if self.aspect != 1:
            found.add(Remark.STRETCHED)
        if Remark.COLOUR_FLOW not in found and has_coloured_area(self.picture, self.region):
            found.add(Remark.COLOURED)
        return tuple(remark for remark in Remark if remark in found)


def check_size(width: int, height: int, frames: int) -> None:
    """Called on the header, so that an oversized file costs nothing."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
    if frames > MAX_FRAMES:
        raise ValueError(f"{frames:,} frames are over the limit of {MAX_FRAMES:,}")


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ValueError(f"unpacked, it is over the limit of {MAX_BYTES // 10**6} MB")


def middle(frames: int) -> int:
    """The index of the frame that stands for a cine loop."""
    return (frames - 1) // 2


def to_8_bits(values: np.ndarray, bits: int = 0) -> np.ndarray:
    """Keep the top eight of `bits` bits; by default, of the smallest usual depth that holds the values.

    Files often store 8 or 12 bits in a 16-bit container without saying so. Stretching from minimum to maximum
    would instead change the brightness of every scan by another amount.
    """
    if values.dtype == np.uint8 and bits in (0, 8):
        return values
    if not np.isfinite(values).all():
        raise ValueError("some pixels are not numbers")
    if values.dtype.kind == "f" and values.max() <= 1:
        values = values * 255
    levels = np.rint(values).astype(np.int64)
    levels -= min(levels.min(), 0)
    needed = int(levels.max()).bit_length()
    bits = min((depth for depth in ((bits,) if bits else (8, 10, 12, 14, 16)) if depth >= needed), default=needed)
    return (levels << 8 >> bits).astype(np.uint8)
