"""Near-duplicate scans, found from their signatures."""

import numpy as np


def duplicate_pairs(signatures: list[np.ndarray]) -> list[tuple[int, int]]:
    """Scans that share at least three landmark hashes."""
    owners: dict[int, list[int]] = {}
    votes: dict[tuple[int, int], int] = {}
    for scan, landmarks in enumerate(signatures):
        for value in set(landmarks["hash"].tolist()):
            for other in owners.setdefault(value, []):
                votes[other, scan] = votes.get((other, scan), 0) + 1
            owners[value].append(scan)
    return [pair for pair, count in votes.items() if count >= 3]
