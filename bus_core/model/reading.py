"""From a scan, mask or box as a caller gives it to the arrays that an encoder takes."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from bus_core.data.io.frame import Frame
from bus_core.data.io.images import decode, fit_mask, read_mask
from bus_core.encoders.inference import Box
from bus_core.errors import BusError

Picture = str | os.PathLike[str] | bytes | np.ndarray
"""A file's path, its bytes, or pixels: height by width, perhaps by colour."""


def file_of(picture: Picture) -> Path | None:
    return Path(picture).expanduser() if isinstance(picture, str | os.PathLike) else None


def read_frame(scan: Picture) -> Frame:
    if isinstance(scan, np.ndarray) and scan.dtype == np.uint8 and scan.ndim == 2 and scan.size:
        return Frame(Image.fromarray(scan))
    return decode(_source(scan))


def read_outline(mask: Picture | Sequence[Picture], scan: Picture, frame: Frame) -> np.ndarray:
    """One mask or the union of several, over the scan's ultrasound region."""
    if isinstance(mask, np.ndarray) and mask.dtype == bool and mask.ndim == 2:
        return fit_mask(mask, frame)
    masks = mask if isinstance(mask, list | tuple) else [mask]
    return read_mask([_source(each) for each in masks], scan=_source(scan))


def origin_of(frame: Frame) -> tuple[int, int]:
    return frame.region[1].start or 0, frame.region[0].start or 0


def parse_box(box: str | Sequence[float]) -> Box:
    """
    >>> parse_box("10, 20, 110.4, 90")
    (10, 20, 110, 90)
    """
    try:
        x0, y0, x1, y1 = (round(float(value)) for value in (box.split(",") if isinstance(box, str) else box))
    except (TypeError, ValueError, OverflowError):
        raise BusError(f"A box is four numbers, not {box!r}. Write X0,Y0,X1,Y1 in pixels, from the top left.") from None
    if x0 >= x1 or y0 >= y1:
        raise BusError(f"The box {x0},{y0},{x1},{y1} is empty. Give its top left corner, then its bottom right corner.")
    return x0, y0, x1, y1


def box_in_region(box: str | Sequence[float], frame: Frame) -> Box:
    """A box is given on the file's whole picture, as a viewer shows it."""
    x0, y0, x1, y1 = parse_box(box)
    (left, top), (height, width) = origin_of(frame), frame.pixels().shape
    inside = max(x0 - left, 0), max(y0 - top, 0), min(x1 - left, width), min(y1 - top, height)
    fits = min(x0, y0) >= 0 and x1 <= frame.picture.width and y1 <= frame.picture.height
    if not fits or inside[0] >= inside[2] or inside[1] >= inside[3]:
        raise BusError(
            f"The box {x0},{y0},{x1},{y1} is not inside the scan, which is {left},{top},{left + width},{top + height}. "
            "Write X0,Y0,X1,Y1 in pixels, from the top left."
        )
    return inside


def _source(picture: Picture) -> Path | bytes:
    """Pixels go through the same reader as files, so both give the same score."""
    if isinstance(picture, bytes):
        return picture
    if file := file_of(picture):
        return file
    pixels, stream = np.asarray(picture), io.BytesIO()
    try:
        if pixels.ndim not in (2, 3):
            raise ValueError
        Image.fromarray(pixels).save(stream, "TIFF")
    except (TypeError, ValueError, SystemError):
        raise BusError(
            f"A {type(picture).__name__} of shape {pixels.shape} and type {pixels.dtype} is not a picture. "
            "Give a path, a file's bytes, or uint8 pixels of shape (height, width) or (height, width, 3)."
        ) from None
    return stream.getvalue()
