"""What a scan shows besides tissue: its size, its colour and its burnt-in marks."""

import numpy as np

from bus_core.data.io.frame import Frame
from bus_core.data.marks import find_marks

MIN_CHROMA = 12
"""A pixel is coloured from this difference between its channels. JPEG noise stays below it."""


def measure(frame: Frame) -> dict[str, float]:
    """Measured on the part of the picture that encoders are given.

    `colour` is the share of coloured pixels. `marks` is the area of text and calipers, in cells. A scanner's
    own text is at the edges, so `lower marks` leaves out the top, and `central marks` every edge.
    """
    pixels = frame.pixels()
    marks = find_marks(pixels)
    rows, columns = (slice(length // 6, length - length // 6) for length in marks.shape)
    return {
        "width": pixels.shape[1],
        "height": pixels.shape[0],
        "colour": _coloured_share(frame),
        "marks": int(marks.sum()),
        "lower marks": int(marks[rows.start :].sum()),
        "central marks": int(marks[rows, columns].sum()),
    }


def _coloured_share(frame: Frame) -> float:
    if frame.picture.mode == "L":
        return 0.0
    sample = np.asarray(frame.picture)[frame.region][::3, ::3]
    channels = np.ascontiguousarray(np.moveaxis(sample, -1, 0))
    return float(f"{np.mean(np.ptp(channels, axis=0) >= MIN_CHROMA):.2g}")
