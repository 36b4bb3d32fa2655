"""Finding the lesion in a mask's pixels: filled or outlined, on any background, and despite JPEG noise."""

import cv2
import numpy as np

from bus_core.data.masks.lesion import MaskProblem, UnusableMask

MAX_LABELS = 8
"""A picture with no more levels than this holds labels, without noise."""
NOISE = 32
"""The most by which JPEG moves the background's colour."""
MAX_NOISY_SHAPES = 40
"""A picture with more shapes than this is a dark scan with bright spots, and no mask."""
MIN_EXTENT = 16
"""In a shape of fewer pixels across, a line cannot be told from an area."""
MAX_STROKE = 0.04
"""Half the width of a line, as a share of its extent."""
MAX_THIN = 5
"""Half the width of a short line or a caliper, in pixels."""
MIN_DASHES = 6
MAX_SHAPES = 1_000


def lesion_in(values: np.ndarray, lossy: bool = False) -> np.ndarray:
    """The lesion as booleans. `values` is uint8, height by width, with or without a last axis of colours.

    Every colour but the background's is lesion: in some datasets the colour is the label, and must not reach a
    model. `lossy` says that the edges carry JPEG noise.

    >>> lesion_in(np.array([[9, 9, 9, 9], [9, 0, 3, 9], [9, 9, 9, 9]], np.uint8))[1].tolist()
    [False, True, True, False]
    """
    background = _background(values)
    levels = _distance(values, background)
    if not _is_flat(levels):
        raise UnusableMask(MaskProblem.OVERLAY)
    lesion = _threshold(levels, lossy)
    share, on_black = np.count_nonzero(lesion) / lesion.size, background.max() <= NOISE
    if not share and background.min() == background.max() > 0:  # all white, or all ones
        raise UnusableMask(MaskProblem.WHOLE)
    # Most of the picture may be a large lesion, or else the true background, with a margin around it.
    if share > 0.5 and (not on_black or _encloses_another(levels, lesion)):
        raise UnusableMask(MaskProblem.BACKGROUND)
    if max(edge.mean() for edge in (lesion[0], lesion[-1], lesion[:, 0], lesion[:, -1])) > 0.98:
        raise UnusableMask(MaskProblem.BACKGROUND, "it has a bar along an edge")
    refuse_nested(values, levels, lesion)
    return _fill_outlines(lesion)


def looks_like_mask(pixels: np.ndarray) -> bool:
    """Whether a grey picture is flat shapes on a flat background, also through JPEG noise."""
    counts = np.sort(_histogram(pixels))
    if counts[-MAX_LABELS:].sum() < 0.6 * pixels.size or counts[-1] == pixels.size:  # most scans end here
        return False
    levels = _distance(pixels, _background(pixels))
    peak = int(levels.max())  # A feathered mask is not flat, but equals its own silhouette, blurred.
    shape, marked = (levels > peak // 2) * np.uint8(peak), levels > peak // 16
    errors = (cv2.absdiff(cv2.GaussianBlur(shape, (0, 0), sigma), levels)[marked].mean() for sigma in (2, 4, 7))
    return _is_flat(levels) or any(error < peak / 16 for error in errors)


def refuse_nested(values: np.ndarray, levels: np.ndarray, lesion: np.ndarray) -> None:
    """Refuse a label that lies in a much larger one, as a lesion does in tissue. A rim is too narrow to count."""
    x, y, width, height = cv2.boundingRect(lesion.view(np.uint8))
    around = np.s_[max(y - 3, 0) : y + height + 3, max(x - 3, 0) : x + width + 3]
    labels = cv2.cvtColor(values[around], cv2.COLOR_RGB2GRAY) if values.ndim == 3 else values[around]
    if np.count_nonzero(_histogram(labels)) > MAX_LABELS:  # with noise, only a half and a whole level can be told
        labels = np.rint(levels[around] / levels.max() * 2).astype(np.uint8)
    counts = np.bincount(labels[lesion[around]], minlength=256)
    for label in np.flatnonzero((counts > 0) & (3 * counts < counts.max())):
        inner = cv2.morphologyEx((labels == label).view(np.uint8), cv2.MORPH_OPEN, _square(5))
        ring = labels[cv2.dilate(inner, _square(7)) > inner]
        for outer in np.flatnonzero(counts > 3 * counts[label]):
            wide = cv2.erode((labels == outer).view(np.uint8), _square(15)).any()
            if wide and (ring == outer).sum() > len(ring) / 2:
                raise UnusableMask(MaskProblem.NESTED)


def _encloses_another(levels: np.ndarray, shape: np.ndarray) -> bool:
    """Whether a shape has a hole, or a much higher level in it, as a background has with its lesion."""
    from scipy.ndimage import binary_fill_holes

    inner = (levels > np.median(levels[shape]) + NOISE) | (binary_fill_holes(shape) & ~shape)
    return bool(inner.sum() > 0.005 * shape.sum())


def _histogram(levels: np.ndarray) -> np.ndarray:
    return cv2.calcHist([levels], [0], None, [256], [0, 256]).ravel().astype(np.int64)


def _background(values: np.ndarray) -> np.ndarray:
    """The colour along the picture's border. Black needs only a quarter of it: a lesion may touch the border."""
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).reshape(-1, *values.shape[2:] or [1])
    if (border.max(axis=1) == 0).mean() >= 0.25 and (border.max(axis=1) <= NOISE).mean() >= 0.4:
        return np.zeros(border.shape[1], np.uint8)
    return np.median(border, axis=0).astype(np.uint8)


def _distance(values: np.ndarray, background: np.ndarray) -> np.ndarray:
    """From the background, in the colour channel where it is largest."""
    if background.any():
        values = cv2.absdiff(values, np.full_like(values, background))
    return np.maximum.reduce(cv2.split(values))


def _is_flat(levels: np.ndarray) -> bool:
    """Whether, away from the edges of shapes, the background is even and each shape has one level."""
    counts = _histogram(levels)
    if np.count_nonzero(counts) <= MAX_LABELS:
        return True
    peak = int(np.flatnonzero(counts)[-1])
    # Without noise, levels change only along thin edges, also between labels that touch.
    changes = (cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, _square(3)) > 0).view(np.uint8)
    if changes.mean() < 0.2 and not cv2.erode(changes, _square(11)).any():
        return True
    shapes = (levels > peak // 4).view(np.uint8)
    if cv2.connectedComponents(shapes)[0] > MAX_NOISY_SHAPES:
        return False
    far, near = cv2.dilate(shapes, _square(17)) == 0, cv2.dilate(shapes, _square(5)) == 0
    if (levels[far] > 6).sum() > 0.01 * far.sum() or levels[near].sum() > near.sum() * peak / 32 or not near.any():
        return False
    core = cv2.erode(shapes, _square(5))
    _, labels = cv2.connectedComponents(core)
    labels, inside = labels[core > 0], levels[core > 0]
    means = np.bincount(labels, inside) / np.bincount(labels).clip(1)
    return bool((np.abs(inside - means[labels]) <= max(peak / 16, 2)).sum() >= 0.75 * len(inside))


def _threshold(levels: np.ndarray, lossy: bool) -> np.ndarray:
    counts = _histogram(levels)
    peak = int(np.flatnonzero(counts)[-1])
    if peak < NOISE:  # small values number the lesions
        return levels > 0
    lesion = levels > peak // 4
    if lossy:  # an edge lies halfway up to the level beside it, and ringing reaches a few pixels further
        return lesion & (levels > cv2.dilate(levels, _square(9)) // 2)
    # Beside large values, a small one is a label if it fills an area, and noise or a soft edge if it does not.
    faint = np.flatnonzero(counts[1 : peak // 4 + 1]) + 1
    for level in faint if len(faint) <= MAX_LABELS else ():
        label = levels == level
        if cv2.morphologyEx(label.view(np.uint8), cv2.MORPH_OPEN, _square(3)).sum() > 0.75 * counts[level]:
            lesion |= label
    return lesion


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _fill_outlines(mask: np.ndarray) -> np.ndarray:
    """Fill each closed line, and refuse any other line or letter. The holes of a solid shape stay."""
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if len(contours) > MAX_SHAPES:
        raise UnusableMask(MaskProblem.OVERLAY, f"it has {len(contours):,} separate parts")
    filled, widest, thinnest, lines = mask.copy(), 0.0, np.inf, 0
    for contour in contours:
        x, y, width, height = cv2.boundingRect(contour)
        around, extent = np.s_[y : y + height, x : x + width], max(width, height)
        canvas = np.zeros((height, width), np.uint8)
        inside = cv2.drawContours(canvas, [contour], 0, [1], cv2.FILLED, offset=(-x, -y)).view(bool)
        area, stroke = int(np.count_nonzero(drawn := mask[around] & inside)), _half_width(drawn)
        if extent >= MIN_EXTENT and area < 0.6 * inside.sum() and _half_width(inside) > 2.5 * stroke:
            filled[around] |= inside
            stroke = _half_width(inside)
        elif area > 10 * stroke**2:  # longer than most lesions; a line is also thin, and curved, crossed or very long
            is_line = area < 0.7 * _hull_area(contour) or area > 30 * stroke**2
            lines += area if is_line and stroke <= max(MAX_THIN, MAX_STROKE * extent) else 0
            thinnest = min(thinnest, stroke)
        widest = max(widest, stroke)
    total, is_small = np.count_nonzero(filled), widest <= (MAX_THIN if len(contours) < MIN_DASHES else 2 * MAX_THIN)
    is_scattered = len(contours) >= 4 and is_small and total < _hull_area(np.concatenate(contours)) / 3
    if lines > total / 2 or is_scattered or (len(contours) >= MIN_DASHES and widest <= 3):
        raise UnusableMask(MaskProblem.OPEN_OUTLINE)
    if lines or thinnest <= min(widest / 3, 2 * MAX_THIN):
        raise UnusableMask(MaskProblem.MARKS)
    return filled


def _hull_area(points: np.ndarray) -> float:
    return cv2.contourArea(cv2.convexHull(points))


def _half_width(shape: np.ndarray) -> float:
    """The radius of the largest circle inside it."""
    framed = cv2.copyMakeBorder(shape.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    return float(cv2.distanceTransform(framed, cv2.DIST_L2, 3).max())
