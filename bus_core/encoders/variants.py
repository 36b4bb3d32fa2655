"""Altered copies of a scan. A model learns from each of them, and scores their mean embedding.

The changes are the same for every scan, so two nearly equal files get nearly equal scores.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

LEVELS = (90, 45)
"""The mean and the standard deviation of a scan with standard contrast."""

Region = tuple[int, int, int, int]
"""x0, y0, x1, y1, in pixels."""


def bounds(columns: np.ndarray, rows: np.ndarray) -> Region:
    """From the first true value to the last; everything if none is true."""
    right, bottom = (len(flags) - int(flags[::-1].argmax()) for flags in (columns, rows))
    return int(columns.argmax()), int(rows.argmax()), right, bottom


class Variant(NamedTuple):
    description: str
    scale: float = 1
    """Its side, as a multiple of the encoder's `size`."""
    mirrored: bool = False
    margin: float = 0
    """Black added on each side, as a share of the scan's side. Negative values cut the scan."""
    gamma: float = 1
    blur: float = 0
    standard_contrast: bool = False

    def draw(self, pixels: np.ndarray, region: Region, side: int) -> tuple[np.ndarray, np.ndarray]:
        """This variant of a region of the scan, as a square of `side` pixels, and its frame.

        The frame says where the square's left, top, right and bottom edges lie, on a scan that reaches from -1 to 1.
        A mirrored variant has its left edge on the right.
        """
        left, top, right, bottom = region
        picture = Image.fromarray(pixels[top:bottom, left:right])
        x, y = (round(self.margin * length) for length in picture.size)
        picture = picture.crop((-x, -y, picture.width + x, picture.height + y))
        picture = picture.resize((side, side), Image.Resampling.BICUBIC).filter(ImageFilter.GaussianBlur(self.blur))
        grey = 255 * (np.asarray(picture) / 255) ** self.gamma
        if self.standard_contrast:
            grey = LEVELS[0] + LEVELS[1] * (grey - grey.mean()) / max(grey.std(), 1)
        edges = np.array([left - x, top - y, right + x, bottom + y])
        if self.mirrored:
            grey, edges = grey[:, ::-1], edges[[2, 1, 0, 3]]
        frame = edges / (pixels.shape[::-1] * 2) * 2 - 1
        return grey.round().clip(0, 255).astype(np.uint8), frame.astype(np.float32)


VARIANTS = (
    Variant("as it is"),
    Variant("larger, mirrored and with standard contrast", scale=1.3, mirrored=True, standard_contrast=True),
    Variant("smaller, padded, darker and blurred", scale=0.875, margin=0.06, gamma=1.3, blur=0.6),
    Variant("mirrored, cut and brighter", mirrored=True, margin=-0.08, gamma=0.75),
)
CHOICES = {1: (0,), 2: (1, 2), 3: (0, 1, 2), 4: (0, 1, 2, 3)}
"""Which are used, for each number of variants. Two that differ widely add more than the plain scan does."""
