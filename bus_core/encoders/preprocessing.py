"""From a scan to an encoder's input. Studies and registered models use the same functions."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from PIL import Image

from bus_core.cache.arrays import Arrays
from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest
from bus_core.encoders.variants import VARIANTS, Region, bounds

SIZE = 224
CROP_MARGIN = 0.25
"""Tissue kept on each side of the lesion, as a share of its longer side."""
LIBRARIES = ("numpy", "pillow", "scipy", "scikit-image", "opencv-python-headless")


class Preprocessing(NamedTuple):
    """One input of an encoder."""

    name: str
    """One of PICTURES or MEASURES, or `table` or `column`."""
    variant: int = 0
    side: int = SIZE
    source: str = ""
    """The table's file, or the column's header."""

    @property
    def needs_mask(self) -> bool:
        return self.name in ("crop", "shape", "outline", "clinical")

    @property
    def folder(self) -> str:
        """Its place in the cache, which changes with its code and libraries."""
        return f"views/{self.name}-{digest(self.variant, self.side, _code_key(self.name))}"


def preprocess(steps: Sequence[Preprocessing], pixels: np.ndarray, mask: np.ndarray | None) -> list[Arrays]:
    """For each step, the encoder's `input` and, if that is a picture, its `frame` on the scan."""
    regions = {name: PICTURES[name](pixels, mask) for name in {step.name for step in steps} & PICTURES.keys()}
    return [
        dict(zip(("input", "frame"), VARIANTS[step.variant].draw(*regions[step.name], step.side), strict=True))
        if step.name in PICTURES
        else {"input": MEASURES[step.name](pixels, mask)}
        for step in steps
    ]


def whole(pixels: np.ndarray) -> np.ndarray:
    """The scan squeezed into a square; a centre crop could cut the lesion."""
    return np.array(Image.fromarray(pixels).resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _everything(pixels: np.ndarray, _: object) -> tuple[np.ndarray, Region]:
    return pixels, (0, 0, pixels.shape[1], pixels.shape[0])


def _clean(pixels: np.ndarray, _: object) -> tuple[np.ndarray, Region]:
    from bus_core.encoders.erasing import clean

    return clean(pixels)


def _crop(pixels: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, Region]:
    left, top, right, bottom = bounds(mask.any(0), mask.any(1))  # type: ignore[arg-type]
    margin = round(CROP_MARGIN * (max(right - left, bottom - top) - 1))
    height, width = mask.shape
    return pixels, (
        max(left - margin, 0),
        max(top - margin, 0),
        min(right + margin, width),
        min(bottom + margin, height),
    )


def _shape(_: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, Region]:
    """The lesion's silhouette, which does not depend on the scanner's greys."""
    return _crop(mask.astype(np.uint8) * 255, mask)


def _outline(_: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return whole(mask.astype(np.uint8) * 255)


def _hog(pixels: np.ndarray, _: object) -> np.ndarray:
    """13 x 13 blocks of 2 x 2 cells of 9 orientations: 6,084 values."""
    from skimage import feature

    cells = feature.hog(whole(pixels), orientations=9, pixels_per_cell=(16, 16), cells_per_block=(2, 2))
    return cells.astype(np.float32)


def _clinical(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    from bus_core.encoders.clinical import measure

    return np.array(measure(pixels, mask), dtype=np.float32)


PICTURES: dict[str, Callable[..., tuple[np.ndarray, Region]]] = {
    "whole": _everything,
    "clean": _clean,
    "crop": _crop,
    "shape": _shape,
}
"""Each gives pixels, and the region of them that the encoder is shown."""
MEASURES: dict[str, Callable[..., np.ndarray]] = {"outline": _outline, "hog": _hog, "clinical": _clinical}


@cache
def _code_key(name: str) -> str:
    own = {"clean": "erasing", "clinical": "clinical", "column": "sheet_inputs"}.get(name, "variants")
    code = code_digest(*(f"encoders/{module}.py" for module in ("preprocessing", "variants", own)))
    return digest(code, [version(library) for library in LIBRARIES])
