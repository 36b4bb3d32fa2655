"""The kinds of input that an encoder takes. Studies and registered models compute them with the same functions."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from importlib.metadata import version

import numpy as np
import pandas as pd

from bus_core.cache.arrays import Arrays
from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest
from bus_core.encoders.inputs.pictures import SIZE, VARIANTS, VIEWS, whole

LIBRARIES = ("numpy", "pillow", "scipy", "scikit-image", "opencv-python-headless")
NEED_MASK = ("crop", "shape", "clinical", "outline")


@dataclass(frozen=True)
class Input:
    """One array for each scan, which the cache holds."""

    name: str

    @property
    def needs_mask(self) -> bool:
        return self.name in NEED_MASK

    @property
    def folder(self) -> str:
        """Its place in the cache, which changes with the code of this stage and with its libraries."""
        return f"views/{self.name}-{digest(astuple(self), stage_key())}"

    def keys(self, scans: pd.DataFrame) -> list[str]:
        """Each scan's key in that folder. `scans` is a `scan_table`."""
        return (scans["content"] + "-" + scans["mask_content"] if self.needs_mask else scans["content"]).tolist()


@dataclass(frozen=True)
class Picture(Input):
    """One variant of one of the VIEWS: grey bytes of shape (side, side)."""

    variant: int = 0
    side: int = SIZE


class Measurement(Input):
    """One of the MEASUREMENTS."""


def preprocess(steps: Sequence[Input], pixels: np.ndarray, mask: np.ndarray | None) -> list[Arrays]:
    """For each picture or measurement of one grey scan, the `input` and, for a picture, its `frame` on the scan.

    >>> preprocess([Picture("whole", side=64)], np.zeros((30, 40), np.uint8), None)[0]["input"].shape
    (64, 64)
    """
    view = cache(lambda name: VIEWS[name].select(pixels, mask))

    def compute(step: Input) -> Arrays:
        if isinstance(step, Picture):
            picture, frame = VARIANTS[step.variant].draw(*view(step.name), step.side)
            return {"input": picture, "frame": frame}
        return {"input": MEASUREMENTS[step.name](pixels, mask)}

    return list(map(compute, steps))


def _hog(pixels: np.ndarray, _: object) -> np.ndarray:
    """13 x 13 blocks of 2 x 2 cells of 9 orientations: 6,084 values."""
    from skimage import feature

    cells = feature.hog(whole(pixels), orientations=9, pixels_per_cell=(16, 16), cells_per_block=(2, 2))
    return cells.astype(np.float32)


def _clinical(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    from bus_core.segmentation.measurements import measure

    return np.array(measure(pixels, mask), dtype=np.float32)


MEASUREMENTS: dict[str, Callable[..., np.ndarray]] = {
    "hog": _hog,
    "clinical": _clinical,
    "outline": lambda _, mask: whole(mask.astype(np.uint8) * 255),
}
OUTLINE = Measurement("outline")
"""The given mask, from which a lesion finder learns."""


@cache
def stage_key() -> str:
    return digest(code_digest("encoders/inputs", "segmentation/measurements.py"), list(map(version, LIBRARIES)))
