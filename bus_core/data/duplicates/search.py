"""Near-duplicates within a cohort, and copies of the scans that a model was trained on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bus_core.cache.json_cache import cached_json
from bus_core.cache.keys import code_digest
from bus_core.data.duplicates.clusters import clusters
from bus_core.data.duplicates.matching import duplicate_pairs
from bus_core.data.probe import Probe, probe


def near_duplicates(probes: Sequence[Probe]) -> list[tuple[int, int]]:
    """Pairs of indices, just enough to connect each set of duplicates."""
    key = [code_digest("data/duplicates/*.py"), [found.content for found in probes]]
    pairs = cached_json("duplicates", key, lambda: duplicate_pairs([found.signature() for found in probes]))
    return [(one, other) for one, other in pairs]


def copies_of(stored: Sequence[np.ndarray], files: Sequence[Path]) -> set[int]:
    """The indices of the files that are near-duplicates of a scan with one of the stored signatures."""
    signatures = [*stored, *(probe(file, ()).signature() for file in files)]
    sets = clusters(range(len(signatures)), duplicate_pairs(signatures))
    return {
        index - len(stored) for members in sets if members[0] < len(stored) for index in members if index >= len(stored)
    }
