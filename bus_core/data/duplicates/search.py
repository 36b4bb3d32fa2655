"""Near-duplicates within a cohort, and copies of the scans that a model was trained on."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bus_core.cache.json_cache import cached_json
from bus_core.cache.keys import code_digest
from bus_core.data.duplicates.matching import confirmed_pairs, duplicate_pairs
from bus_core.data.duplicates.signature import Landmarks
from bus_core.data.io.images import read_image
from bus_core.data.probe import Probe

ANGLES = np.radians(np.arange(0, 180, 10))
BATCH = 2_000
"""Scans that are searched for at once, which bounds the memory."""


def near_duplicates(probes: Sequence[Probe]) -> list[tuple[int, int]]:
    """Pairs of indices, just enough to connect each set of duplicates."""

    def search() -> list[tuple[int, int]]:
        return duplicate_pairs([found.signature() for found in probes], [found.aligned_signature() for found in probes])

    key = [code_digest("data/duplicates/*.py"), [found.content for found in probes]]
    return [(one, other) for one, other in cached_json("duplicates", key, search)]


def copies_of(stored: Sequence[np.ndarray], files: Sequence[Path]) -> set[int]:
    """The indices of the files that are near-duplicates of a scan with one of the stored, upright signatures."""
    return {
        start + index
        for start in range(0, len(files) if stored else 0, BATCH)
        for index in _copies_in_batch(stored, map(read_image, files[start : start + BATCH]))
    }


def is_copy(stored: Sequence[np.ndarray], pixels: np.ndarray) -> bool:
    """`copies_of` for one scan that is already read."""
    return bool(stored and _copies_in_batch(stored, [pixels]))


def _copies_in_batch(stored: Sequence[np.ndarray], scans: Iterable[np.ndarray]) -> set[int]:
    """The stored scans cannot be turned, so each new scan is described at every angle."""
    at_angles = [[found.signature(angle) for angle in ANGLES] for found in map(Landmarks, scans)]
    copies = set()
    for turned, each in ((False, 1), (True, len(ANGLES))):
        signatures = [*stored, *(signature for scan in at_angles for signature in scan[:each])]
        pairs = confirmed_pairs(signatures, DisjointSet(range(len(signatures))), turned, split=len(stored))
        copies |= {(new - len(stored)) // each for _, new in pairs}
    return copies
