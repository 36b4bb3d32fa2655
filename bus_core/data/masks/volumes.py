"""Masks in NIfTI and NRRD files, as 3D Slicer and ITK-SNAP save them.

Both formats list x first, so an array is the transpose of its picture. The tools place a picture with x along L and
y along P of the LPS axes, and its first pixel at the origin. A volume that was reoriented since is turned back.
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
RAS_TO_LPS = np.array([[-1], [-1], [1]])
NO_AXES = RAS_TO_LPS * np.eye(3, 4)
"""An affine's columns are the step in LPS along each array axis, and the origin. This is a script's identity matrix."""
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
    values, affine = _read_nrrd(stream) if head.startswith(b"NRRD") else _read_nifti(stream, head)
    if np.array_equal(np.sign(affine[:2]), NO_AXES[:2]):  # Scripts save x or y first, which only the shape can show.
        slices = np.moveaxis(values, values.shape.index(1), 2).T if 1 in values.shape else values.T
        if shape[0] == shape[1] and slices.shape[1:] == shape and not np.array_equal(slices, slices.swapaxes(1, 2)):
            raise UnusableMask(MaskProblem.AXES, "it is square, and its header does not say whether x or y comes first")
        return slices.swapaxes(1, 2) if slices.shape[1:] == shape[::-1] else slices
    order = np.abs(affine[:, :3]).argmax(axis=1)
    steps = affine[range(3), order]
    if len(set(order)) < 3 or (np.abs(steps) < 0.999 * np.linalg.norm(affine[:, order], axis=0)).any():
        raise UnusableMask(MaskProblem.AXES, "it is oblique")
    if (values := values.transpose(order)).shape[2] > 1 and 1 in values.shape:
        raise UnusableMask(MaskProblem.AXES, "it stands across the plane of a picture")
    backwards = np.flatnonzero((steps < 0) & (np.array(values.shape) > 1))
    if (np.abs(affine[:, 3] + steps * (np.array(values.shape) - 1)) > np.abs(steps))[backwards].any():
        raise UnusableMask(MaskProblem.AXES, "it is mirrored, and does not start where the scan starts")
    return np.flip(values, tuple(backwards)).T


def _read_nifti(stream: BinaryIO, head: bytes) -> tuple[np.ndarray, np.ndarray]:
    import nibabel

    data = _unpack(gzip.open(stream) if head.startswith(b"\x1f\x8b") else stream)  # noqa: SIM115
    second = nibabel.Nifti2Header.may_contain_header(data)
    image = (nibabel.Nifti2Image if second else nibabel.Nifti1Image).from_bytes(data)
    check_bytes(math.prod(image.shape) * image.get_data_dtype().itemsize)
    placed = image.header["sform_code"] or image.header["qform_code"]
    return _three_axes(np.asarray(image.dataobj)), RAS_TO_LPS * image.affine[:3] if placed else NO_AXES


def _read_nrrd(stream: BinaryIO) -> tuple[np.ndarray, np.ndarray]:
    import nrrd

    header = nrrd.read_header(stream)
    if header.keys() & {"data file", "datafile"}:
        raise ValueError("its data are in another file")
    if header["encoding"] in UNPACKERS:  # pynrrd would unpack without a limit
        stream, header["encoding"] = UNPACKERS[header["encoding"]](stream), "raw"  # type: ignore[operator]
    values = nrrd.read_data(header | {"line skip": 0, "lineskip": 0}, io.BytesIO(_unpack(stream)))

    if "space directions" not in header:
        return _three_axes(values), NO_AXES
    # Slicer puts segments that overlap into layers, along an axis that has no direction. A sum keeps them apart.
    layers = np.isnan(directions := np.array(header["space directions"], float)).any(axis=1)
    values, affine = _three_axes(values.sum(tuple(np.flatnonzero(layers).tolist()), values.dtype)), np.eye(3, 4)
    axes, space = directions[~layers].T[:3, :3], header.get("space", "LPS").upper()
    affine[: len(axes), : axes.shape[1]], affine[: len(axes), 3] = (
        axes,
        header.get("space origin", [0] * 3)[: len(axes)],
    )
    affine[:2] *= [[-1 if space.startswith("R") else 1], [-1 if "ANTERIOR" in space or space[1:2] == "A" else 1]]
    if geometry := re.search(r"Reference image geometry\|([^|]+)", header.get("Segmentation_ConversionParameters", "")):
        # Slicer can crop to the segments. The geometry ends with the first and last index of each axis of the scan.
        first, last = np.array(geometry[1].split(";")[16:22], int).reshape(3, 2).T
        before = np.array(header.get("Segmentation_ReferenceImageExtentOffset", "0 0 0").split(), int) - first
        if (margins := np.stack([before, last + 1 - first - before - values.shape], 1)).min() < 0:
            raise UnusableMask(MaskProblem.OUTSIDE)
        check_bytes(math.prod((last + 1 - first).tolist()) * values.itemsize)
        values, affine[:, 3] = np.pad(values, margins), affine[:, 3] - affine[:, :3] @ before
    return values, affine


def _unpack(stream: BinaryIO | gzip.GzipFile) -> bytes:
    data = stream.read(MAX_BYTES + 1)
    check_bytes(len(data))
    return data


def _three_axes(values: np.ndarray) -> np.ndarray:
    """x, y and slice. Further axes hold segments, or the frames of a single slice."""
    values = values.reshape(*values.shape[:2], values.shape[2] if values.ndim > 2 else 1, -1)
    return values[:, :, 0] if values.shape[2] == 1 else values.sum(3, values.dtype)
