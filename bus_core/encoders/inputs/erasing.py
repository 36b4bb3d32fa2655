"""Erases burnt-in text, calipers and lines, from which a model could read the sonographer's opinion.

An ultrasound beam blurs all that it shows, and a drawn mark is not blurred. So a mark is a thin stroke whose edge is
much steeper than the speckle around it. Erasing a few bright specks of tissue too does no harm.
"""

import cv2
import numpy as np

MAX_SIDE = 1280
"""A larger scan is reduced first, which bounds the time."""
MIN_STEP = 24
"""The least difference in grey between a mark and the pixel beside it."""
STEEPNESS = 3
"""The step must also exceed this many times the median step nearby."""
WHITE = 250


def reduced(pixels: np.ndarray) -> np.ndarray:
    """A copy of the scan with no side above MAX_SIDE."""
    factor = min(MAX_SIDE / max(pixels.shape), 1)
    size = [max(round(side * factor), 1) for side in pixels.shape[::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def erase_marks(pixels: np.ndarray) -> np.ndarray:
    """Grey uint8 pixels with each mark filled in from the tissue around it."""
    marks = _bright_strokes(pixels) | _bright_strokes(255 - pixels)
    return cv2.inpaint(pixels, cv2.dilate(marks.view(np.uint8), _square(3)), 2, cv2.INPAINT_NS)


def _bright_strokes(pixels: np.ndarray) -> np.ndarray:
    widest = max(max(pixels.shape) // 128, 3) * 2 + 1
    height = cv2.morphologyEx(pixels, cv2.MORPH_TOPHAT, _square(widest))
    step = pixels - cv2.erode(pixels, _square(3))
    coarse = np.ascontiguousarray(step[::3, ::3])
    usual = cv2.resize(cv2.medianBlur(coarse, 15), pixels.shape[::-1])
    least = cv2.convertScaleAbs(usual, alpha=STEEPNESS, beta=MIN_STEP)  # Bytes are quick, and no step exceeds 255.
    least_here = least - (least - MIN_STEP) * (pixels >= WHITE)
    steep = np.minimum(step, height)
    # Layers of tissue are sharp from top to bottom too, but never from side to side.
    sideways = np.minimum(pixels - cv2.erode(pixels, np.ones((1, 3), np.uint8)), height) > least_here
    near = cv2.dilate(sideways.view(np.uint8), _square(2 * widest + 1)).view(bool)
    edges = (near & (steep > least_here)) | (steep > cv2.add(least, least))
    # The inside of a stroke has no step. It is as bright as the edge next to it.
    beside = cv2.dilate(pixels * edges, _square(widest - 2))
    return edges | ((beside > 0) & (height > least) & (pixels >= beside - np.minimum(beside, MIN_STEP)))


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
