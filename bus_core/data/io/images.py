"""The one reader of scans, for training and for prediction."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bus_core.data.io.formats import DICOM_HEAD, is_dicom
from bus_core.data.io.frame import MAX_PIXELS, Frame, check_size, middle, to_8_bits
from bus_core.errors import BusError

FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF")
MAX_ANIMATION_PIXELS = 500_000_000
"""A frame of an animation is drawn over all the earlier ones, so they count too."""


class UnreadableImage(BusError):
    def __init__(self, source: Path | bytes, reason: str) -> None:
        name = "the image" if isinstance(source, bytes) else source
        super().__init__(f"Cannot read {name}: {reason}. Export it again as one PNG or uncompressed DICOM frame.")
        self.reason = reason

    def __reduce__(self) -> tuple[type[BusError], tuple[str]]:
        return BusError, (str(self),)


def read_image(source: Path | bytes) -> np.ndarray:
    """Grey uint8 pixels, height by width, the same whatever the container."""
    return decode(source).pixels()


def read_colours(source: Path | bytes) -> np.ndarray:
    """RGB uint8 pixels, height by width by 3, cropped like those of `read_image`."""
    return decode(source).colours()


def pixel_digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:32]


def decode(source: Path | bytes) -> Frame:
    """The picture with all that the file says about it. Raises UnreadableImage."""
    with opened(source) as (stream, head):
        if is_dicom(head):
            from bus_core.data.io.dicom import decode_dicom

            return decode_dicom(stream)
        picture, frames = open_picture(stream)
        picture.seek(middle(frames) if frames > 1 else 0)
        return Frame(displayed(picture), frames=frames)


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


def upright(picture: Image.Image) -> Image.Image:
    """Decode the current frame, and apply its orientation tag."""
    check_size(*picture.size, 1)
    ImageOps.exif_transpose(picture, in_place=True)
    picture.load()
    return picture


def displayed(picture: Image.Image) -> Image.Image:
    """The current frame: upright, opaque, and in mode L or RGB."""
    picture = upright(picture)
    if picture.mode.startswith(("I", "F")):
        picture = Image.fromarray(to_8_bits(np.asarray(picture)))
    elif picture.has_transparency_data:
        picture = _on_black(_in_mode(picture, "RGBA"))
    return _in_mode(picture, "L" if picture.mode in ("1", "L") else "RGB")


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    return picture if picture.mode == mode else picture.convert(mode)


def _on_black(layer: Image.Image) -> Image.Image:
    """Some exports hide bright pixels under a transparent border."""
    if np.asarray(layer.getchannel("A")).min() == 255:
        return layer
    picture = Image.new("RGB", layer.size)
    picture.paste(layer, mask=layer)
    return picture
