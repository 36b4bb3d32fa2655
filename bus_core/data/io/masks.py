"""The one reader of masks, for training and for prediction: from any annotation to the lesion on a scan's pixels."""

import codecs
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from bus_core.data.io.annotations import AnnotatedImage, Box, annotation_for
from bus_core.data.io.formats import is_dicom
from bus_core.data.io.frame import Frame, middle, to_8_bits
from bus_core.data.io.images import UnreadableImage, decode, displayed, open_picture, opened, upright
from bus_core.data.io.mask_problems import MaskProblem, UnusableMask
from bus_core.data.io.silhouettes import lesion_in
from bus_core.data.io.volumes import is_volume_data, read_volume

MaskSource = Path | bytes | Box

MAX_COVER = 0.95
BOX_OVERSHOOT = 0.1
"""How far a box may reach beyond the picture, as a share of the picture's side."""


class Lesion(NamedTuple):
    mask: np.ndarray
    is_box: bool = False
    """Only a box was given: it tells where the lesion is, but not its shape."""


def read_mask(masks: Sequence[MaskSource], scan: Path | bytes | None = None) -> np.ndarray:
    """The `mask` of `read_lesion`."""
    return read_lesion(masks, scan).mask


def read_lesion(masks: Sequence[MaskSource], scan: Path | bytes | None = None, frame: Frame | None = None) -> Lesion:
    """The union of the masks, as booleans. Given its scan, it has the shape of `read_image(scan)`.

    A mask is a `Box`, or the path or content of an image, a DICOM SEG, or a NIfTI, NRRD, LabelMe or COCO file.
    `frame` is `decode(scan)`, for a caller that has it. Raises UnusableMask; an empty mask is returned as it is.
    """
    frame = frame or (None if scan is None else decode(scan))
    lesions = [_read(source, scan if isinstance(scan, Path) else None, frame) for source in masks]
    parts = [_fit(lesion.mask, frame) if frame else lesion.mask for lesion in lesions]
    if len({part.shape for part in parts}) != 1:
        raise UnusableMask(MaskProblem.OTHER_SIZE, "a scan needs one mask, or several of one size")
    union, is_box = np.logical_or.reduce(parts), any(lesion.is_box for lesion in lesions)
    if not union.any() and any(lesion.mask.any() for lesion in lesions):
        raise UnusableMask(MaskProblem.OUTSIDE)
    if not is_box and np.count_nonzero(union) > MAX_COVER * union.size:
        raise UnusableMask(MaskProblem.WHOLE)
    return Lesion(union, is_box)


def _fit(mask: np.ndarray, frame: Frame) -> np.ndarray:
    """A mask may be drawn on the whole frame, on its ultrasound region, or on the picture as it is read."""
    if mask.shape != _shape(frame):
        whole = np.zeros(_shape(frame), bool)
        if mask.shape == frame.crop(whole.view(np.uint8)).shape:
            return mask
        if mask.shape != whole[frame.region].shape:
            sizes = f"{mask.shape[1]} x {mask.shape[0]} pixels, and its scan {whole.shape[1]} x {whole.shape[0]}"
            raise UnusableMask(MaskProblem.OTHER_SIZE, sizes)
        whole[frame.region], mask = mask, whole
    return mask[frame.region] if frame.aspect == 1 else frame.crop(mask * np.uint8(255)) > 127


def _shape(frame: Frame) -> tuple[int, int]:
    return frame.picture.height, frame.picture.width


def _read(source: MaskSource, scan: Path | None, frame: Frame | None) -> Lesion:
    if isinstance(source, Box):
        return _box(source, frame)
    try:
        with opened(source) as (stream, head):
            if is_dicom(head):
                return Lesion(_dicom(stream, frame))
            if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")):
                return _drawn(annotation_for(source, scan), frame)
            if is_volume_data(head):
                slices = read_volume(stream, head, _shape(frame) if frame else None)
                return Lesion(_of_frame(lambda index: lesion_in(_as_bytes(slices[index])), len(slices), frame))
            picture, pages = open_picture(stream)
            return Lesion(_of_frame(lambda index: _page(picture, index), pages, frame))
    except UnreadableImage as error:
        missing = isinstance(error.__cause__, FileNotFoundError)
        detail = error.reason if isinstance(source, bytes) else f"{source}: {error.reason}"
        raise UnusableMask(MaskProblem.MISSING if missing else MaskProblem.UNREADABLE, detail) from error


def _box(box: Box, frame: Frame | None) -> Lesion:
    if frame is None:
        raise UnusableMask(MaskProblem.OUTSIDE, "a box needs its scan")
    height, width = _shape(frame)
    if max(-box.x0 / width, -box.y0 / height, box.x1 / width - 1, box.y1 / height - 1) > BOX_OVERSHOOT:
        raise UnusableMask(MaskProblem.OUTSIDE, f"the box is {box}, and its scan {width} x {height} pixels")
    return _drawn(AnnotatedImage("", None, shapes=(("box", [box.x0, box.y0, box.x1, box.y1]),)), frame)


def _drawn(image: AnnotatedImage, frame: Frame | None) -> Lesion:
    size = image.size or (_shape(frame) if frame else None)
    if size is None:
        raise UnusableMask(MaskProblem.OTHER_SIZE, "the annotation gives no size")
    return Lesion(image.mask(size), image.is_box)


def _dicom(stream: BinaryIO, frame: Frame | None) -> np.ndarray:
    from bus_core.data.io.dicom import displayed_frame
    from bus_core.data.io.dicom_file import DicomFile
    from bus_core.data.io.dicom_masks import read_segmentation

    file = DicomFile(stream)
    if file.is_segmentation:
        return read_segmentation(file, frame)

    def read(index: int) -> np.ndarray:
        stored = file.frame(index)
        palette = file.header.PhotometricInterpretation == "PALETTE COLOR"
        return lesion_in(displayed_frame(stored, file.header)[0] if palette else _as_bytes(stored))

    return _of_frame(read, file.frames, frame)


def _of_frame(read: Callable[[int], np.ndarray], count: int, frame: Frame | None) -> np.ndarray:
    """Of a stack of masks, the one for the frame that is read of the scan."""
    if count == 1:
        return read(0)
    if frame is None or count != frame.frames:
        raise UnusableMask(MaskProblem.OTHER_FRAME, f"it has {count} frames, and its scan has not")
    if not (mask := read(middle(count))).any():
        raise UnusableMask(MaskProblem.OTHER_FRAME, f"frame {middle(count) + 1} is read, and has no outline")
    return mask


def _page(picture: Image.Image, index: int) -> np.ndarray:
    if index:
        picture.seek(index)
    lossy = picture.format in ("JPEG", "MPO", "WEBP")
    picture = upright(picture)
    if picture.mode.startswith(("I", "F")):
        return lesion_in(_as_bytes(np.asarray(picture)))
    values = np.asarray(displayed(picture))
    if picture.has_transparency_data and not values.any():  # painted in black, on a transparent layer
        alpha = np.asarray(picture.convert("RGBA").getchannel("A"))
        values = alpha if alpha.min() == 0 else values
    return lesion_in(values, lossy)


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """Labels of any size stay apart from the background, and probabilities are cut at one half."""
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    values = np.nan_to_num(values)
    labels = np.unique(values)
    if values.dtype.kind == "f" and 0 <= labels[0] <= labels[-1] <= 1 and len(labels) > 2:
        return np.ascontiguousarray(values >= 0.5).view(np.uint8)
    if len(labels) < 32:
        return np.ascontiguousarray(np.searchsorted(labels, values) + (labels[0] > 0), np.uint8)
    return np.ascontiguousarray(to_8_bits(values))
