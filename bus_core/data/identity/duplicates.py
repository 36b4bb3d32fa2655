"""Near-duplicates, found from signatures alone: cheap candidates, then a strict check of each pair.

Candidates are scans with similar landmark hashes. Sorting brings such hashes side by side, and each sorting leads with
other bits. So the work grows with the number of scans, not with the number of pairs.
"""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bus_core.cache.files import cached_json
from bus_core.cache.keys import code_digest
from bus_core.data.images.landmarks import MIRROR, UPSIDE_DOWN, Landmarks
from bus_core.data.quality.facts import decoding_key
from bus_core.data.scan import Scan

ANGLES = np.radians(np.arange(0, 180, 10))
BATCH = 2_000
"""The number of scans that are searched for at once, which bounds the memory."""

T = TypeVar("T", bound=Hashable)

SORTINGS = 24
NEIGHBOURS = 2
CLOSE_BITS = 11
MAX_PER_SCAN = 30
PATIENCE = 2
"""A scan's candidates come likeliest first. The search for a scan ends after this many wrong candidates."""
MATCHING_BITS = 19
PAIRS = np.array(list(combinations(range(12), 2))).T
TRIPLES = np.array(list(combinations(range(10), 3))).T
MAX_STRETCH = 1 / 3
"""At this stretch, one axis is zoomed twice as much as the other."""
TOLERANCE = 3.5
CELL = 12
MIN_CELLS = 11
MIN_SPREAD = 10


def near_duplicates(scans: Sequence[Scan]) -> list[tuple[str, str]]:
    """Pairs of contents, just enough to connect each set of near-duplicates. A clip is connected already."""
    unique = list({scan.content: scan for scan in scans}.values())
    contents, clips = [scan.content for scan in unique], [scan.clip for scan in unique]
    signatures = ([scan.facts.signature(aligned) for scan in unique] for aligned in (False, True))
    key = decoding_key(), code_digest("data/identity"), contents, clips
    pairs = cached_json("duplicates", key, lambda: duplicate_pairs(*signatures, clips=clips))
    return [(contents[one], contents[other]) for one, other in pairs]


def clusters(items: Iterable[T], pairs: Iterable[tuple[T, T]]) -> list[list[T]]:
    """The items that belong together, in their given order. A pair may link them through something else.

    >>> clusters("abcd", [("a", "x"), ("x", "c")])
    [['a', 'c'], ['b'], ['d']]
    """
    items = list(items)
    sets = DisjointSet(items)
    for one, other in pairs:
        sets.add(one)
        sets.add(other)
        sets.merge(one, other)
    members: dict[T, list[T]] = {}
    for item in items:
        members.setdefault(sets[item], []).append(item)
    return list(members.values())


def copies_of(stored: Sequence[np.ndarray], scans: Iterable[np.ndarray]) -> set[int]:
    """The indices of the scans whose pixels are near-duplicates of a scan with a stored, upright signature."""
    scans, copies, start = iter(scans), set(), 0
    # The stored signatures cannot be turned, so each new scan gets a signature at every angle.
    while stored and (batch := [list(map(Landmarks(pixels).signature, ANGLES)) for pixels in islice(scans, BATCH)]):
        for turned, each in ((False, 1), (True, len(ANGLES))):
            signatures = [*stored, *(signature for at_angles in batch for signature in at_angles[:each])]
            pairs = confirmed_pairs(signatures, DisjointSet(range(len(signatures))), turned, split=len(stored))
            copies |= {start + (new - len(stored)) // each for _, new in pairs}
        start += BATCH
    return copies


def duplicate_pairs(
    upright: Sequence[np.ndarray], aligned: Sequence[np.ndarray] = (), *, clips: Sequence[str] = ()
) -> list[tuple[int, int]]:
    """Pairs of indices, just enough to connect each set of duplicates.

    Upright signatures find copies that are shifted, zoomed, stretched or mirrored. The aligned signatures of the same
    scans find those that are turned as well. Scans with the same name in `clips` are not compared.
    """
    sets, firsts = DisjointSet(range(len(upright))), dict[str, int]()
    for index, clip in enumerate(clips):
        if clip:
            sets.merge(firsts.setdefault(clip, index), index)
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
    """Any three matches propose a turn and a stretch, written as z -> turn * z + stretch * conj(z)."""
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


def candidates(signatures: Sequence[np.ndarray], half_turns: bool, split: int = 0) -> Iterator[tuple[int, int, bool]]:
    """Two indices, the lower first, and whether the pair is mirrored. The likeliest pairs come first.

    With `half_turns`, a patch also matches itself upside down. With `split`, only pairs are given that have one index
    below it and one from it on.
    """
    count = len(signatures)
    if sum(map(len, signatures)) < 2:
        return
    hashes = np.concatenate([landmarks["hash"] for landmarks in signatures])
    owner = np.repeat(np.arange(count), [len(landmarks) for landmarks in signatures])
    # Flip every patch so that its brighter half is on the right, and below: mirror images then sort together.
    flipped = np.zeros(len(hashes), bool)
    for lowest_frequency, flip in ((1 << 1, MIRROR), (1 << 8, UPSIDE_DOWN))[: 1 + half_turns]:
        wrong_way = (hashes & np.uint64(lowest_frequency)).astype(bool)
        hashes[wrong_way] ^= flip
        flipped ^= wrong_way

    one, other = np.divmod(np.unique(np.concatenate(list(_close_hashes(hashes)))), len(hashes))
    closeness = CLOSE_BITS + 1 - np.bitwise_count(hashes[one] ^ hashes[other])
    codes = (owner[one] * count + owner[other]) * 2 + (flipped[one] ^ flipped[other])
    apart = (owner[one] < split) & (owner[other] >= split) if split else owner[one] != owner[other]
    pairs, pair_of = np.unique(codes[apart], return_inverse=True)
    likeliest = np.argsort(-np.bincount(pair_of, closeness[apart]), kind="stable")[: MAX_PER_SCAN * count]
    for code in pairs[likeliest].tolist():
        yield code // 2 // count, code // 2 % count, bool(code % 2)


def _close_hashes(hashes: np.ndarray) -> Iterator[np.ndarray]:
    """Pairs of indices i < j, coded as i * len(hashes) + j, that are close and neighbours in some sorting."""
    words = hashes.view("<u2").reshape(-1, 4)
    for sorting in range(SORTINGS):
        keys = np.arange(len(hashes), dtype=np.uint64)  # the low half remembers the index
        for word, table in enumerate(_key_tables(sorting)):
            keys |= table[words[:, word]]
        keys.sort()
        order = keys.astype(np.uint32)
        in_order = hashes[order]
        for gap in range(1, NEIGHBOURS + 1):
            close = np.flatnonzero(np.bitwise_count(in_order[:-gap] ^ in_order[gap:]) <= CLOSE_BITS)
            low, high = np.sort([order[close], order[close + gap]], axis=0).astype(np.int64)
            yield low * len(hashes) + high


def _key_tables(sorting: int) -> np.ndarray:
    """Look-up tables that move 32 of a hash's bits, chosen at random, into the high half of a key."""
    noise = np.frombuffer(hashlib.sha512(bytes([sorting])).digest(), np.uint8) / 255
    frequency = np.hypot(*np.divmod(np.arange(64), 8))
    # Low frequencies change least between copies, so they tend to lead.
    leading = np.argsort(frequency + 8 * noise, kind="stable")[:32]
    byte = np.arange(256, dtype=np.uint64)
    tables = np.zeros((8, 256), np.uint64)
    for place, bit in enumerate(leading.tolist()):
        tables[bit // 8] |= ((byte >> (bit % 8)) & 1) << (63 - place)
    return (tables[1::2, :, None] | tables[::2, None, :]).reshape(4, 2**16)  # a table for each pair of bytes
