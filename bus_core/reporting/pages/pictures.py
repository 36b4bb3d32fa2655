"""A scan as the pages show it: its picture, with outlines drawn over it by `templates/scan.html`."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from bus_core.data.images.reading import decode
from bus_core.data.locations import LocalScan
from bus_core.data.masks.reading import MaskSource, read_lesion
from bus_core.errors import BusError
from bus_core.utils.pages import data_uri

FULL, LARGE, MEDIUM, SMALL = 2048, 1024, 640, 200
OVERLAY, MAX_OPACITY = 96, 0.65
FOR, AGAINST = (255, 59, 31), (42, 111, 255)
"""The colours of a class map. `scan.css` repeats them for the key."""


@dataclass(frozen=True)
class Picture:
    uri: str
    width: int
    height: int
    """The size of the scan. The picture may have fewer pixels."""
    outlined: str = ""
    found: str = ""
    """SVG paths, in the scan's pixels, of the given mask and of the lesion that a model found."""


def picture(pixels: np.ndarray, side: int, mask: np.ndarray | None = None, found: np.ndarray | None = None) -> Picture:
    """`found` is a boolean mask, or a uint8 grid of probabilities that covers the scan."""
    height, width = pixels.shape[:2]
    if found is not None and found.dtype != bool:
        found = cv2.resize(found, (width, height), interpolation=cv2.INTER_LINEAR) > 127
    return Picture(thumbnail(pixels, side), width, height, _path(mask), _path(found))


def local_picture(scan: LocalScan | None, side: int, found: np.ndarray | None = None) -> Picture | None:
    """None if the scan is not on this machine, or can no longer be read."""
    if scan is None:
        return None
    try:
        pixels, mask = read_to_draw(scan.file, scan.masks, scan.frame)
    except BusError:
        return None
    return picture(pixels, side, mask, found)


def read_to_draw(
    file: Path, masks: Sequence[MaskSource], frame: int | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """A scan's pixels, and its mask if it has a usable one. `frame` is a clip's frame; by default the middle one."""
    decoded, mask = decode(file, frame), None
    with suppress(BusError):
        mask = read_lesion(masks, file, decoded).mask if masks else None
    return decoded.pixels(), mask


def overlay(class_map: np.ndarray | None) -> str:
    """A transparent PNG to lay over the scan, as a data URI: red above 0 and blue below. No map gives ""."""
    if class_map is None:
        return ""
    values = cv2.resize(class_map.astype(np.float32), (OVERLAY, OVERLAY), interpolation=cv2.INTER_CUBIC)[..., None]
    opacity = MAX_OPACITY * np.abs(values) / (np.abs(values).max() or 1)
    layer, stream = np.dstack([np.where(values > 0, FOR, AGAINST), 255 * opacity]), io.BytesIO()
    Image.fromarray(layer.astype(np.uint8)).save(stream, "PNG")
    return data_uri(stream.getvalue())


def thumbnail(pixels: np.ndarray, side: int) -> str:
    """A JPEG that fits a square of `side`, as a data URI."""
    image, stream = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    image.save(stream, "JPEG", quality=88)
    return data_uri(stream.getvalue(), "jpeg")


def _path(mask: np.ndarray | None) -> str:
    if mask is None:
        return ""
    contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    corners = (cv2.approxPolyDP(contour, 0.8, closed=True)[:, 0] for contour in contours)
    return "".join("M" + " ".join(f"{x},{y}" for x, y in points) + "Z" for points in corners)
