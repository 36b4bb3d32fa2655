"""What an encoder is shown of a scan. Studies and registered models prepare scans with the same functions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

SIZE = 224
CROP_MARGIN = 0.25
"""Tissue kept on each side of the lesion, as a share of its longer side."""


def whole(pixels: np.ndarray) -> np.ndarray:
    """The scan squeezed into a square; a centre crop could cut the lesion."""
    return np.array(Image.fromarray(pixels).resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def crop(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    margin = round(CROP_MARGIN * max(np.ptp(rows), np.ptp(columns)))
    top, left = max(rows[0] - margin, 0), max(columns[0] - margin, 0)
    return whole(pixels[top : rows[-1] + margin + 1, left : columns[-1] + margin + 1])


def shape(_: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The lesion's silhouette, which does not depend on the scanner's greys."""
    return crop(mask.astype(np.uint8) * 255, mask)


def outline(_: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return whole(mask.astype(np.uint8) * 255)


def hog(pixels: np.ndarray) -> np.ndarray:
    """13 x 13 blocks of 2 x 2 cells of 9 orientations: 6,084 values."""
    from skimage import feature

    cells = feature.hog(whole(pixels), orientations=9, pixels_per_cell=(16, 16), cells_per_block=(2, 2))
    return cells.astype(np.float32)


def clinical(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    from bus_core.encoders.clinical import measure

    return np.array(measure(pixels, mask), dtype=np.float32)


class View(NamedTuple):
    function: Callable[..., np.ndarray]
    needs_mask: bool

    def __call__(self, pixels: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        return self.function(pixels, mask) if self.needs_mask else self.function(pixels)


VIEWS = {
    "whole": View(whole, needs_mask=False),
    "crop": View(crop, needs_mask=True),
    "shape": View(shape, needs_mask=True),
    "outline": View(outline, needs_mask=True),
    "hog": View(hog, needs_mask=False),
    "clinical": View(clinical, needs_mask=True),
}
