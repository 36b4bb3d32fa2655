"""The pictures that a network is shown: a view of the scan, in one or more variants.

A model learns from each variant, and scores their mean embedding. The changes are the same for every scan, so two
nearly equal files get nearly equal scores.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

SIZE = 224
CROP_MARGIN = 0.25
"""Tissue kept on each side of the lesion, as a share of its longer side."""
BLACK = 2
MIN_LIT = 0.05
"""An outer row or column is a margin if a smaller share of it is brighter than black."""
LEVELS = (90, 45)
"""The mean and the standard deviation of a scan with standard contrast."""

Region = tuple[int, int, int, int]
"""x0, y0, x1, y1, in pixels."""


def bounds(columns: np.ndarray, rows: np.ndarray) -> Region:
    """From the first true value to the last; everything if none is true."""
    right, bottom = (len(flags) - int(flags[::-1].argmax()) for flags in (columns, rows))
    return int(columns.argmax()), int(rows.argmax()), right, bottom


def whole(pixels: np.ndarray) -> np.ndarray:
    """The scan squeezed into a square; a centre crop could cut the lesion."""
    return np.array(Image.fromarray(pixels).resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _clean(pixels: np.ndarray, _: object) -> tuple[np.ndarray, Region]:
    """The scan without its marks, and the region of it that lies within the black margins."""
    from bus_core.encoders.inputs.erasing import erase_marks, reduced

    # Margins are left out first, since their edge is as sharp as a mark. Erasing text may then widen them.
    left, top, right, bottom = _lit_region(pixels := reduced(pixels))
    pixels[top:bottom, left:right] = erase_marks(pixels[top:bottom, left:right])
    return pixels, _lit_region(pixels)


def _lit_region(pixels: np.ndarray) -> Region:
    return bounds(*((pixels > BLACK).mean(axis) > MIN_LIT for axis in (0, 1)))


def _crop(pixels: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, Region]:
    left, top, right, bottom = bounds(mask.any(0), mask.any(1))  # type: ignore[arg-type]
    margin, (height, width) = round(CROP_MARGIN * (max(right - left, bottom - top) - 1)), mask.shape
    region = max(left - margin, 0), max(top - margin, 0), min(right + margin, width), min(bottom + margin, height)
    return pixels, region


class View(NamedTuple):
    description: str
    select: Callable[..., tuple[np.ndarray, Region]]
    """From the scan and its mask to pixels, and the region of them that the network is shown."""


_MARGIN = "with a margin of a quarter of its size"
VIEWS = {
    "whole": View("the whole scan in grey", lambda pixels, _: (pixels, (0, 0, pixels.shape[1], pixels.shape[0]))),
    "clean": View("the scan in grey, with burnt-in marks erased and black margins removed", _clean),
    "crop": View(f"a grey crop around the outlined lesion, {_MARGIN}", _crop),
    "shape": View(f"the outlined lesion's silhouette, {_MARGIN}", lambda _, mask: _crop(np.uint8(255) * mask, mask)),
}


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
"""The variants that `@variants=N` uses. `variants=2` uses two altered copies and omits the original."""
