"""The one reader of scans, for training and for prediction."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bus_core.data.images.frame import MAX_PIXELS, Frame, check_size, to_8_bits
from bus_core.errors import BusError

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".dcm", ".dicom"}
VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
DICOM_HEAD = 132
"""How many bytes `is_dicom` needs."""
# A low element of group 0002 or 0008, followed by a value representation or by a short length.
FIRST_ELEMENT = re.compile(rb"[\x02\x08]\x00[\x00-\x20]\x00(UL|OB|UI|CS|DA|TM|SH|.\x00\x00\x00)", re.DOTALL)
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF")
MAX_ANIMATION_PIXELS = 500_000_000
"""The limit for all frames together, because each frame of an animation is drawn over the earlier frames."""


class UnreadableImage(BusError):
    def __init__(self, source: Path | bytes, reason: str) -> None:
        name = "the image" if isinstance(source, bytes) else source
        super().__init__(f"Cannot read {name}: {reason}. Export it again as one PNG or uncompressed DICOM frame.")
        self.reason = reason

    def __reduce__(self) -> tuple[type[BusError], tuple[str]]:
        return BusError, (str(self),)


def read_image(source: Path | bytes, index: int | None = None) -> np.ndarray:
    """The grey uint8 pixels of `decode(source, index)`, height by width. They are the same in every file format."""
    return decode(source, index).pixels()


def pixel_digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:32]


def decode(source: Path | bytes, index: int | None = None) -> Frame:
    """One frame of a file, with all that the file says about it. Raises UnreadableImage.

    Args:
        source: The path or the content of a PNG, JPEG, BMP, TIFF, WebP, GIF or DICOM file.
        index: Which frame to read, from 0. By default the middle frame stands for a cine loop.

    >>> loop, stream = [Image.new("L", (4, 3), grey) for grey in (10, 20, 30)], io.BytesIO()
    >>> loop[0].save(stream, "TIFF", save_all=True, append_images=loop[1:])
    >>> frame = decode(stream.getvalue())
    >>> frame.index, frame.frames, frame.pixels().shape, int(frame.pixels().max())
    (1, 3, (3, 4), 20)
    """
    with opened(source) as (stream, head):
        frames, read = _open_frames(stream, head)
        index = (frames - 1) // 2 if index is None else index  # No other code chooses a frame.
        return replace(read(index), index=index, frames=frames)


def _open_frames(stream: BinaryIO, head: bytes) -> tuple[int, Callable[[int], Frame]]:
    """The number of frames in a file, and a function that decodes one of them."""
    if is_dicom(head):
        from bus_core.data.images.dicom import DicomFile, decode_dicom

        file = DicomFile(stream)
        return file.frames, lambda index: decode_dicom(file, index)
    picture, frames = open_picture(stream)
    return frames, lambda index: Frame(displayed(upright(picture, index)))


def is_dicom(head: bytes) -> bool:
    """Old archives leave out the preamble, and start with the first data element."""
    return head[128:DICOM_HEAD] == b"DICM" or bool(FIRST_ELEMENT.match(head.removeprefix(b"DICM")))


@contextmanager
def opened(source: Path | bytes) -> Iterator[tuple[BinaryIO, bytes]]:
    """A stream and its first bytes. Whatever a decoder raises in the block becomes UnreadableImage."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream:
            head = stream.read(DICOM_HEAD)
            stream.seek(0)
            yield stream, head
    except BusError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(source, f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(source, "it is not a PNG, JPEG, BMP, TIFF, WebP, GIF or DICOM image") from error
    except Exception as error:  # decoders raise every kind on a damaged file
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImage(source, " ".join(reason.split()).rstrip(".")) from error


def open_picture(stream: BinaryIO) -> tuple[Image.Image, int]:
    """A picture that is not decoded yet, and its number of frames."""
    picture = Image.open(stream, formats=FORMATS)
    # The further pictures in a camera's JPEG are previews.
    frames = getattr(picture, "n_frames", 1) if picture.format != "MPO" else 1
    check_size(*picture.size, frames)
    if picture.format != "TIFF" and picture.width * picture.height * frames > MAX_ANIMATION_PIXELS:
        raise ValueError(f"its frames together are over the limit of {MAX_ANIMATION_PIXELS:,} pixels")
    return picture, frames


def upright(picture: Image.Image, index: int) -> Image.Image:
    """Decode one frame, and apply its orientation tag."""
    if index:
        picture.seek(index)
    check_size(*picture.size, 1)
    ImageOps.exif_transpose(picture, in_place=True)
    picture.load()
    return picture


def displayed(picture: Image.Image) -> Image.Image:
    """A decoded frame as a viewer shows it: opaque, and in mode L or RGB."""
    if picture.mode.startswith(("I", "F")):
        picture = Image.fromarray(to_8_bits(np.asarray(picture)))
    elif picture.has_transparency_data:
        # Some exports hide bright pixels under a transparent border.
        layer, picture = picture.convert("RGBA"), Image.new("RGB", picture.size)
        picture.paste(layer, mask=layer)
    return picture if picture.mode in ("L", "RGB") else picture.convert("L" if picture.mode == "1" else "RGB")
