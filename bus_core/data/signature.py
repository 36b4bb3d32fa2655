"""A scan's signature: a few landmarks of its tissue, each with a 64-bit hash of its surroundings.

Landmarks are blobs found at several scales, so they survive cropping and rescaling. The hash holds the signs of
the 8 x 8 lowest cosine frequencies of the patch around one, so it ignores brightness and contrast, and mirroring
the scan flips a fixed set of its bits.
"""

import numpy as np

LANDMARK = np.dtype([("hash", "<u8"), ("x", "u1"), ("y", "u1"), ("size", "u1")])
MIRROR = np.uint64(0xAAAA_AAAA_AAAA_AAAA)
"""The bits of the odd horizontal frequencies."""

SIDE = 192
LANDMARKS = 128
SIGMAS = 1.2 * 2 ** (np.arange(8) / 3)
REACH = 6.0
SAMPLES = 16


def signature(pixels: np.ndarray) -> np.ndarray:
    import cv2

    height, width = pixels.shape
    zoom = min(SIDE / np.sqrt(height * width), 255 / max(height, width))
    shape = max(round(width * zoom), 1), max(round(height * zoom), 1)
    small = cv2.resize(pixels, shape, interpolation=cv2.INTER_AREA)
    grey = np.sqrt(small, dtype=np.float32)
    blurred = np.stack([cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in SIGMAS])
    response = np.abs(np.diff(blurred, axis=0))
    near = np.stack([cv2.dilate(layer, np.ones((3, 3), np.uint8)) for layer in response])
    peaks = response[1:-1] >= np.maximum(np.maximum(near[:-2], near[2:]), near[1:-1]).clip(0.01)
    peaks[:, [0, -1]] = peaks[:, :, [0, -1]] = False
    at = np.array(np.unravel_index(np.flatnonzero(peaks), peaks.shape))
    at[0] += 1
    strength = response[tuple(at)]
    exact = at.astype(float)
    for axis, step in enumerate(np.eye(3, dtype=int)[:, :, None]):
        before, after = response[tuple(at - step)], response[tuple(at + step)]
        exact[axis] += (after - before) / (2 * (2 * strength - before - after) + 1e-9)
    level, y, x = exact
    radius = REACH * SIGMAS[0] * 2 ** (level / 3)
    inside = (np.minimum(x, shape[0] - 1 - x) >= radius) & (np.minimum(y, shape[1] - 1 - y) >= radius)
    keep = np.flatnonzero(inside)
    keep = keep[np.argsort(-strength[keep], kind="stable")[:LANDMARKS]]
    out = np.zeros(len(keep), LANDMARK)
    if not len(keep):
        return out
    x, y, radius, layer = x[keep], y[keep], radius[keep], at[0, keep] - 1
    steps = (np.arange(SAMPLES) + 0.5) / SAMPLES
    offsets = radius[:, None] * (2 * steps - 1)
    xs, ys = np.broadcast_arrays(
        (x[:, None] + offsets)[:, None, :], (y[:, None] + offsets + layer[:, None] * shape[1])[:, :, None]
    )
    patches = cv2.remap(
        blurred.reshape(-1, shape[0]),
        xs.reshape(len(x), -1).astype(np.float32),
        ys.reshape(len(x), -1).astype(np.float32),
        cv2.INTER_LINEAR,
    ).reshape(-1, SAMPLES, SAMPLES)
    cosines = np.cos(np.pi * np.arange(8)[:, None] * steps).astype(np.float32)
    patches -= patches.mean(axis=(1, 2), keepdims=True)
    signs = cosines @ patches @ cosines.T > 0
    signs[:, 0, 0] = False
    out["hash"] = np.packbits(signs.reshape(-1, 64), axis=1, bitorder="little").view("<u8")[:, 0]
    out["x"], out["y"], out["size"] = np.rint(x), np.rint(y), np.rint(radius * 4)
    return out
