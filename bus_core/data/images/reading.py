"""The one reader of scans, for training and for prediction."""

import hashlib
import io
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bus_core.data.images.frame import MAX_PIXELS, Frame, Remark, check_size, to_8_bits
from bus_core.errors import BusError

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
IMAGE_SUFFIXES = {*PICTURE_SUFFIXES, *VIDEO_SUFFIXES, ".dcm", ".dicom"}
CONTAINERS = {
    "mov": rb"....(ftyp(?!hei|hev|avi|mif|msf)|moov|mdat|wide|free|skip)",  # MP4 too, but no HEIC or AVIF photo
    "avi": rb"RIFF....AVI ",
    "mpeg": rb"\0\0\x01\xba",
    "mpegvideo": rb"\0\0\x01\xb3",
    "mpegts": rb"G\x40[\0\x11]",
    "matroska": rb"\x1aE\xdf\xa3",
    "asf": rb"0&\xb2u",
}
"""FFmpeg's name of each kind of video file that is read, and how such a file starts."""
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
        super().__init__(f"Cannot read {name}: {reason}. Export it again as PNG, MP4 or uncompressed DICOM.")
        self.reason = reason

    def __reduce__(self) -> tuple[type[BusError], tuple[str]]:
        return BusError, (str(self),)


def read_image(source: Path | bytes, index: int | None = None) -> np.ndarray:
    """The grey uint8 pixels of `decode(source, index)`, height by width. They are the same in every file format."""
    return decode(source, index).pixels()


def pixel_digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:32]


def decode(source: Path | bytes, index: int | None = None) -> Frame:
    """The frame of a file with this number, from 0; by default the middle frame. Raises UnreadableImage."""
    (frame,) = read_frames(source, 1) if index is None else decode_frames(source, lambda _: [index])
    return frame


def read_frames(source: Path | bytes, count: int, with_middle: bool = False) -> list[Frame]:
    """The frames that stand for a file, in one decoding: a still's only frame, or evenly spaced frames of a clip.

    Blank and repeated frames are dropped, and so are pages of another size. Raises UnreadableImage.

    Args:
        source: The path or the content of a picture, a DICOM file or a video.
        count: The largest number of frames. One frame is the middle frame.
        with_middle: Take the middle frame in place of its neighbour. A clip's only mask belongs to that frame.

    >>> loop, stream = [Image.linear_gradient("L").rotate(angle) for angle in range(20)], io.BytesIO()
    >>> loop[0].save(stream, "TIFF", save_all=True, append_images=loop[1:])
    >>> [(frame.index, frame.pixels().shape) for frame in read_frames(stream.getvalue(), 2)]
    [(4, (256, 256)), (14, (256, 256))]
    """
    frames = list(decode_frames(source, lambda length: _evenly_spaced(length, count, with_middle)))
    central = frames[middle_of(len(frames))]
    if len(frames) == 1:
        return [replace(central, declared=(*central.declared, Remark.CINE_LOOP))] if central.frames > 1 else frames
    different = {pixel_digest(central.pixels()): central} if np.ptp(central.pixels()) else {}
    for frame in frames:
        if frame.shape == central.shape and np.ptp(pixels := frame.pixels()):
            different.setdefault(pixel_digest(pixels), frame)
    return sorted(different.values(), key=lambda frame: frame.index) or [central]


def middle_of(length: int) -> int:
    """The number of a clip's middle frame: the earlier of two."""
    return (length - 1) // 2


def _evenly_spaced(length: int, count: int, with_middle: bool) -> list[int]:
    """The middle frame of each of `count` equal parts."""
    count = min(count, length)
    indices = [((2 * part + 1) * length - 1) // (2 * count) for part in range(count)]
    if with_middle:
        indices[middle_of(count)] = middle_of(length)
    return indices


def decode_frames(source: Path | bytes, choose: Callable[[int], Sequence[int]]) -> Iterator[Frame]:
    """Decode a file once. `choose` gets its number of frames, and gives the ascending numbers of those to yield."""
    with opened(source) as (stream, head):
        length, read = _open_frames(stream, head)
        indices = choose(length)
        for index, frame in zip(indices, read(indices), strict=True):
            yield replace(frame, index=index, frames=length)


def _open_frames(stream: BinaryIO, head: bytes) -> tuple[int, Callable[[Sequence[int]], Iterator[Frame]]]:
    """The number of frames in a file, and a function that decodes some of them."""
    if is_dicom(head):
        from bus_core.data.images.dicom import DicomFile, decode_dicom

        file = DicomFile(stream)
        return file.frames, lambda indices: (decode_dicom(file, index) for index in indices)
    for container, start in CONTAINERS.items():
        if re.match(start, head, re.DOTALL):
            from bus_core.data.images.video import Video

            video = Video(stream, container)
            return video.frames, video.read
    picture, length = open_picture(stream)
    turn = picture.getexif().get(ExifTags.Base.Orientation, 1)
    # Pillow decodes each frame into the same picture.
    return length, lambda indices: (Frame(displayed(upright(picture, i)).copy(), orientation=turn) for i in indices)


def is_dicom(head: bytes) -> bool:
    """Old archives leave out the preamble, and start with the first data element."""
    return head[128:DICOM_HEAD] == b"DICM" or bool(FIRST_ELEMENT.match(head.removeprefix(b"DICM")))


@contextmanager
def opened(source: Path | bytes) -> Iterator[tuple[BinaryIO, bytes]]:
    """A stream and its first bytes. Whatever a decoder raises in the block becomes UnreadableImage."""
    try:
        if not isinstance(source, bytes) and not stat.S_ISREG(Path(source).stat().st_mode):
            raise ValueError("it is a folder, a pipe or a device")  # the last two may never end
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream:
            head = stream.read(DICOM_HEAD)
            stream.seek(0)
            yield stream, head
    except BusError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(source, f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(source, "it is not a PNG, JPEG, BMP, TIFF, WebP, GIF, DICOM or video file") from error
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
        levels = np.unique(values := np.asarray(picture))
        # A dark picture with 16 bits would pass for 14 bits, which exports do not use, or for fewer than 256 levels.
        has_16_bits = levels[-1] >= 2**12 or (np.diff(levels) >= 2**8).all()
        picture = Image.fromarray(to_8_bits(values, 16 if has_16_bits else 0))
    elif picture.has_transparency_data:
        # Some exports hide bright pixels under a transparent border.
        layer, picture = picture.convert("RGBA"), Image.new("RGB", picture.size)
        picture.paste(layer, mask=layer)
    return picture if picture.mode in ("L", "RGB") else picture.convert("L" if picture.mode == "1" else "RGB")
