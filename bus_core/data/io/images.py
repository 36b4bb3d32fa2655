"""The one reader of scans and masks, for training and for prediction."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bus_core.data.io.files import DICOM_HEAD, find_files, is_dicom, is_image
from bus_core.data.io.frame import MAX_PIXELS, Frame, check_size, middle, to_8_bits
from bus_core.errors import BusError

FORMATS = ("PNG", "JPEG", "BMP", "TIFF")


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


def read_mask(sources: Sequence[Path | bytes], scan: Path | bytes | None = None) -> np.ndarray:
    """The union of the masks, as booleans. Given its scan, it is checked against it and cropped like it."""
    masks = [_binarise(decode(source).picture) for source in sources]
    if len({mask.shape for mask in masks}) != 1:
        raise BusError("A scan needs one mask, or several of one size. Export them again.")
    union = np.logical_or.reduce(masks)
    return union if scan is None else fit_mask(union, decode(scan))


def fit_mask(mask: np.ndarray, frame: Frame) -> np.ndarray:
    """A mask may be drawn on the whole DICOM frame or on its ultrasound region."""
    width, height = frame.picture.size
    if mask.shape == (height, width):
        return mask[frame.region]
    if mask.shape != frame.pixels().shape:
        raise BusError(
            f"The mask is {mask.shape[1]} x {mask.shape[0]} pixels and its scan {width} x {height}. "
            "Export both at one size."
        )
    return mask


def find_images(folder: Path) -> list[Path]:
    return [file for file in find_files(folder) if is_image(file)]


def pixel_digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:32]


def decode(source: Path | bytes) -> Frame:
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
            head = stream.read(DICOM_HEAD)
            stream.seek(0)
            if not is_dicom(head):
                return _decode_raster(stream)
            from bus_core.data.io.dicom import decode_dicom

            return decode_dicom(stream)
    except Image.DecompressionBombError as error:
        raise UnreadableImage(source, f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(source, "it is not a PNG, JPEG, BMP, TIFF or DICOM image") from error
    except Exception as error:  # decoders raise every kind on a damaged file
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImage(source, " ".join(reason.split()).rstrip(".")) from error


def _decode_raster(stream: BinaryIO) -> Frame:
    picture: Image.Image = Image.open(stream, formats=FORMATS)
    frames = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
    picture.seek(middle(frames))
    check_size(*picture.size, frames)
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        picture = Image.fromarray(to_8_bits(np.asarray(picture)))
    elif picture.has_transparency_data:
        picture = _on_black(_in_mode(picture, "RGBA"))
    picture.load()
    return Frame(_in_mode(picture, "L" if picture.mode in ("1", "L") else "RGB"), frames=frames)


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    return picture if picture.mode == mode else picture.convert(mode)


def _on_black(layer: Image.Image) -> Image.Image:
    """Some exports hide bright pixels under a transparent border."""
    if np.asarray(layer.getchannel("A")).min() == 255:
        return layer
    picture = Image.new("RGB", layer.size)
    picture.paste(layer, mask=layer)
    return picture


def _binarise(picture: Image.Image) -> np.ndarray:
    """Any colour is lesion: in some datasets the colour is the label, and must not reach a model."""
    levels = np.maximum.reduce([np.asarray(band) for band in picture.split()])
    peak = levels.max()
    # Small values number the lesions; beside large ones, they are JPEG noise.
    return levels > (0 if peak < 32 else peak // 4)
