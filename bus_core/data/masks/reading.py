"""The one reader of masks, for training and for prediction: from any annotation to the lesion on a scan's pixels."""

import codecs
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from bus_core.data.images.frame import Frame, to_8_bits
from bus_core.data.images.reading import UnreadableImage, decode, displayed, is_dicom, open_picture, opened, upright
from bus_core.data.masks.annotations import AnnotatedImage, Box, annotation_for
from bus_core.data.masks.lesion import Lesion, MaskProblem, UnusableMask
from bus_core.data.masks.silhouettes import lesion_in
from bus_core.data.masks.volumes import is_volume_data, read_volume

MaskSource = Path | bytes | Box

MAX_COVER = 0.95
BOX_OVERSHOOT = 0.1
"""How far a box may reach beyond the picture, as a share of the picture's side."""


def read_lesion(masks: Sequence[MaskSource], scan: Path | bytes, frame: Frame | None = None) -> Lesion:
    """The union of the masks, as booleans in the shape of `read_image(scan)`.

    Raises UnusableMask. An empty mask is no error: its `state` is `EMPTY`.

    Args:
        masks: One or more boxes, or paths or contents of image, DICOM SEG, NIfTI, NRRD, LabelMe or COCO files.
        scan: The path or content of the scan.
        frame: The decoded frame of the scan, if the caller has it.
    """
    frame = frame or decode(scan)
    lesions = [_read(source, scan if isinstance(scan, Path) else None, frame) for source in masks]
    parts = [_fit(lesion.mask, frame) for lesion in lesions]
    union, is_box = np.logical_or.reduce(parts), any(lesion.is_box for lesion in lesions)
    if not union.any() and any(lesion.mask.any() for lesion in lesions):
        raise UnusableMask(MaskProblem.OUTSIDE)
    if not is_box and np.count_nonzero(union) > MAX_COVER * union.size:
        raise UnusableMask(MaskProblem.WHOLE)
    return Lesion(union, is_box)


def _fit(mask: np.ndarray, frame: Frame) -> np.ndarray:
    """A mask may be drawn on the whole frame, on its ultrasound region, or on the picture as it is read."""
    if mask.shape != frame.shape:
        whole = np.zeros(frame.shape, bool)
        if mask.shape == frame.crop(whole.view(np.uint8)).shape:
            return mask
        if mask.shape != whole[frame.region].shape:
            sizes = f"{mask.shape[1]} x {mask.shape[0]} pixels, and its scan {whole.shape[1]} x {whole.shape[0]}"
            raise UnusableMask(MaskProblem.OTHER_SIZE, sizes)
        whole[frame.region], mask = mask, whole
    return mask[frame.region] if frame.aspect == 1 else frame.crop(mask * np.uint8(255)) > 127


def _read(source: MaskSource, scan: Path | None, frame: Frame) -> Lesion:
    if isinstance(source, Box):
        return _box(source, frame)
    try:
        with opened(source) as (stream, head):
            if is_dicom(head):
                return Lesion(_dicom(stream, frame))
            if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")):
                annotation = annotation_for(source, scan)
                _check_grid(frame, annotation.size or (), annotation.is_upright)
                return annotation.lesion(frame.shape)
            if is_volume_data(head):
                _check_grid(frame)
                slices = read_volume(stream, head, frame.shape)
                return Lesion(_of_frame(lambda index: lesion_in(_as_bytes(slices[index])), len(slices), frame))
            picture, pages = open_picture(stream)
            if frame.orientation > 1 and picture.getexif().get(0x0112, 1) == 1:  # It has no tag of its own.
                _check_grid(frame, picture.size[::-1])
            return Lesion(_of_frame(lambda index: _page(picture, index), pages, frame))
    except UnreadableImage as error:
        missing = isinstance(error.__cause__, FileNotFoundError)
        detail = error.reason if isinstance(source, bytes) else f"{source}: {error.reason}"
        raise UnusableMask(MaskProblem.MISSING if missing else MaskProblem.UNREADABLE, detail) from error


def _check_grid(frame: Frame, size: tuple[int, ...] = (), is_upright: bool = False) -> None:
    """Some tools obey a scan's orientation tag and some do not. Only after a quarter turn can the size tell which."""
    if frame.orientation > 1 and not (is_upright or (frame.orientation > 4 and size == frame.shape != size[::-1])):
        raise UnusableMask(MaskProblem.AXES, "its scan is turned by an EXIF tag; save the scan upright, as a PNG")


def _box(box: Box, frame: Frame) -> Lesion:
    height, width = frame.shape
    if max(-box.x0 / width, -box.y0 / height, box.x1 / width - 1, box.y1 / height - 1) > BOX_OVERSHOOT:
        raise UnusableMask(MaskProblem.OUTSIDE, f"the box is {box}, and its scan {width} x {height} pixels")
    return AnnotatedImage("", None, [("", "box", [box.x0, box.y0, box.x1, box.y1])]).lesion(frame.shape)


def _dicom(stream: BinaryIO, frame: Frame) -> np.ndarray:
    from bus_core.data.images.dicom import DicomFile, displayed_frame
    from bus_core.data.masks.dicom import read_segmentation

    file = DicomFile(stream)
    if file.is_segmentation:
        return lesion_in(_as_bytes(read_segmentation(file, frame)))
    if file.header.PhotometricInterpretation == "PALETTE COLOR":
        return _of_frame(lambda i: lesion_in(displayed_frame(file.frame(i), file.header)[0]), file.frames, frame)
    return _of_frame(lambda i: lesion_in(_as_bytes(file.frame(i))), file.frames, frame)


def _of_frame(read: Callable[[int], np.ndarray], count: int, frame: Frame) -> np.ndarray:
    """From a stack of `count` masks, read the mask of the scan's frame."""
    if count == 1:
        return read(0)
    if count != frame.frames:
        raise UnusableMask(MaskProblem.OTHER_FRAME, f"it has {count} frames, and its scan has not")
    if not (mask := read(frame.index)).any():
        raise UnusableMask(MaskProblem.OTHER_FRAME, f"frame {frame.index + 1} is read, and has no outline")
    return mask


def _page(picture: Image.Image, index: int) -> np.ndarray:
    lossy = picture.format in ("JPEG", "MPO", "WEBP")
    picture = upright(picture, index)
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
