"""From a scan, mask or box as a caller gives it to the arrays that an encoder takes."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from bus_core.data.images.frame import Frame
from bus_core.data.images.reading import decode, read_frames
from bus_core.data.masks.annotations import Box
from bus_core.data.masks.reading import read_lesion
from bus_core.errors import BusError
from bus_core.utils.folders import expanded

Picture = str | os.PathLike[str] | bytes | np.ndarray
"""A file's path, its bytes, or pixels: height by width, perhaps by colour."""
AnyBox = Box | str | Sequence[float]


class Case(NamedTuple):
    """The arguments of `Ensemble.predict` for one scan."""

    scan: Picture
    masks: Sequence[Picture | Box] = ()
    box: AnyBox | None = None
    columns: Mapping[str, object] = {}
    frame: int | None = None
    frames: int | None = None
    pixel_size_mm: float | None = None


def file_of(picture: Picture) -> Path | None:
    return expanded(picture) if isinstance(picture, str | os.PathLike) else None


def read_scan(scan: Picture, frame: int | None, count: int) -> list[Frame]:
    """The frame with the number `frame`, or else up to `count` evenly spaced ones."""
    return read_frames(_source(scan), count) if frame is None else [decode(_source(scan), frame)]


def read_outline(masks: Sequence[Picture | Box], scan: Picture, frame: Frame) -> np.ndarray:
    """One mask or the union of several, of the shape of `frame.pixels()`."""
    lesion = read_lesion([each if isinstance(each, Box) else _source(each) for each in masks], _source(scan), frame)
    if lesion.is_box:
        raise BusError("This model needs the lesion's mask, and was given only a box. Give an outline.")
    return lesion.mask


def region_of(frame: Frame) -> tuple[int, int, int, int]:
    rows, columns = range(frame.picture.height)[frame.region[0]], range(frame.picture.width)[frame.region[1]]
    return columns.start, rows.start, columns.stop, rows.stop


def parse_box(box: AnyBox) -> Box:
    """
    >>> parse_box([10, 20, 110, 90]) == parse_box("10,20,110,90")
    True
    """
    return box if isinstance(box, Box) else Box.parse(",".join(map(str, np.ravel(np.array(box, dtype=object)))))


def box_in_region(box: AnyBox, frame: Frame) -> tuple[int, int, int, int]:
    """From a box on the file's whole picture, as a viewer shows it, to one on `frame.pixels()`."""
    box, (width, height) = parse_box(box), frame.picture.size
    drawn = np.zeros((height, width), np.uint8)
    if min(box.x0, box.y0) >= 0 and box.x1 <= width and box.y1 <= height:
        drawn[math.floor(box.y0) : math.ceil(box.y1), math.floor(box.x0) : math.ceil(box.x1)] = 255
    if not (inside := Image.fromarray(frame.crop(drawn)).getbbox()):
        raise BusError(
            f"The box {box} is not inside the scan, which is {Box(*region_of(frame))}. "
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
