"""A DICOM file's header and stored frames, in any transfer syntax, within the limits on size."""

import io
import re
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.filereader import read_dataset
from pydicom.pixels import as_pixel_options, get_decoder

from bus_core.data.io.frame import MAX_BYTES, check_bytes, check_size
from bus_core.data.io.gdcm_process import decode_with_gdcm

PIXEL_KEYWORDS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
MAX_DEFLATED_HEADER = 4_000_000
# GDCM decodes the other compressed syntaxes, in a process of its own.
PLUGINS = {uid.JPEGBaseline8Bit: "pillow", uid.JPEGExtended12Bit: "pillow", uid.RLELossless: "pydicom"}
GDCM_SYNTAXES = {uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes, uid.JPEG2000Lossless, uid.JPEG2000}
START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}
ADOBE_YBR_MARKER = re.compile(rb"\xff\xee\x00\x0eAdobe.{6}\x01", re.DOTALL)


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
        """The stored values of one frame. YBR arrives as RGB."""
        options = self._seek_pixels()
        if not self._syntax.is_compressed:
            return get_decoder(self._syntax).as_array(self._stream, index=index, **options)[0]

        data = get_frame(
            self._stream, index, number_of_frames=self.frames, extended_offsets=options.pop("extended_offsets", None)
        )
        options["number_of_frames"] = 1
        if self._syntax != uid.RLELossless:
            options["planar_configuration"] = 0  # a JPEG stream has its own order of colours (PS3.5 8.2.1)
            if _coded_size(data) != (self.header.Columns, self.header.Rows):
                raise ValueError("its compressed frame is damaged, or of another size than the header says")
        if self._syntax in GDCM_SYNTAXES:
            return decode_with_gdcm(self._syntax, encapsulate([data]), options)
        if self._syntax == uid.JPEGExtended12Bit and self.header.BitsStored > 8:
            raise ValueError("its transfer syntax, JPEG Extended with 12 bits, cannot be decoded")
        if self._syntax != uid.RLELossless and options["samples_per_pixel"] == 3 and ADOBE_YBR_MARKER.search(data):
            # With this marker Pillow would convert YBR to RGB, and pydicom would do so again.
            data, options["photometric_interpretation"] = ADOBE_YBR_MARKER.sub(b"", data, 1), "YBR_FULL"
        plugin = PLUGINS[self._syntax]
        return get_decoder(self._syntax).as_array(encapsulate([data]), decoding_plugin=plugin, **options)[0]

    def _seek_pixels(self) -> dict[str, Any]:
        """Move to the start of the pixel data, and return what pydicom needs to decode them."""
        self._stream.seek(self._pixel_element)
        element = self._stream.read(8)
        if "Rows" not in self.header or len(element) < 8:
            raise ValueError("this DICOM file holds no picture")
        check_size(self.header.Columns, self.header.Rows, self.frames)
        group, number = struct.unpack("<HH" if self._syntax.is_little_endian else ">HH", element[:4])
        options = as_pixel_options(self.header, pixel_keyword=PIXEL_KEYWORDS[group << 16 | number])
        if not self.header.original_encoding[0]:  # explicit VR: the length follows
            options["pixel_vr"] = element[4:6].decode()
            self._stream.read(4)
        return options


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
