"""DICOM: one frame as a viewer would show it, and where the ultrasound image lies in it."""

from typing import BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, pixel_array

from bus_core.data.io.frame import WHOLE, Frame, check_size, middle, to_8_bits

TWO_DIMENSIONAL = TISSUE = 1


def decode_dicom(stream: BinaryIO) -> Frame:
    header = pydicom.dcmread(stream, stop_before_pixels=True)
    if "Rows" not in header:
        raise ValueError("this DICOM file holds no picture")
    frames = int(header.get("NumberOfFrames") or 1)
    check_size(header.Columns, header.Rows, frames)
    stream.seek(0)
    # pydicom decodes one frame straight from the stream, unless the whole file is deflated.
    source = pydicom.dcmread(stream) if header.file_meta.TransferSyntaxUID.is_deflated else stream
    stored = pixel_array(source, index=middle(frames))  # YBR arrives as RGB
    region = _ultrasound_region(header)
    return Frame(
        picture=Image.fromarray(_displayed(stored, header)),
        region=region,
        patient=str(header.get("PatientID") or "").strip(),
        device=" ".join(str(header.get(tag) or "") for tag in ("Manufacturer", "ManufacturerModelName")).strip(),
        frames=frames,
        uncropped=region == WHOLE,
    )


def _displayed(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return to_8_bits(apply_color_lut(stored, header)[..., :3])
    if stored.ndim == 3:
        return to_8_bits(stored)
    grey = _grey_levels(stored, header)
    return 255 - grey if header.PhotometricInterpretation == "MONOCHROME1" else grey


def _grey_levels(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    if header.get("VOILUTSequence"):
        return to_8_bits(apply_voi(apply_modality_lut(stored, header).astype(int), header))
    if header.get("WindowCenter") is None or not header.get("WindowWidth"):
        return to_8_bits(stored)
    centre, width = (float(np.ravel(header[tag].value)[0]) for tag in ("WindowCenter", "WindowWidth"))
    share = (apply_modality_lut(stored, header) - (centre - 0.5)) / max(width - 1, 1) + 0.5
    return np.rint(share.clip(0, 1) * 255).astype(np.uint8)


def _ultrasound_region(header: pydicom.Dataset) -> tuple[slice, slice]:
    """The largest B-mode region that the scanner declares, or else the whole frame."""
    rows, columns = range(header.Rows), range(header.Columns)
    regions = [
        (
            slice(region.RegionLocationMinY0, region.RegionLocationMaxY1 + 1),
            slice(region.RegionLocationMinX0, region.RegionLocationMaxX1 + 1),
        )
        for region in header.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == TWO_DIMENSIONAL and region.get("RegionDataType") == TISSUE
    ]

    def area(region: tuple[slice, slice]) -> int:
        return len(rows[region[0]]) * len(columns[region[1]])

    return max(filter(area, regions), key=area, default=WHOLE)
