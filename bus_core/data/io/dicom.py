"""DICOM: one frame as a viewer would show it, and where the ultrasound image lies in it."""

from typing import BinaryIO

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing

from bus_core.data.io.colour import has_coloured_area
from bus_core.data.io.dicom_file import DicomFile
from bus_core.data.io.frame import WHOLE, Frame, Region, Remark, check_size, middle, to_8_bits

TWO_DIMENSIONAL = TISSUE = 1
COLOUR_FLOW = 2
MAX_OVERSHOOT = 4
"""In pixels. Some scanners give a region's end as the first pixel beyond it."""
MIN_PANE = 0.25
"""Of the largest pane's area. A smaller one is a preview."""
SQUARE_ENOUGH = 0.02
MAX_UNUSED_BITS = 3


def decode_dicom(stream: BinaryIO) -> Frame:
    file = DicomFile(stream)
    header = file.header
    shown, remarks = displayed_frame(file.frame(middle(file.frames)), header)
    picture = Image.fromarray(shown)
    panes = _regions(header, TISSUE)
    region, region_remarks = _ultrasound_region(panes, header)
    # Some scanners set the flag on every palette or RGB frame.
    if _regions(header, COLOUR_FLOW) or (
        header.get("UltrasoundColorDataPresent") and has_coloured_area(picture, region, points=1)
    ):
        remarks.append(Remark.COLOUR_FLOW)
    aspect = _aspect(header, panes)
    check_size(round(header.Columns / min(aspect, 1)), round(header.Rows * max(aspect, 1)), file.frames)
    return Frame(
        picture=picture,
        region=region,
        aspect=aspect,
        frames=file.frames,
        patient=_text(header, "PatientID"),
        study=_text(header, "StudyInstanceUID"),
        date=_text(header, "StudyDate"),
        instance=_text(header, "SOPInstanceUID"),
        device=_text(header, "Manufacturer", "ManufacturerModelName"),
        is_segmentation=file.is_segmentation,
        declared=(*remarks, *region_remarks),
    )


def _text(header: Dataset, *tags: str) -> str:
    return " ".join(str(header.get(tag) or "") for tag in tags).strip()


def displayed_frame(stored: np.ndarray, header: Dataset) -> tuple[np.ndarray, list[Remark]]:
    """The frame in 8 bits. A look-up table's own range decides its depth, so that a dark picture stays dark."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        table = apply_color_lut(np.arange(np.iinfo(stored.dtype).max + 1, dtype=stored.dtype)[None], header)
        return to_8_bits(table[0, :, :3])[stored], []
    remarks = []
    if stored.ndim == 2 and header.get("VOILUTSequence"):
        entries, first, _ = header.VOILUTSequence[0].LUTDescriptor
        with_ends = np.append(apply_modality_lut(stored, header).astype(int), [first, first + (entries or 2**16) - 1])
        shown = to_8_bits(apply_voi(with_ends, header))[:-2].reshape(stored.shape)
    elif stored.ndim == 2 and header.get("WindowCenter") is not None and header.get("WindowWidth"):
        shown = _windowed(apply_modality_lut(stored, header), header)
    else:
        bits = int(header.get("BitsStored") or 0)
        span = int(stored.max()) - min(int(stored.min()), 0) if bits > 8 else 0
        if span and bits - span.bit_length() > MAX_UNUSED_BITS:  # 8 or 12 bits that are declared as 16
            bits, remarks = 0, [Remark.FEWER_BITS]
        shown = to_8_bits(stored, bits)
    return (255 - shown if header.PhotometricInterpretation == "MONOCHROME1" else shown), remarks


def _windowed(values: np.ndarray, header: Dataset) -> np.ndarray:
    """pydicom maps the window onto the range of the dataset that it is given, so it gets one of 8 bits."""
    screen = Dataset()
    screen.PhotometricInterpretation, screen.BitsStored, screen.PixelRepresentation = "MONOCHROME2", 8, 0
    screen.add(header["WindowCenter"])
    screen.add(header["WindowWidth"])
    screen.VOILUTFunction = header.get("VOILUTFunction") or "LINEAR"
    return np.rint(apply_windowing(values, screen)).astype(np.uint8)


def _regions(header: Dataset, data_type: int | None = None) -> list[Dataset]:
    """The two-dimensional regions of one kind or of all, the largest first."""
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == TWO_DIMENSIONAL and data_type in (None, region.get("RegionDataType"))
    ]
    return sorted((r for r in regions if _area(_corners(r))), key=lambda region: -_area(_corners(region)))


def _corners(region: Dataset) -> np.ndarray:
    """[[top, left], [bottom, right]], the ends exclusive."""
    top, left, bottom, right = (region.get(f"RegionLocation{end}") or 0 for end in ("MinY0", "MinX0", "MaxY1", "MaxX1"))
    return np.array([[top, left], [bottom + 1, right + 1]], float)


def _area(corners: np.ndarray) -> float:
    sides = corners[1] - corners[0]
    return float(sides.prod()) if sides.min() > 1 else 0


def _ultrasound_region(regions: list[Dataset], header: Dataset) -> tuple[Region, list[Remark]]:
    """The rectangle around the B-mode panes that the scanner declares, or else the whole frame."""
    if not regions:
        return WHOLE, [Remark.NO_REGION]
    largest, *others = map(_corners, regions)

    def shared(other: np.ndarray) -> float:
        return _area(np.array([np.maximum(largest[0], other[0]), np.minimum(largest[1], other[1])]))

    # A second pane may be declared as another kind, or as none.
    others += [other for other in map(_corners, _regions(header)) if shared(other) < MIN_PANE * _area(largest)]
    panes = np.array([largest, *(one for one in others if _area(one) - shared(one) >= MIN_PANE * _area(largest))])
    remarks = [Remark.SPLIT_SCREEN] if len(panes) > 1 else []
    start, end = panes[:, 0].min(axis=0).astype(int), panes[:, 1].max(axis=0).astype(int)
    below, beside = end - (header.Rows, header.Columns)
    # A region that still ends at the right edge shows that the frame was cut short, and not resized.
    cut_short = 0 <= beside <= MAX_OVERSHOOT and 0 < start[0] < header.Rows / 2 and start[1] > 0
    if (max(below, beside) > MAX_OVERSHOOT and not cut_short) or (start >= (header.Rows, header.Columns)).any():
        return WHOLE, [*remarks, Remark.REGION_IGNORED]
    return (slice(int(start[0]), int(end[0])), slice(int(start[1]), int(end[1]))), remarks


def _aspect(header: Dataset, regions: list[Dataset]) -> float:
    """A pixel's height over its width, from the first of three places that says it is not square."""
    deltas = [[region.get("PhysicalDeltaY"), region.get("PhysicalDeltaX")] for region in regions[:1]]
    for pair in (*deltas, header.get("PixelAspectRatio"), header.get("PixelSpacing")):
        if np.shape(pair) == (2,) and all(pair):
            aspect = abs(float(pair[0]) / float(pair[1]))
            if abs(aspect - 1) > SQUARE_ENOUGH:
                return aspect
    return 1
