"""Masks that give a lesion by a line around it."""

import numpy as np

from bus_core.data.io.mask_problems import MaskProblem, UnusableMask

MIN_EXTENT = 16
"""In pixels. In a smaller shape a line cannot be told from an area."""
MAX_STROKE = 0.04
"""Half the width of a line, as a share of its extent."""
MAX_THIN = 5
"""Half the width of a short line or a caliper, in pixels."""
MIN_DASHES = 6
MAX_SHAPES = 1_000


def fill_outlines(mask: np.ndarray) -> np.ndarray:
    """Fill each closed line, and refuse a mask that is mostly open ones. The holes of a solid shape stay."""
    import cv2

    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if len(contours) > MAX_SHAPES:
        raise UnusableMask(MaskProblem.OVERLAY, f"it has {len(contours):,} separate parts")
    filled, total, widest, thin = mask.copy(), np.count_nonzero(mask), 0.0, 0
    for contour in contours:
        x, y, width, height = cv2.boundingRect(contour)
        around, extent = np.s_[y : y + height, x : x + width], max(width, height)
        canvas = np.zeros((height, width), np.uint8)
        inside = cv2.drawContours(canvas, [contour], 0, [1], cv2.FILLED, offset=(-x, -y)).view(bool)
        drawn = mask[around] & inside
        area, stroke = int(np.count_nonzero(drawn)), _half_width(drawn)
        if extent >= MIN_EXTENT and area < 0.6 * inside.sum() and _half_width(inside) > 2.5 * stroke:
            filled[around] |= inside
            stroke = extent
        elif extent >= MIN_EXTENT and stroke <= max(MAX_STROKE * extent, 2) and area < 0.4 * drawn.size:
            thin += area
        elif stroke <= MAX_THIN and area > 8 * stroke**2:  # a line is curved, crossed, or very long
            thin += area if area < 0.7 * _hull_area(contour) or area > 30 * stroke**2 else 0
        widest = max(widest, stroke)
    if thin > total / 2:
        raise UnusableMask(MaskProblem.OPEN_OUTLINE)
    small = widest <= (MAX_THIN if len(contours) < MIN_DASHES else 2 * MAX_THIN)
    scattered = len(contours) >= 4 and small and total < _hull_area(np.concatenate(contours)) / 3
    if scattered or (len(contours) >= MIN_DASHES and widest <= 3):
        raise UnusableMask(MaskProblem.OPEN_OUTLINE, "it is dashes, dots or calipers")
    return filled


def has_hole(mask: np.ndarray) -> bool:
    """Whether a shape encloses more than a speck of background."""
    import cv2

    contours, (links,) = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = (contour for contour, (*_, parent) in zip(contours, links, strict=True) if parent >= 0)
    return any(cv2.contourArea(hole) > 0.005 * mask.size for hole in holes)


def _hull_area(points: np.ndarray) -> float:
    import cv2

    return cv2.contourArea(cv2.convexHull(points))


def _half_width(shape: np.ndarray) -> float:
    """The radius of the largest circle inside it."""
    import cv2

    framed = cv2.copyMakeBorder(shape.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    return float(cv2.distanceTransform(framed, cv2.DIST_L2, 3).max())
