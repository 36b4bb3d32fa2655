"""Maps of where the lesion is. A map has the shape (scans, side, side), and covers a whole scan or one variant."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

Box = tuple[int, int, int, int]
"""x0, y0, x1, y1, in pixels of the scan."""
Masks = TypeVar("Masks", Tensor, np.ndarray)


def to_variant(maps: Tensor, frames: Tensor, side: int) -> Tensor:
    """Maps of whole scans, as they lie on the variants that have these frames."""
    start, end = frames.chunk(2, dim=1)
    return _resample(maps, (end - start) / 2, (end + start) / 2, side)


def to_scan(maps: Tensor, frames: Tensor, side: int) -> Tensor:
    """The inverse of `to_variant`. What a variant does not show is 0."""
    start, end = frames.chunk(2, dim=1)
    return _resample(maps, 2 / (end - start), (start + end) / (start - end), side)


def resized(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    return interpolate(maps[:, None].cpu(), shape, mode="bilinear", antialias=True)[:, 0]


def mean_map(maps: list[Tensor]) -> Tensor:
    """The mean of several finders' maps of the same scans, as fine as the finest of them."""
    side = max(own.shape[1] for own in maps)
    return torch.stack([own if own.shape[1] == side else resized(own, (side, side)) for own in maps]).mean(0)


def ellipse(box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """A boolean mask of the ellipse that fills the box.

    >>> ellipse((1, 0, 5, 4), (4, 6)).sum(1).tolist()
    [2, 4, 4, 2]
    """
    left, top, right, bottom = box
    y, x = np.ogrid[: shape[0], : shape[1]]
    return np.hypot((2 * x + 1 - left - right) / (right - left), (2 * y + 1 - top - bottom) / (bottom - top)) <= 1


def dice(first: Masks, second: Masks, smoothing: float = 0) -> Masks:
    """The Dice score, 2 |A and B| / (|A| + |B|), of hard or soft masks of shape (..., height, width).

    >>> float(dice(np.array([[1, 1, 1, 0]]), np.array([[0, 0, 1, 0]])))
    0.5
    """
    axes = (-2, -1)
    return (2 * (first * second).sum(axes) + smoothing) / (first.sum(axes) + second.sum(axes) + smoothing)


def longest_diameter(mask: np.ndarray) -> float:
    """The longest line across the largest piece of a boolean mask, in pixels. An empty mask gives 0.

    >>> longest_diameter(ellipse((10, 10, 90, 40), (50, 100)))  # doctest: +ELLIPSIS
    80...
    """
    import cv2

    outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return 0.0
    corners = cv2.convexHull(max(outlines, key=cv2.contourArea))
    # The outline runs through the centres of the outermost pixels.
    return float(np.linalg.norm(corners - corners[:, 0], axis=-1).max() + 1)


def _resample(maps: Tensor, scale: Tensor, shift: Tensor, side: int) -> Tensor:
    matrices = torch.cat([torch.diag_embed(scale), shift[..., None]], 2)
    grid = affine_grid(matrices, [len(maps), 1, side, side], align_corners=False)
    return grid_sample(maps[:, None], grid, align_corners=False)[:, 0]
