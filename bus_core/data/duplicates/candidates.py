"""Which scans may be duplicates: those with similar landmark hashes.

Sorting brings similar hashes side by side, and each sorting leads with other bits. So the work grows with the
number of scans, not with the number of pairs.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from bus_core.data.duplicates.signature import MIRROR, UPSIDE_DOWN

SORTINGS = 24
NEIGHBOURS = 2
CLOSE_BITS = 11
MAX_PER_SCAN = 30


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
