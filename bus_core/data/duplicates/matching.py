"""Near-duplicates, found from signatures alone: cheap candidates, then a strict check of each pair."""

from collections.abc import Sequence

import numpy as np

from bus_core.data.duplicates.candidates import candidates
from bus_core.data.duplicates.clusters import Links
from bus_core.data.duplicates.signature import MIRROR

PATIENCE = 2
"""A scan's candidates come likeliest first. After this many were wrong, it asks for no more."""
MATCHING_BITS = 19
ANCHORS = 12
TOLERANCE = 3.5
CELL = 12
MIN_CELLS = 11
MIN_SPREAD = 10


def duplicate_pairs(signatures: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Pairs of indices, just enough to connect each set of duplicates."""
    pairs = []
    links: Links[int] = Links()
    misses = [0] * len(signatures)
    for one, other, mirrored in candidates(signatures):
        if min(misses[one], misses[other]) >= PATIENCE or links.root(one) == links.root(other):
            continue
        if same_picture(signatures[one], _mirror(signatures[other]) if mirrored else signatures[other]):
            links.join(one, other)
            pairs.append((one, other))
        else:
            misses[one] += 1
            misses[other] += 1
    return pairs


def same_picture(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether landmarks agree over an area that a line of text or a lesion's outline cannot explain."""
    points = _agreeing_points(one, other)
    if len(set(zip(*(points // CELL).tolist(), strict=True))) < MIN_CELLS:
        return False
    narrowest_variance = np.linalg.eigvalsh(np.cov(points))[0]
    return bool(narrowest_variance >= MIN_SPREAD**2)


def _agreeing_points(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The x and y of the landmarks that match under the best single shift and zoom."""
    distances = np.bitwise_count(one["hash"][:, None] ^ other["hash"])
    nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
    best_first = np.argsort(distance, kind="stable")[: np.count_nonzero(distance <= MATCHING_BITS)]
    one, other = one[best_first], other[nearest[best_first]]
    here, there = (np.array([side["x"], side["y"]], np.float32) for side in (one, other))
    if len(one) < MIN_CELLS:
        return here

    # Any two of the best matches propose a shift and a zoom, for each axis: copies are often made square.
    first, second = np.triu_indices(min(len(one), ANCHORS), 1)
    zooms = (np.abs(there[:, first] - there[:, second]) + 0.5) / (np.abs(here[:, first] - here[:, second]) + 0.5)
    shifts = (there[:, first] + there[:, second] - zooms * (here[:, first] + here[:, second])) / 2
    errors = np.square(zooms[..., None] * here[:, None] + shifts[..., None] - there[:, None]).sum(axis=0)
    zoom = np.sqrt(zooms.prod(axis=0))[:, None]
    agree = (errors <= TOLERANCE**2 * zoom) & (np.abs(np.log(zoom * one["width"] / other["width"])) < 0.3)
    best = agree.sum(axis=1).argmax()
    # Measured where the shared part is larger: a crop may be a small part of its original.
    return (there if zoom[best, 0] > 1 else here)[:, agree[best]]


def _mirror(landmarks: np.ndarray) -> np.ndarray:
    mirrored = landmarks.copy()
    mirrored["hash"] ^= MIRROR
    mirrored["x"] = 255 - landmarks["x"]
    return mirrored
