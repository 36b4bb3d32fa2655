"""Video files, through PyAV. Frames are counted without decoding, and then decoded one at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import av
from av.container import InputContainer
from av.video import VideoStream

from bus_core.data.images.frame import MAX_FRAMES, MAX_PIXELS, Frame, check_size

MAX_VIDEO_BYTES = 4_000_000_000
MAX_VIDEO_PIXELS = 10_000_000_000
"""The limit for all frames together. It bounds the time of decoding."""
MAX_LOST_FRAMES = 2
"""A video that was cut without being encoded again can start with a few frames that no decoder shows."""
DAMAGED = "the video is damaged or cut short"


class Video:
    """The first video track of an open file.

    FFmpeg is told the `container` and may use no protocol. So it reads no playlist, and opens no other file or address.
    """

    def __init__(self, stream: BinaryIO, container: str) -> None:
        if stream.seek(0, 2) > MAX_VIDEO_BYTES:
            raise ValueError(f"it is over the limit of {MAX_VIDEO_BYTES // 10**9} GB")
        self._stream, self._container, self.frames = stream, container, 0
        with self._opened() as (file, track):
            for packet in file.demux(track):
                self.frames += bool(packet.size) and not packet.is_discard
                if packet.is_corrupt:
                    raise ValueError(DAMAGED)
                if self.frames > MAX_FRAMES:
                    raise ValueError(f"it is over the limit of {MAX_FRAMES:,} frames")
            self._check_size(track.width, track.height)
        if not self.frames:
            raise ValueError(DAMAGED)

    def read(self, indices: Sequence[int]) -> Iterator[Frame]:
        """The frames with these ascending numbers, in one pass."""
        wanted, number, picture = list(indices), -1, None
        with self._opened() as (file, track):
            aspect = 1 / float(track.sample_aspect_ratio or 1)
            for number, picture in enumerate(file.decode(track)):
                self._check_size(picture.width, picture.height)
                if picture.is_corrupt:
                    raise ValueError(DAMAGED)
                if number == wanted[0]:
                    yield _shown(picture, aspect)
                    if not (wanted := wanted[1:]):
                        return
            if picture is None or wanted[-1] - number > MAX_LOST_FRAMES:
                raise ValueError(DAMAGED)
            yield from (_shown(picture, aspect) for _ in wanted)

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        self._stream.seek(0)
        options = {"protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
        try:
            with av.open(self._stream, "r", self._container, options, metadata_errors="ignore") as file:
                if not file.streams.video or file.streams.video[0].codec_context is None:
                    raise ValueError("it holds no video that can be decoded")
                track = file.streams.video[0]
                # Without `explode`, a decoder paints over damage. Each file has a thread of its own.
                track.codec_context.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS), "threads": "1"}
                yield file, track
        except av.FFmpegError as error:
            raise ValueError(DAMAGED) from error

    def _check_size(self, width: int, height: int) -> None:
        check_size(width, height, self.frames)
        if width * height * self.frames > MAX_VIDEO_PIXELS:
            raise ValueError(f"its frames together are over the limit of {MAX_VIDEO_PIXELS:,} pixels")


def _shown(picture: av.VideoFrame, aspect: float) -> Frame:
    """The frame as a player shows it. A phone stores a turn in place of turning the pixels."""
    quarters = round(picture.rotation / 90)
    return Frame(picture.to_image().rotate(90 * quarters, expand=True), aspect=1 / aspect if quarters % 2 else aspect)
