"""One decoded frame, the remarks on it, and the limits on what is decoded."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from PIL import Image

MAX_PIXELS = 25_000_000
MAX_FRAMES = 10_000
MAX_BYTES = 200_000_000
"""The limit for a file that must be unpacked whole: a deflated DICOM file, or a volume."""
COLOUR_SAMPLES = 200
"""Colour is measured at about this many points along the longer side."""
MIN_CHROMA = 24
WHOLE = (slice(None), slice(None))

Region = tuple[slice, slice]


class Advice(StrEnum):
    """A short phrase that may be published, with a sentence of `advice`."""

    advice: str

    def __new__(cls, phrase: str, advice: str = "") -> Self:
        member = str.__new__(cls, phrase)
        member._value_, member.advice = phrase, advice
        return member


class Remark(Advice):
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
    CAPTURE = "secondary capture", "It may be a worksheet that shows no tissue. The whole frame is read."
    CINE_LOOP = "cine loop", "Only the middle frame is read. A study with more `--frames` uses the whole clip."
    STRETCHED = "pixels not square", "The picture is stretched to its true proportions."
    FEWER_BITS = "fewer bits than declared", "By its BitsStored the picture would be black, so a lower depth is used."
    RECTANGLE = "rectangular mask", "Its shape is taken for the lesion's. If it is only a box, give it as a box."


@dataclass(frozen=True, kw_only=True)
class Header:
    """What a DICOM file states about a scan. For other files every field is empty."""

    pixel_size_mm: float | None = None
    """The side of one pixel of `Frame.pixels()`."""
    modality: str = ""
    patient: str = ""
    study: str = ""
    date: str = ""
    device: str = ""


@dataclass(frozen=True)
class Frame(Header):
    picture: Image.Image
    """The whole frame: upright and opaque, in mode L or RGB."""
    region: Region = WHOLE
    """The rows and columns that hold the ultrasound image."""
    aspect: float = 1
    """A pixel's height over its width."""
    orientation: int = 1
    """The EXIF orientation by which the stored picture was turned upright."""
    index: int = 0
    """The number of this frame in its file, from 0."""
    frames: int = 1
    """The number of frames in the file."""
    instance: str = ""
    """The SOPInstanceUID, by which a DICOM SEG refers to its scan."""
    is_segmentation: bool = False
    declared: tuple[Remark, ...] = ()
    """The remarks that follow from a DICOM header, or from the choice of this frame."""

    def __post_init__(self) -> None:
        check_size(round(self.picture.width / min(self.aspect, 1)), round(self.picture.height * max(self.aspect, 1)), 1)

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the whole frame."""
        return self.picture.height, self.picture.width

    def pixels(self) -> np.ndarray:
        """Grey uint8, height by width."""
        return self.crop(np.asarray(self.picture if self.picture.mode == "L" else self.picture.convert("L")))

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
    def colour(self) -> float:
        return coloured_share(self.picture, self.region)

    @cached_property
    def remarks(self) -> tuple[Remark, ...]:
        found = set(self.declared)
        if self.aspect != 1:
            found.add(Remark.STRETCHED)
        if Remark.COLOUR_FLOW not in found and self.colour:
            found.add(Remark.COLOURED)
        return tuple(remark for remark in Remark if remark in found)


def coloured_share(picture: Image.Image, region: Region, min_points: int = 6) -> float:
    """The share of the region that coloured areas cover; 0 if they cover fewer than `min_points` sampled points.

    In grey, such an area looks like tissue. A tint, thin marks and a colour bar at the edge do not count.
    """
    if picture.mode != "RGB":
        return 0.0
    (top, bottom, _), (left, right, _) = region[0].indices(picture.height), region[1].indices(picture.width)
    step = max(max(bottom - top, right - left) / COLOUR_SAMPLES, 1)
    size = max(round((right - left) / step), 1), max(round((bottom - top) / step), 1)
    sample = np.asarray(picture.resize(size, Image.Resampling.NEAREST, (left, top, right, bottom)))
    rim_y, rim_x = size[1] // 12, size[0] // 12
    grey, *chroma = cv2.split(
        cv2.cvtColor(sample[rim_y : size[1] - rim_y, rim_x : size[0] - rim_x], cv2.COLOR_RGB2YCrCb)
    )
    if max(cv2.absdiff(plane, np.full_like(plane, 128)).max() for plane in chroma) < MIN_CHROMA / 2:
        return 0.0
    # A tint gives each grey level one colour. A coloured pixel differs from the tint and from plain grey.
    offsets = np.dstack(chroma).astype(np.float32) - 128
    tint = np.median(offsets[grey >= np.median(grey)], axis=0)
    direction = tint / np.hypot(*tint) if np.hypot(*tint) >= 4 else np.zeros(2)
    off_tint = offsets - (offsets @ direction).clip(0)[..., None] * direction
    coloured = (np.hypot(off_tint[..., 0], off_tint[..., 1]) >= MIN_CHROMA).astype(np.uint8)
    areas = cv2.erode(coloured, np.ones((3, 3), np.uint8), borderValue=0)
    return float(areas.mean()) if areas.sum() >= min_points else 0.0


def check_size(width: int, height: int, frames: int) -> None:
    """Refuse an oversized file by its header, before any pixel is decoded."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
    if frames > MAX_FRAMES:
        raise ValueError(f"{frames:,} frames are over the limit of {MAX_FRAMES:,}")


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ValueError(f"unpacked, it is over the limit of {MAX_BYTES // 10**6} MB")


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
