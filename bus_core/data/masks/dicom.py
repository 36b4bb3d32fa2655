"""Masks in DICOM files. A SEG has a frame for each segment on each picture that it refers to."""

from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from bus_core.data.images.dicom import DicomFile
from bus_core.data.images.frame import Frame, check_bytes, check_size
from bus_core.data.masks.lesion import MaskProblem, UnusableMask


class Place(NamedTuple):
    """The picture that a frame of a SEG refers to, as far as the SEG names it."""

    instance: str
    frame: int
    position: str


def read_segmentation(file: DicomFile, scan: Frame) -> np.ndarray:
    """The union of the segments that lie on the scan's frame, as booleans."""
    header = file.header
    check_size(header.Columns, header.Rows, file.frames)
    places = dict(enumerate(map(_place, header.get("PerFrameFunctionalGroupsSequence") or [Dataset()] * file.frames)))
    # If the SEG refers to only one picture, another UID means that the scan was anonymised later.
    if len({place.instance for place in places.values()}) > 1:
        places = {index: place for index, place in places.items() if place.instance == scan.instance}
    if scan.frames > 1:
        places = {index: place for index, place in places.items() if place.frame == scan.index + 1}
    if len(set(places.values())) != 1:
        raise UnusableMask(MaskProblem.OTHER_FRAME)

    check_bytes(header.Rows * header.Columns * len(places))
    fractional = header.get("SegmentationType") == "FRACTIONAL"
    threshold = (header.get("MaximumFractionalValue") or 255) / 2 if fractional else 0
    return np.logical_or.reduce([file.frame(index) > threshold for index in places])


def _place(group: Dataset) -> Place:
    source = _first(_first(group, "DerivationImageSequence"), "SourceImageSequence")
    position = _first(group, "PlanePositionSequence").get("ImagePositionPatient", "")
    number = int(np.ravel(source.get("ReferencedFrameNumber") or 0)[0])
    return Place(str(source.get("ReferencedSOPInstanceUID", "")), number, str(position))


def _first(dataset: Dataset, sequence: str) -> Dataset:
    return (dataset.get(sequence) or [Dataset()])[0]
