"""Which scans may be duplicates: those with similar landmark hashes.

Sorting brings similar hashes side by side, and each sorting leads with other bits. So the work grows with the
number of scans, not with the number of pairs.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from bus_core.data.duplicates.signature import MIRROR

SORTINGS = 24
NEIGHBOURS = 2
CLOSE_BITS = 11
MAX_PER_SCAN = 30


def candidates(signatures: Sequence[np.ndarray]) -> Iterator[tuple[int, int, bool]]:
    """Two indices, the lower first, and whether the pair is mirrored. The likeliest pairs come first."""
    count = len(signatures)
    if sum(map(len, signatures)) < 2:
        return
    hashes = np.concatenate([landmarks["hash"] for landmarks in signatures])
    owner = np.repeat(np.arange(count), [len(landmarks) for landmarks in signatures])
    # Turn every patch so that its brighter half is on the right: mirror images then sort together.
    turned = (hashes & np.uint64(2)).astype(bool)
    hashes[turned] ^= MIRROR

    one, other = np.divmod(np.unique(np.concatenate(list(_close_hashes(hashes)))), len(hashes))
    closeness = CLOSE_BITS + 1 - np.bitwise_count(hashes[one] ^ hashes[other])
    codes = (owner[one] * count + owner[other]) * 2 + (turned[one] ^ turned[other])
    apart = owner[one] != owner[other]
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
    """Look-up tables that move 32 of a hash's bits, drawn by lot, into the high half of a key."""
    lots = np.frombuffer(hashlib.sha512(bytes([sorting])).digest(), np.uint8) / 255
    frequency = np.hypot(*np.divmod(np.arange(64), 8))
    # Low frequencies change least between copies, so they tend to lead.
    leading = np.argsort(frequency + 8 * lots, kind="stable")[:32]
    word = np.arange(2**16, dtype=np.uint32)
    tables = np.zeros((4, 2**16), np.uint32)
    for place, bit in enumerate(leading.tolist()):
        tables[bit // 16] |= ((word >> (bit % 16)) & 1) << (31 - place)
    return tables.astype(np.uint64) << 32
