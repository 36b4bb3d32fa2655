"""Whether a model has seen a scan before, told from arrays that hold no pixel, file name or patient id.

The arrays are stored in registered models:

    format           int32 [1]               FORMAT
    contents         uint8 [scans, 16]       digest of each scan's pixels
    landmark_counts  int32 [scans]           how many rows of `landmarks` each scan has
    landmarks        uint8 [landmarks, 11]   the signatures: hash (little-endian), x, y, width
    salt             uint8 [16]
    patients         uint8 [patients, 16]    scrypt of each patient's id, sorted
"""

import hashlib
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bus_core.data.cohort import Cohort
from bus_core.data.duplicates.clusters import clusters
from bus_core.data.duplicates.matching import duplicate_pairs
from bus_core.data.duplicates.signature import LANDMARK
from bus_core.data.probe import probe
from bus_core.errors import BusError

FORMAT = 1
WIDTH = 16
SCRYPT_COST = 2**13

EXACT = "copy of a training scan"
NEAR = "near-duplicate of a training scan"
PATIENT = "patient seen in training"
GROUP = "grouped with a scan seen in training"


def remember(cohort: Cohort) -> dict[str, np.ndarray]:
    signatures = _signatures(cohort)
    salt = secrets.token_bytes(WIDTH)
    return {
        "format": np.array([FORMAT], np.int32),
        "contents": _rows([bytes.fromhex(scan.content) for scan in cohort.scans], WIDTH),
        "landmark_counts": np.array([len(landmarks) for landmarks in signatures], np.int32),
        "landmarks": _rows([landmarks.tobytes() for landmarks in signatures], LANDMARK.itemsize),
        "salt": _rows([salt], WIDTH)[0],
        "patients": _rows(sorted(_patient_hashes(cohort, salt).values()), WIDTH),
    }


def seen_before(memory: Mapping[str, np.ndarray], cohort: Cohort) -> dict[str, str]:
    """The ids of the scans that cannot test the model fairly, each with the strongest reason."""
    if "format" not in memory or memory["format"].tolist() != [FORMAT]:
        raise BusError("This model records its training scans in another format. Use the version that made it.")
    contents = {row.tobytes().hex() for row in memory["contents"]}
    patients = {row.tobytes() for row in memory["patients"]}
    hashes = _patient_hashes(cohort, memory["salt"].tobytes()) if patients else {}
    near = _near_duplicates(memory, cohort)

    reasons = {}
    for scan in cohort.scans:
        if scan.content in contents:
            reasons[scan.id] = EXACT
        elif scan.id in near:
            reasons[scan.id] = NEAR
        elif hashes.get(scan.patient_key) in patients:
            reasons[scan.id] = PATIENT
    groups = {scan.group for scan in cohort.scans if scan.id in reasons}
    return {scan.id: reasons.get(scan.id, GROUP) for scan in cohort.scans if scan.group in groups}


def _near_duplicates(memory: Mapping[str, np.ndarray], cohort: Cohort) -> set[str]:
    landmarks = np.frombuffer(memory["landmarks"].tobytes(), LANDMARK)
    old = np.split(landmarks, np.cumsum(memory["landmark_counts"])[:-1])
    signatures = old + _signatures(cohort)
    return {
        cohort.scans[index - len(old)].id
        for members in clusters(range(len(signatures)), duplicate_pairs(signatures))
        if members[0] < len(old)
        for index in members
        if index >= len(old)
    }


def _signatures(cohort: Cohort) -> list[np.ndarray]:
    return [probe(scan.file, scan.masks).signature() for scan in cohort.scans]


def _patient_hashes(cohort: Cohort, salt: bytes) -> dict[str, bytes]:
    def hashed(key: str) -> bytes:
        # Guessing is made slow only where ids are secret: those of a public dataset are in its tables.
        dataset, _, _ = key.partition("/")
        return hashlib.scrypt(key.encode(), salt=salt, n=2 if dataset else SCRYPT_COST, r=8, p=1, dklen=WIDTH)

    keys = list({scan.patient_key for scan in cohort.scans if scan.patient_key})
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(keys, pool.map(hashed, keys), strict=True))


def _rows(values: list[bytes], width: int) -> np.ndarray:
    return np.frombuffer(b"".join(values), np.uint8).reshape(-1, width).copy()
