"""Near-duplicates, found from signatures alone: cheap candidates, then a strict check of each pair."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bus_core.data.duplicates.candidates import candidates
from bus_core.data.duplicates.signature import MIRROR, UPSIDE_DOWN

PATIENCE = 2
"""A scan's candidates come likeliest first. After this many were wrong, it asks for no more."""
MATCHING_BITS = 19
PAIRS = np.array(list(combinations(range(12), 2))).T
TRIPLES = np.array(list(combinations(range(10), 3))).T
MAX_STRETCH = 1 / 3
"""At this, one axis is zoomed twice as much as the other."""
TOLERANCE = 3.5
CELL = 12
MIN_CELLS = 11
MIN_SPREAD = 10


def duplicate_pairs(upright: Sequence[np.ndarray], aligned: Sequence[np.ndarray] = ()) -> list[tuple[int, int]]:
    """Pairs of indices, just enough to connect each set of duplicates.

    Upright signatures find copies that are shifted, zoomed, stretched or mirrored. The aligned signatures of the same
    scans find those that are turned as well.
    """
    sets = DisjointSet(range(len(upright)))
    return [*confirmed_pairs(upright, sets, turned=False), *confirmed_pairs(aligned, sets, turned=True)]


def confirmed_pairs(
    signatures: Sequence[np.ndarray], sets: DisjointSet, turned: bool, split: int = 0
) -> Iterator[tuple[int, int]]:
    """The pairs that join two of `sets`, which are merged as they are found. See `candidates` for `split`."""
    misses = [0] * len(signatures)
    for one, other, mirrored in candidates(signatures, turned, split):
        if min(misses[one], misses[other]) >= PATIENCE or sets.connected(one, other):
            continue
        if same_picture(signatures[one], _mirror(signatures[other]) if mirrored else signatures[other], turned):
            sets.merge(one, other)
            yield one, other
        else:
            misses[one] += 1
            misses[other] += 1


def same_picture(one: np.ndarray, other: np.ndarray, turned: bool = False) -> bool:
    """Whether landmarks agree over an area that a line of text or a lesion's outline cannot explain."""
    one, other = _matches(one, other, turned)
    if len(one) < MIN_CELLS:
        return False
    here, there = (side["x"].astype(np.complex64) + 1j * side["y"].astype(np.complex64) for side in (one, other))
    moved, zoom = (_affine_proposals if turned else _upright_proposals)(here, there)
    agree = (np.abs(moved - there) <= TOLERANCE * np.sqrt(zoom)) & (
        np.abs(np.log(zoom * one["width"] / other["width"])) < 0.3
    )
    best = agree.sum(axis=1).argmax()
    # Measured where the shared part is larger: a crop may be a small part of its original.
    return _cover_an_area((there if zoom[best, 0] > 1 else here)[agree[best]])


def _matches(one: np.ndarray, other: np.ndarray, turned: bool) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks of `one` that have a similar hash in `other`, the best first, and those matches."""
    differences = one["hash"][:, None] ^ other["hash"]
    distances = np.bitwise_count(differences)
    if turned:  # an edge's direction is known only up to half a turn
        distances = np.minimum(distances, np.bitwise_count(differences ^ (MIRROR ^ UPSIDE_DOWN)))
    nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
    best_first = np.argsort(distance, kind="stable")[: np.count_nonzero(distance <= MATCHING_BITS)]
    return one[best_first], other[nearest[best_first]]


def _upright_proposals(here: np.ndarray, there: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Any two of the best matches propose a shift, and a zoom for each axis: copies are often made square.

    Points are x + iy. Returns where each proposal moves `here`, proposals by points, and its zoom, proposals by 1.
    """
    (a, b), (to_a, to_b) = (side[PAIRS[:, PAIRS[1] < len(side)], None] for side in (here, there))
    across, down = ((np.abs(part(to_a - to_b)) + 0.5) / (np.abs(part(a - b)) + 0.5) for part in (np.real, np.imag))
    centred = here - (a + b) / 2
    return across * centred.real + 1j * down * centred.imag + (to_a + to_b) / 2, np.sqrt(across * down)


def _affine_proposals(here: np.ndarray, there: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Any three propose a turn and a stretch, written as z -> turn * z + stretch * conj(z)."""
    (a, b, c), (to_a, to_b, to_c) = (side[TRIPLES, None] for side in (here, there))
    b, c, to_b, to_c = b - a, c - a, to_b - to_a, to_c - to_a
    area = b * c.conj() - c * b.conj() + 0.01
    turn, stretch = (to_b * c.conj() - to_c * b.conj()) / area, (b * to_c - c * to_b) / area
    plausible = np.abs(stretch) < MAX_STRETCH * np.abs(turn)
    zoom = np.sqrt(np.where(plausible, np.abs(turn) ** 2 - np.abs(stretch) ** 2, 1e-6))
    return turn * (here - a) + stretch * (here - a).conj() + to_a, zoom


def _cover_an_area(points: np.ndarray) -> bool:
    if len(set(zip((points.real // CELL).tolist(), (points.imag // CELL).tolist(), strict=True))) < MIN_CELLS:
        return False
    narrowest_variance = np.linalg.eigvalsh(np.cov(points.real, points.imag))[0]
    return bool(narrowest_variance >= MIN_SPREAD**2)


def _mirror(landmarks: np.ndarray) -> np.ndarray:
    mirrored = landmarks.copy()
    mirrored["hash"] ^= MIRROR
    mirrored["x"] = 255 - landmarks["x"]
    return mirrored
