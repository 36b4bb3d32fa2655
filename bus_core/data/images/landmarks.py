"""A scan's signature: some landmarks of its tissue, each with a 64-bit hash of its surroundings.

Landmarks are blobs found at several scales, so they survive cropping and rescaling. The hash holds the signs
of the 8 x 8 lowest cosine frequencies of the patch around one: it ignores brightness and contrast, and
mirroring the scan flips a fixed set of its bits.

Registered models store upright signatures: changing how they are made needs a new `fingerprints.FORMAT`.
"""

import cv2
import numpy as np

LANDMARK = np.dtype([("hash", "<u8"), ("x", "u1"), ("y", "u1"), ("width", "u1")])
MIRROR = np.uint64(0xAAAA_AAAA_AAAA_AAAA)
"""The bits of the odd horizontal frequencies."""
UPSIDE_DOWN = np.uint64(0xFF00_FF00_FF00_FF00)
"""The bits of the odd vertical frequencies."""

SIDE = 160
"""Lengths are in pixels of the scan shrunk to the area of a square with this side."""
LANDMARKS = 128
SIGMAS = 1.2 * 2 ** (np.arange(8) / 3)
PATCH_SIGMAS = 11
SAMPLES = (np.arange(16) + 0.5) / 16
COSINES = np.cos(np.pi * np.arange(8)[:, None] * SAMPLES).astype(np.float32)
GRID = (SAMPLES - 0.5) + 1j * (SAMPLES - 0.5)[:, None]
"""The points of a patch of width 1, as x + iy."""
WINDOW = (1 - np.abs(GRID[1:-1, 1:-1] / 0.47) ** 2).clip(0).astype(np.float32)
STROKE_CONTRAST = 80
MAX_FLAT = 0.1


class Landmarks:
    """Up to 128 landmarks of a scan, the strongest first."""

    def __init__(self, pixels: np.ndarray) -> None:
        small, flat = _shrink(pixels)
        # The root evens out bright and dark tissue, so that landmarks spread over the whole depth.
        levels = np.sqrt(small, dtype=np.float32)
        self._blurred = np.empty((len(SIGMAS), *levels.shape), np.float32)
        for sigma, layer in zip(SIGMAS, self._blurred, strict=True):
            cv2.GaussianBlur(levels, (0, 0), sigma, dst=layer)
        level, y, x = _blobs(self._blurred)
        width = PATCH_SIGMAS * SIGMAS[0] * 2 ** (level / 3)
        chosen = np.flatnonzero(_in_tissue(flat, x, y, width))[:LANDMARKS]
        self._level, self._y, self._x, self._width = np.array([np.rint(level - 1).clip(0), y, x, width])[
            :, chosen, None
        ]
        self._upright = self._patches(0)

    def signature(self, angles: float | np.ndarray | None = None) -> np.ndarray:
        """LANDMARK records, whose patches are turned by an angle in radians: one for all, or one for each."""
        landmarks = np.zeros(len(self._x), LANDMARK)
        signs = COSINES @ (self._upright if angles is None else self._patches(angles)) @ COSINES.T > 0
        landmarks["hash"] = np.packbits(signs.reshape(-1, 64), axis=1, bitorder="little").view("<u8")[:, 0]
        landmarks["x"], landmarks["y"], landmarks["width"] = np.rint([self._x, self._y, self._width])[..., 0]
        return landmarks

    def aligned_signature(self) -> np.ndarray:
        """Each patch is turned to the main direction of its edges, so the hashes survive turning the scan."""
        patches = self._upright
        gradients = (patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]) + 1j * (patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1])
        # Squaring doubles the angle, so that the opposite sides of an edge add up.
        return self.signature(np.angle(-(gradients**2 * WINDOW).sum(axis=(1, 2))) / 2)

    def _patches(self, angles: float | np.ndarray) -> np.ndarray:
        if not len(self._x):
            return np.zeros((0, len(SAMPLES), len(SAMPLES)), np.float32)
        _, height, width = self._blurred.shape
        offsets = self._width * np.exp(1j * np.reshape(angles, (-1, 1))) * GRID.ravel()
        # With the levels stacked into one tall image, one call samples every patch.
        rows = (self._y + offsets.imag).clip(-0.5, height) + self._level * height
        patches = cv2.remap(
            self._blurred.reshape(-1, width),
            (self._x + offsets.real).astype(np.float32),
            rows.astype(np.float32),
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return patches.reshape(-1, *GRID.shape)


def _shrink(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The small scan without thin bright strokes (text, calipers), and where it is flat (banners)."""
    zoom = min(SIDE / np.sqrt(pixels.size), 255 / max(pixels.shape))
    height, width = (max(round(length * zoom), 1) for length in pixels.shape)
    # OpenCV averages areas quickly only by whole factors.
    factor = int(np.ceil(0.5 / zoom))
    exact = cv2.resize(pixels, (2 * width * factor, 2 * height * factor), interpolation=cv2.INTER_LINEAR)
    double = cv2.resize(exact, (2 * width, 2 * height), interpolation=cv2.INTER_AREA)

    square = np.ones((5, 5), np.uint8)
    beneath = cv2.morphologyEx(double, cv2.MORPH_OPEN, square)
    strokes = cv2.dilate((double - beneath > STROKE_CONTRAST).astype(np.uint8), square)
    small = cv2.resize(cv2.copyTo(beneath, strokes, double), (width, height), interpolation=cv2.INTER_AREA)
    return small, cv2.morphologyEx(small, cv2.MORPH_GRADIENT, square[:3, :3]) <= 1


def _blobs(blurred: np.ndarray) -> np.ndarray:
    """Level, row and column of the extremes of the difference of Gaussians, the strongest first."""
    response = cv2.absdiff(blurred[1:].reshape(-1, blurred.shape[2]), blurred[:-1].reshape(-1, blurred.shape[2]))
    # The levels lie below each other in one image. That spoils only their first and last rows, which are left out.
    around = cv2.dilate(response, np.ones((3, 3), np.uint8))
    peaks = ((response == around) & (response >= 0.01)).reshape(-1, *blurred.shape[1:])
    response, around = response.reshape(peaks.shape), around.reshape(peaks.shape)
    peaks[[0, -1]] = peaks[:, [0, -1]] = peaks[:, :, [0, -1]] = False
    level, y, x = found = np.array(np.unravel_index(np.flatnonzero(peaks), peaks.shape))
    found = found[:, response[level, y, x] >= np.maximum(around[level - 1, y, x], around[level + 1, y, x])]
    strength = response[tuple(found)]

    # A parabola through each peak and its two neighbours places it between the grid's points.
    exact = found.astype(float)
    for axis, step in enumerate(np.eye(3, dtype=int)[:, :, None]):
        before, after = response[tuple(found - step)], response[tuple(found + step)]
        exact[axis] += (after - before) / (2 * (2 * strength - before - after) + 1e-9)
    return exact[:, np.argsort(-strength, kind="stable")]


def _in_tissue(flat: np.ndarray, x: np.ndarray, y: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Whether each patch lies inside the scan, away from banners and the fan's edge, which all scans share."""
    corners = np.rint([y - width / 2, y + width / 2, x - width / 2, x + width / 2]).astype(int)
    top, bottom, left, right = clipped = corners.clip(0, np.repeat(flat.shape, 2)[:, None])
    sums = cv2.integral(flat.astype(np.uint8))
    flat_area = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return (clipped == corners).all(axis=0) & (flat_area <= MAX_FLAT * width**2)
