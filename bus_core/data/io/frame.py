"""One decoded picture, and the limits on what is decoded."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

MAX_PIXELS = 25_000_000
MAX_FRAMES = 2_000
WHOLE = (slice(None), slice(None))


@dataclass(frozen=True)
class Frame:
    picture: Image.Image
    """Upright and opaque, in mode L or RGB."""
    region: tuple[slice, slice] = WHOLE
    """The rows and columns that hold the ultrasound image."""
    patient: str = ""
    device: str = ""
    frames: int = 1
    """How many the file holds."""
    uncropped: bool = False
    """A DICOM frame that declares no ultrasound region, and so keeps any banner."""

    def pixels(self) -> np.ndarray:
        return np.array(np.asarray(self.picture.convert("L"))[self.region])


def check_size(width: int, height: int, frames: int) -> None:
    """Called on the header, so that an oversized file costs nothing."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
    if frames > MAX_FRAMES:
        raise ValueError(f"{frames:,} frames are over the limit of {MAX_FRAMES:,}")


def middle(frames: int) -> int:
    """The index of the frame that stands for a cine loop."""
    return (frames - 1) // 2


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Keep the top eight bits of the smallest usual depth that holds the values.

    Files often store 8 or 12 bits in a 16-bit container without saying so. Stretching from minimum to maximum
    would instead change the brightness of every scan by another amount.
    """
    if values.dtype == np.uint8:
        return values
    if not np.isfinite(values).all():
        raise ValueError("some pixels are not numbers")
    if values.dtype.kind == "f" and values.max() <= 1:
        values = values * 255
    levels = np.rint(values).astype(np.int64)
    levels -= min(levels.min(), 0)
    needed = int(levels.max()).bit_length()
    bits = min((depth for depth in (8, 10, 12, 14, 16) if depth >= needed), default=needed)
    return (levels >> (bits - 8)).astype(np.uint8)
