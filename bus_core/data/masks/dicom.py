"""Masks in DICOM files. A SEG has a frame for each segment on each picture that it refers to."""

import numpy as np
from pydicom import Dataset

from bus_core.data.images.dicom import DicomFile
from bus_core.data.images.frame import Frame, check_bytes, check_size
from bus_core.data.masks.lesion import MaskProblem, UnusableMask


def read_segmentation(file: DicomFile, scan: Frame) -> np.ndarray:
    """For each pixel of the scan's frame, the number of segments that cover it."""
    header = file.header
    check_size(header.Columns, header.Rows, file.frames)
    named = {str(element.value) for element in header.iterall() if element.keyword == "ReferencedSOPInstanceUID"}
    if scan.instance and named and scan.instance not in named:
        raise UnusableMask(MaskProblem.OTHER_FRAME, "the SEG refers to another SOPInstanceUID")
    groups, places = header.get("PerFrameFunctionalGroupsSequence") or [Dataset()] * file.frames, {}
    for index, group in enumerate(groups):
        source = _first(_first(group, "DerivationImageSequence"), "SourceImageSequence")
        instance, frame = source.get("ReferencedSOPInstanceUID"), np.ravel(source.get("ReferencedFrameNumber") or 0)[0]
        is_on_scan = not (instance and scan.instance) or instance == scan.instance
        if is_on_scan and (scan.frames == 1 or frame == scan.index + 1):
            places[index] = instance, frame, str(_first(group, "PlanePositionSequence").get("ImagePositionPatient"))
    if len(set(places.values())) != 1:
        raise UnusableMask(MaskProblem.OTHER_FRAME)

    check_bytes(header.Rows * header.Columns * len(places))
    fractional = header.get("SegmentationType") == "FRACTIONAL"
    threshold = (header.get("MaximumFractionalValue") or 255) / 2 if fractional else 0
    return np.sum([file.frame(index) > threshold for index in places], axis=0)


def _first(dataset: Dataset, sequence: str) -> Dataset:
    return (dataset.get(sequence) or [Dataset()])[0]
