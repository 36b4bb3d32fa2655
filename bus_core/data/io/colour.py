"""Whether a picture holds colour that turning it grey would disguise as tissue."""

import numpy as np
from PIL import Image

SIDE = 200
"""The picture is sampled at about this many points along its longer side."""
MIN_CHROMA = 24


def has_coloured_area(picture: Image.Image, region: tuple[slice, slice], points: int = 6) -> bool:
    """Whether colour surrounds this many sampled points. A tint, thin marks and a colour bar at the edge do not."""
    import cv2

    if picture.mode != "RGB":
        return False
    (top, bottom, _), (left, right, _) = region[0].indices(picture.height), region[1].indices(picture.width)
    step = max(max(bottom - top, right - left) / SIDE, 1)
    size = max(round((right - left) / step), 1), max(round((bottom - top) / step), 1)
    sample = np.asarray(picture.resize(size, Image.Resampling.NEAREST, (left, top, right, bottom)))
    rim_y, rim_x = size[1] // 12, size[0] // 12
    grey, *chroma = cv2.split(
        cv2.cvtColor(sample[rim_y : size[1] - rim_y, rim_x : size[0] - rim_x], cv2.COLOR_RGB2YCrCb)
    )
    if max(cv2.absdiff(plane, np.full_like(plane, 128)).max() for plane in chroma) < MIN_CHROMA / 2:
        return False
    # A tint gives each grey level one colour. Colour is what departs both from that and from plain grey.
    offsets = np.dstack(chroma).astype(np.float32) - 128
    tint = np.median(offsets[grey >= np.median(grey)], axis=0)
    direction = tint / np.hypot(*tint) if np.hypot(*tint) >= 4 else np.zeros(2)
    off_tint = offsets - (offsets @ direction).clip(0)[..., None] * direction
    coloured = (np.hypot(off_tint[..., 0], off_tint[..., 1]) >= MIN_CHROMA).astype(np.uint8)
    return int(cv2.erode(coloured, np.ones((3, 3), np.uint8), borderValue=0).sum()) >= points
