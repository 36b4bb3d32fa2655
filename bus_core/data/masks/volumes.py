"""Masks in NIfTI and NRRD files, as 3D Slicer and ITK-SNAP save them.

Both formats list x first, so an array is the transpose of its picture. The tools place a picture with x along L and
y along P of the LPS axes, and its first pixel at the origin. A volume that was reoriented since is turned back.
A header without axes is treated as a script's identity matrix.
"""

import bz2
import gzip
import io
import math
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bus_core.data.images.frame import MAX_BYTES, check_bytes
from bus_core.data.masks.lesion import MaskProblem, UnusableMask

VOLUME_SUFFIX = re.compile(r"(\.seg)?\.(nii|nii\.gz|nrrd)$", re.IGNORECASE)
RAS_TO_LPS = np.array([-1, -1, 1])
NIFTI_HEADER_SIZES = (348, 540)
UNPACKERS = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}


def is_volume(file: Path) -> bool:
    """NIfTI and NRRD files are read as masks, never as scans."""
    return bool(VOLUME_SUFFIX.search(file.name))


def mask_stem(file: Path) -> str:
    """The name without its suffix, which may have two parts.

    >>> mask_stem(Path("a.1.nii.gz")), mask_stem(Path("a.seg.nrrd")), mask_stem(Path("a.png"))
    ('a.1', 'a', 'a')
    """
    return VOLUME_SUFFIX.sub("", file.name) if is_volume(file) else file.stem


def is_volume_data(head: bytes) -> bool:
    sizes = {int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big")}
    return head.startswith((b"NRRD", b"\x1f\x8b")) or not sizes.isdisjoint(NIFTI_HEADER_SIZES)


def read_volume(stream: BinaryIO, head: bytes, shape: tuple[int, int]) -> np.ndarray:
    """The values as slices by height by width. `shape` is the height and width of the scan's frame."""
    values, axes, origin, offset = _read_nrrd(stream) if head.startswith(b"NRRD") else _read_nifti(stream, head)
    if offset is not None and values.shape[:2] != shape[::-1]:  # Slicer can crop to the segments
        after = np.array(shape[::-1]) - offset[:2] - values.shape[:2]
        if min(*offset[:2], *after) >= 0 and values.shape[2] == 1 and offset[2] == 0:
            return np.pad(values, [*zip(offset[:2], after, strict=True), (0, 0)]).T
    if values.shape[2] > 1 and 1 in values.shape[:2]:  # one slice, along another axis
        slices = np.moveaxis(values, values.shape.index(1), 2).T
    else:
        slices = _oriented(values, axes[:2, :2], origin[:2])
    # Scripts often save an array with its rows first, which shows unless the picture is square.
    swapped = slices.swapaxes(1, 2)
    return swapped if slices.shape[1:] != shape and swapped.shape[1:] == shape else slices


def _oriented(values: np.ndarray, axes: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Column k of `axes` is the step in LPS along array axis k."""
    if abs(axes[0, 0]) < abs(axes[1, 0]) and abs(axes[1, 1]) < abs(axes[0, 1]):
        values, axes = values.swapaxes(0, 1), axes[:, ::-1]
    steps = np.diag(axes)
    backwards = np.flatnonzero(steps < 0)
    if len(backwards) == 2 and not origin.any():  # a script's identity matrix in RAS, which says nothing
        if values.shape[0] == values.shape[1] and not np.array_equal(values, values.swapaxes(0, 1)):
            raise UnusableMask(MaskProblem.AXES, "it is square, and its header does not say whether x or y comes first")
        return values.T
    ends = origin + steps * (np.array(values.shape[:2]) - 1)
    if (np.abs(ends[backwards]) > np.abs(steps[backwards])).any():
        raise UnusableMask(MaskProblem.AXES, "it is mirrored, and does not start where the scan starts")
    return np.flip(values, tuple(backwards)).T


def _read_nifti(stream: BinaryIO, head: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray, None]:
    import nibabel

    data = _unpack(gzip.open(stream) if head.startswith(b"\x1f\x8b") else stream)  # noqa: SIM115
    second = nibabel.Nifti2Header.may_contain_header(data)
    image = (nibabel.Nifti2Image if second else nibabel.Nifti1Image).from_bytes(data)
    check_bytes(math.prod(image.shape) * image.get_data_dtype().itemsize)
    values = np.asarray(image.dataobj)
    if values.dtype.names:  # RGB
        values = np.maximum.reduce([values[name] for name in values.dtype.names[:3]])
    placed = image.header["sform_code"] or image.header["qform_code"]
    affine = RAS_TO_LPS[:, None] * image.affine[:3] if placed else -np.eye(3, 4)
    return _three_axes(values), affine[:, :3], affine[:, 3], None


def _read_nrrd(stream: BinaryIO) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    import nrrd

    header = nrrd.read_header(stream)
    if header.keys() & {"data file", "datafile"}:
        raise ValueError("its data are in another file")
    if header["encoding"] in UNPACKERS:  # pynrrd would unpack without a limit
        stream, header["encoding"] = UNPACKERS[header["encoding"]](stream), "raw"  # type: ignore[operator]
    values = nrrd.read_data(header | {"line skip": 0, "lineskip": 0}, io.BytesIO(_unpack(stream)))

    directions = np.array(header.get("space directions", -np.eye(values.ndim)), float)
    # Slicer puts segments that overlap into layers, along an axis that has no direction.
    layers = np.isnan(directions).any(axis=1)
    values = values.max(axis=tuple(np.flatnonzero(layers).tolist()))
    axes, origin = directions[~layers].T[:2, :2], np.array(header.get("space origin", [0, 0]), float)[:2]
    space = header.get("space", "LPS").upper() if "space directions" in header else "LPS"
    signs = np.array([-1 if space.startswith("R") else 1, -1 if "ANTERIOR" in space or space[1:2] == "A" else 1])
    offset = header.get("Segmentation_ReferenceImageExtentOffset")
    return _three_axes(values), signs[:, None] * axes, signs * origin, offset and np.array(offset.split(), int)


def _unpack(stream: BinaryIO | gzip.GzipFile) -> bytes:
    data = stream.read(MAX_BYTES + 1)
    check_bytes(len(data))
    return data


def _three_axes(values: np.ndarray) -> np.ndarray:
    """x, y and slice. Further axes hold segments, or the frames of a single slice."""
    values = values.reshape(*values.shape[:2], values.shape[2] if values.ndim > 2 else 1, -1)
    return values[:, :, 0] if values.shape[2] == 1 else values.max(axis=3)
