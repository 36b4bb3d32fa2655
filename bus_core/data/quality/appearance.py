"""What a scan shows besides tissue: its size, its colour, and burnt-in text and calipers.

The beam blurs tissue sideways, and speckle changes from row to row. A drawn stroke differs in both ways:
its sides are sharp, and its grey stays the same along it. This holds for any font and any grey.
"""

import cv2
import numpy as np

from bus_core.data.images.frame import Frame

STROKE = 4
"""The shortest stroke that counts, in pixels."""
DIRECTIONS = [np.ones((STROKE, 1), np.uint8), np.eye(STROKE, dtype=np.uint8), np.eye(STROKE, dtype=np.uint8)[::-1]]
"""Upright and both diagonals. Level lines are left out: skin and fascia look the same."""
MAX_THICKNESS = 12
CELL = (4, 2)
"""The rows and columns of pixels in one cell of the result."""
WINDOW = (16, 2)
"""The columns and rows of cells over which strokes are summed: about a short word."""
NOISE, MIN_EDGE = 2.0, 20
MIN_CONTRAST = 3.2
"""How many times stronger than the scan's own tissue a mark must be. Set on unmarked and on planted scans."""


def measure(frame: Frame) -> dict[str, float]:
    """Measure the part of the picture that encoders are given.

    `colour` is the share of coloured areas. `marks` is the area of text and calipers, in cells. A scanner's
    own text is at the edges, so `lower marks` leaves out the top, and `central marks` every edge.
    """
    pixels = frame.pixels()
    marks = find_marks(pixels)
    rows, columns = (slice(length // 6, length - length // 6) for length in marks.shape)
    return {
        "width": pixels.shape[1],
        "height": pixels.shape[0],
        "colour": float(f"{frame.colour:.2g}"),
        "marks": int(marks.sum()),
        "lower marks": int(marks[rows.start :].sum()),
        "central marks": int(marks[rows, columns].sum()),
    }


def find_marks(pixels: np.ndarray) -> np.ndarray:
    """Where a grey uint8 scan shows text or calipers: one boolean for each CELL of pixels."""
    return _contrast(pixels) > MIN_CONTRAST


def _contrast(pixels: np.ndarray) -> np.ndarray:
    strokes = _strokes(pixels)
    # An edge down the whole picture is part of a frame, a divider, or a line that cropping has left.
    steps = np.median(np.diff(pixels[::2].astype(np.int16), append=pixels[::2, -1:]), axis=0)
    strokes[:, cv2.dilate(np.abs(steps)[None], np.ones((1, 2 * STROKE + 1)))[0] > MIN_EDGE] = 0
    cells = cv2.dilate(strokes, np.ones((2 * CELL[0], CELL[1]), np.uint8))[:: CELL[0], :: CELL[1]]
    strength = np.sqrt(cv2.blur(np.square(cells, dtype=np.float32), WINDOW))
    sample = strength[::2, ::4]
    tissue = sample[sample > 0]  # A black margin says nothing about the speckle.
    return strength / ((np.quantile(tissue, 0.7) if tissue.size else 0) + NOISE)


def _strokes(pixels: np.ndarray) -> np.ndarray:
    """For each pixel, the step in grey that holds along a whole stroke, less the stroke's own variation."""
    left, right = pixels, cv2.copyMakeBorder(pixels, 0, 0, 0, 1, cv2.BORDER_REPLICATE)[:, 1:]
    steps = cv2.subtract(right, left), cv2.subtract(left, right)
    rising, falling = sides = np.zeros((2, *pixels.shape), np.uint8)
    for direction in DIRECTIONS:
        variation = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, direction)
        variation[:, :-1] = np.minimum(variation[:, :-1], variation[:, 1:])  # the stroke is on either side
        for side, step in zip(sides, steps, strict=True):
            np.maximum(side, cv2.subtract(cv2.erode(step, direction, borderValue=0), variation), out=side)
    # A stroke has two sides. The edge of the picture against its margin has one.
    nearby = np.ones((STROKE, 2 * MAX_THICKNESS + 1), np.uint8)
    return np.maximum(np.minimum(rising, cv2.dilate(falling, nearby)), np.minimum(falling, cv2.dilate(rising, nearby)))
