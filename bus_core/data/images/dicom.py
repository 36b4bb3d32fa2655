"""DICOM in any transfer syntax: a frame as a viewer would show it, and where the ultrasound image lies in it."""

import io
import re
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.filereader import read_dataset
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    apply_windowing,
    as_pixel_options,
    convert_color_space,
    get_decoder,
)
from pydicom.pixels.utils import get_expected_length

from bus_core.data.images.frame import (
    MAX_BYTES,
    WHOLE,
    Frame,
    Region,
    Remark,
    check_bytes,
    check_size,
    coloured_share,
    to_8_bits,
)
from bus_core.data.images.gdcm_process import decode_with_gdcm

TWO_DIMENSIONAL = TISSUE = 1
COLOUR_FLOW = 2
CENTIMETRES = 3
MAX_OVERSHOOT = 4
"""In pixels. Some scanners give a region's end as the first pixel beyond it."""
MIN_PANE = 0.25
"""A pane with less than this share of the largest pane's area is only a preview."""
SQUARE_ENOUGH = 0.02
MAX_UNUSED_BITS = 3
PIXEL_KEYWORDS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
MAX_DEFLATED_HEADER = 4_000_000
# GDCM decodes the other compressed syntaxes, in a process of its own.
PLUGINS = {uid.JPEGBaseline8Bit: "pillow", uid.JPEGExtended12Bit: "pillow", uid.RLELossless: "pydicom"}
GDCM_SYNTAXES = {uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes, uid.JPEG2000Lossless, uid.JPEG2000}
START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}
ADOBE_YBR_MARKER = re.compile(rb"\xff\xee\x00\x0eAdobe.{6}\x01", re.DOTALL)
YBR_MARKER = re.compile(rb"\xff\xe0..JFIF|" + ADOBE_YBR_MARKER.pattern, re.DOTALL)


class DicomFile:
    """Reads the header at once, and frames on demand from the open stream. The preamble is optional."""

    def __init__(self, stream: BinaryIO) -> None:
        stream.seek(0)
        head = stream.read(132)
        stream.seek(132 if head[128:] == b"DICM" else 4 if head[:4] == b"DICM" else 0)
        meta = read_dataset(stream, _is_implicit(stream), True, stop_when=lambda tag, *_: tag.group != 2)
        unstated = uid.ImplicitVRLittleEndian if _is_implicit(stream) else uid.ExplicitVRLittleEndian
        syntax = uid.UID(meta.get("TransferSyntaxUID") or unstated)
        if syntax not in {*uid.UncompressedTransferSyntaxes, *PLUGINS, *GDCM_SYNTAXES}:
            raise ValueError(f"its transfer syntax, {syntax.name}, cannot be decoded")
        source = stream
        if syntax.is_deflated:
            body = _inflate(stream)
            stream, source = io.BytesIO(body), io.BytesIO(body[:MAX_DEFLATED_HEADER])
            syntax = uid.ExplicitVRLittleEndian
        self.header = read_dataset(
            source, syntax.is_implicit_VR, syntax.is_little_endian, stop_when=lambda tag, *_: tag in PIXEL_KEYWORDS
        )
        self.frames = int(self.header.get("NumberOfFrames") or 1)
        self.is_segmentation = self.header.get("Modality") == "SEG" or "SegmentSequence" in self.header
        self._stream, self._syntax, self._pixel_element = stream, syntax, source.tell()

    def frame(self, index: int) -> np.ndarray:
        """The stored values of one frame. Colour arrives as RGB."""
        values, described = self._decoded(index, self._seek_pixels() | {"as_rgb": False})
        if self.header.BitsAllocated == 1:
            return values.reshape(-1, self.header.Rows, self.header.Columns)[index]
        is_ybr = values.ndim == 3 and _is_ybr(values, described["photometric_interpretation"])
        return convert_color_space(values, "YBR_FULL", "RGB") if is_ybr else values

    def _decoded(self, index: int, options: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        if self.header.BitsAllocated == 1:  # Such frames may start within a byte, so all are unpacked.
            check_bytes(self.header.Rows * self.header.Columns * self.frames)
            return get_decoder(self._syntax).as_array(self._stream, **options)
        if not self._syntax.is_compressed:
            return get_decoder(self._syntax).as_array(self._stream, index=index, **options)

        offsets = options.pop("extended_offsets", None)
        data = get_frame(self._stream, index, number_of_frames=self.frames, extended_offsets=offsets)
        options["number_of_frames"] = 1
        if self._syntax != uid.RLELossless:
            options["planar_configuration"] = 0  # a JPEG stream has its own order of colours (PS3.5 8.2.1)
            if _coded_size(data) != (self.header.Columns, self.header.Rows):
                raise ValueError("its compressed frame is damaged, or of another size than the header says")
        if self._syntax in GDCM_SYNTAXES:
            return decode_with_gdcm(self._syntax, encapsulate([data]), options)
        if self._syntax == uid.JPEGExtended12Bit and self.header.BitsStored > 8:
            raise ValueError("its transfer syntax, JPEG Extended with 12 bits, cannot be decoded")
        if self._syntax != uid.RLELossless and options["samples_per_pixel"] == 3 and YBR_MARKER.search(data):
            # With Adobe's marker, Pillow would convert YBR to RGB before we do.
            data, options["photometric_interpretation"] = ADOBE_YBR_MARKER.sub(b"", data, 1), "YBR_FULL"
        return get_decoder(self._syntax).as_array(encapsulate([data]), decoding_plugin=PLUGINS[self._syntax], **options)

    def _seek_pixels(self) -> dict[str, Any]:
        """Move to the start of the pixel data, and return what pydicom needs to decode them."""
        self._stream.seek(self._pixel_element)
        element = self._stream.read(8)
        if "Rows" not in self.header or len(element) < 8:
            raise ValueError("this DICOM file holds no picture")
        check_size(self.header.Columns, self.header.Rows, self.frames)
        order = "<" if self._syntax.is_little_endian else ">"
        group, number, length = struct.unpack(f"{order}HHI", element)
        options = as_pixel_options(self.header, pixel_keyword=PIXEL_KEYWORDS[group << 16 | number])
        if not self.header.original_encoding[0]:  # explicit VR: the length follows
            options["pixel_vr"], (length,) = element[4:6].decode(), struct.unpack(f"{order}I", self._stream.read(4))
        if not self._syntax.is_compressed:
            # A few spare bytes are padding. More of them in every row mean another width, depth or colour space.
            excess = length - get_expected_length(self.header)
            if not 0 <= excess <= max(length / 50, 1) or (excess > 1 and excess % self.header.Rows == 0):
                raise ValueError("its pixel data do not fit the size, depth or colour space in its header")
        return options


def _is_ybr(values: np.ndarray, declared: str) -> bool:
    """Converters often leave a wrong colour space in the header. Grey tissue tells the true one.

    Grey has three equal channels in RGB, and two channels at the middle value in YBR.
    """
    points = values[::4, ::4].reshape(-1, 3).astype(int)
    as_rgb, as_ybr = (np.median(np.abs(chroma).sum(axis=1)) for chroma in (np.diff(points), points[:, 1:] - 128))
    return as_ybr <= 3 * as_rgb + 6 if declared.startswith("YBR_FULL") else as_rgb > 3 * as_ybr + 6


def _is_implicit(stream: BinaryIO) -> bool:
    """In explicit VR, two letters follow the next tag."""
    element = stream.read(6)
    stream.seek(-len(element), io.SEEK_CUR)
    return not element[4:].isalpha()


def _inflate(stream: BinaryIO) -> bytes:
    body = zlib.decompressobj(-zlib.MAX_WBITS).decompress(stream.read(MAX_BYTES), MAX_BYTES + 1)
    check_bytes(len(body))
    return body


def _coded_size(data: bytes) -> tuple[int, int] | None:
    """Width and height by the JPEG, JPEG-LS or JPEG 2000 stream itself: decoders allocate by these."""
    if not data.startswith(b"\xff\xd8"):
        if (start := data.find(b"\xff\x4f\xff\x51")) < 0:
            return None
        right, bottom, left, top = struct.unpack_from(">4I", data, start + 8)
        return right - left, bottom - top
    position = 2
    while 0 <= (position := data.find(b"\xff", position)) < len(data) - 9:
        marker = data[position + 1]
        if marker in START_OF_FRAME:
            height, width = struct.unpack_from(">HH", data, position + 5)
            return width, height
        position += 1 if marker in (0, 0xFF) else 2 + int.from_bytes(data[position + 2 : position + 4])
    return None


def decode_dicom(file: DicomFile, index: int) -> Frame:
    header = file.header
    shown, remarks = displayed_frame(file.frame(index), header)
    picture = Image.fromarray(shown)
    panes = _regions(header, TISSUE)
    region, region_remarks = _ultrasound_region(panes, header)
    # Some scanners set the flag on every palette or RGB frame.
    flagged = header.get("UltrasoundColorDataPresent") and coloured_share(picture, region, min_points=1)
    if flagged or _regions(header, COLOUR_FLOW):
        remarks.append(Remark.COLOUR_FLOW)
    aspect = _aspect(header, panes)
    return Frame(
        picture=picture,
        region=region,
        aspect=aspect,
        pixel_size_mm=None if Remark.REGION_IGNORED in region_remarks else _pixel_size(header, panes, aspect),
        modality=_text(header, "Modality"),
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
        is_capture = _text(header, "SOPClassUID").startswith(uid.SecondaryCaptureImageStorage)
        return WHOLE, [Remark.CAPTURE if is_capture else Remark.NO_REGION]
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


def _pixel_size(header: Dataset, regions: list[Dataset], aspect: float) -> float | None:
    """The side of a pixel in millimetres, once it is made square. None unless all that the file states agrees."""
    stated = [
        [10 * abs(region.get(f"PhysicalDelta{axis}") or 0) for axis in "YX"]
        for region in regions
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == CENTIMETRES
    ] or [header.get("PixelSpacing")]
    if np.shape(stated)[1:] != (2,):
        return None
    sides = np.array(stated, float) * (1 / max(aspect, 1), min(aspect, 1))
    agree = 0 < sides.min() <= sides.max() <= sides.min() * (1 + 2 * SQUARE_ENOUGH) < np.inf
    return float(sides[0, 1]) if agree else None
