"""The ten features of Chowa et al. (2023), measured on a scan and its lesion mask.

Shape is that of the largest lesion. Brightness and texture take in every lesion. Texture is measured on the whole
frame with all but the lesions set to zero, which is what reproduces the paper's ranges. The zeros are counted
rather than visited, so only the box around the lesions is read.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from skimage.feature import graycomatrix
from skimage.measure import regionprops

LEVELS = 256
BAND = 10
"""The width in pixels of the bands inside and outside the outline whose brightness is compared."""
NEIGHBOURS = ((0, 1), (1, 1), (1, 0), (1, -1))
"""Steps of one pixel at 0, 45, 90 and 135 degrees."""


class ClinicalFeatures(NamedTuple):
    circularity: float
    """4 area / (pi major_axis^2): 1 for a disc, b/a for an ellipse."""
    solidity: float
    """Area over that of the convex hull."""
    ellipse_ratio: float
    """Area of the ellipse that has the lesion's centre and proportions and just covers it, over the lesion's."""
    brightness: float
    """Absolute difference in mean grey between the bands on either side of the outline."""
    shannon_entropy: float
    glcm_entropy: float
    correlation: float
    dissimilarity: float
    contrast: float
    energy: float
    """Sum of the squared shares of the grey levels."""


def measure(pixels: np.ndarray, mask: np.ndarray) -> ClinicalFeatures:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    box = np.s_[max(rows[0] - BAND, 0) : rows[-1] + BAND + 1, max(columns[0] - BAND, 0) : columns[-1] + BAND + 1]
    grey, inside = pixels[box], mask[box]
    lesions = grey * inside

    counts = np.bincount(lesions.ravel(), minlength=LEVELS)
    counts[0] += pixels.size - lesions.size
    shares = counts / pixels.size
    glcm_entropy, correlation, dissimilarity, contrast = np.mean(
        [_co_occurrence(lesions, pixels.shape, step) for step in NEIGHBOURS], axis=0
    )
    return ClinicalFeatures(
        *_shape(inside),
        brightness=_brightness(grey, inside),
        shannon_entropy=_entropy(shares),
        glcm_entropy=glcm_entropy,
        correlation=correlation,
        dissimilarity=dissimilarity,
        contrast=contrast,
        energy=float(shares @ shares),
    )


def _shape(mask: np.ndarray) -> tuple[float, float, float]:
    lesion = max(regionprops(ndimage.label(mask, np.ones((3, 3)))[0]), key=lambda region: region.num_pixels)
    offsets = lesion.coords - lesion.coords.mean(0)
    # A pixel is a unit square, with a variance of 1/12 of its own: this keeps a one-pixel lesion finite.
    covariance = offsets.T @ offsets / len(offsets) + np.eye(2) / 12
    major_axis = 4 * math.sqrt(np.linalg.eigvalsh(covariance)[-1])
    reach = ((offsets @ np.linalg.inv(covariance)) * offsets).sum(1).max()
    ellipse = math.pi * reach * math.sqrt(np.linalg.det(covariance))
    area = len(offsets)
    return 4 * area / (math.pi * major_axis**2), lesion.solidity, max(ellipse / area, 1.0)


def _brightness(grey: np.ndarray, mask: np.ndarray) -> float:
    if mask.all():
        return 0.0
    rim, tissue = (
        side & (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < BAND + 0.01)
        for side in (mask.copy(), ~mask)
    )
    return abs(grey[tissue].mean() - grey[rim].mean())


def _co_occurrence(box: np.ndarray, frame: tuple[int, ...], step: tuple[int, int]) -> tuple[float, ...]:
    """Entropy, correlation, dissimilarity and contrast of the frame's symmetric GLCM in one direction."""
    down, right = step
    matrix = graycomatrix(box, [1], [math.atan2(down, right)], symmetric=True).ravel().astype(np.int64)
    matrix[0] += 2 * (frame[0] - down) * (frame[1] - abs(right)) - matrix.sum()
    cells = np.flatnonzero(matrix)
    shares = matrix[cells] / matrix.sum()
    i, j = np.divmod(cells, LEVELS)
    mean = shares @ i
    variance = shares @ (i - mean) ** 2
    correlation = shares @ ((i - mean) * (j - mean)) / variance if variance > 0 else 1.0
    return _entropy(shares), correlation, shares @ np.abs(i - j), shares @ (i - j) ** 2


def _entropy(shares: np.ndarray) -> float:
    shares = shares[shares > 0]
    return float(-shares @ np.log2(shares))
