"""Whether a model has seen a scan before, told from arrays that hold no pixel, file name or patient id.

The arrays are stored in registered models:

    format           int32 [1]               2; in format 1, ids were hashed with their leading zeros
    contents         uint8 [scans, 16]       digest of each scan's pixels
    landmark_counts  int32 [scans]           how many rows of `landmarks` each scan has
    landmarks        uint8 [landmarks, 11]   the signatures: hash (little-endian), x, y, width
    salt             uint8 [16]
    patients         uint8 [patients, 16]    scrypt of each patient id and DICOM study id, sorted
    lacks_patients   uint8 [1]               only there if the training patients' ids were not at hand
"""

import hashlib
import re
import secrets
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

import numpy as np

from bus_core import cautions
from bus_core.data.cohort import Cohort
from bus_core.data.discovery.listing import OWN_DATA
from bus_core.data.identity.duplicates import copies_of
from bus_core.data.identity.groups import is_private, patient_ids_question, require_patient_ids
from bus_core.data.images.landmarks import LANDMARK
from bus_core.data.images.reading import pixel_digest
from bus_core.data.scan import Scan, by_file, decoded, scan_id
from bus_core.data.sheets.cells import spelling
from bus_core.errors import BusError

FORMAT = 2
WIDTH = 16
SCRYPT_COST = 2**13
MAX_DIGITS = 12
"""Format 1 is searched for an id with every number of leading zeros, up to this length."""

EXACT = "copy of a training scan"
NEAR = "near-duplicate of a training scan"
PATIENT = "patient seen in training"
GROUP = "grouped with a scan seen in training"


class TrainingFingerprints:
    """The scans and patients that a model has learned from. Store its `arrays`, and make it from them again.

    >>> from bus_core import load_cohort
    >>> cohort = load_cohort("demo")
    >>> TrainingFingerprints.of(cohort).has_seen(cohort.scans[0].pixels())
    'copy of a training scan'
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "format" not in arrays or arrays["format"].tolist() not in ([1], [FORMAT]):
            raise BusError("This model records its training scans in another format. Use the version that made it.")
        self.arrays = dict(arrays)

    @classmethod
    def of(cls, cohort: Cohort, private_ids: bool = True) -> Self:
        """The fingerprints of a cohort's scans and patients.

        A short id can be guessed from its hash, so a study leaves out the `private_ids` of the user's own patients.
        `with_patients` adds them when a model is registered.
        """
        empty = {
            "format": np.array([FORMAT], np.int32),
            "contents": _rows([], WIDTH),
            "landmark_counts": np.zeros(0, np.int32),
            "landmarks": _rows([], LANDMARK.itemsize),
            "salt": _rows([secrets.token_bytes(WIDTH)], WIDTH)[0],
            "patients": _rows([], WIDTH),
        }
        return cls(empty).with_scans(cohort, private_ids)

    @property
    def scan_ids(self) -> list[str]:
        return [scan_id(row.tobytes().hex()) for row in self.arrays["contents"]]

    def with_scans(self, cohort: Cohort, private_ids: bool = True) -> Self:
        """Fingerprints of the same format that also know the cohort's scans and patients."""
        signatures = [scan.facts.signature() for scan in cohort.scans]
        added = {
            "contents": _rows([bytes.fromhex(scan.content) for scan in cohort.scans], WIDTH),
            "landmark_counts": np.array([len(landmarks) for landmarks in signatures], np.int32),
            "landmarks": _rows([landmarks.tobytes() for landmarks in signatures], LANDMARK.itemsize),
        }
        joined = {name: np.concatenate([self.arrays[name], rows]) for name, rows in added.items()}
        keys = {key for scan in cohort.scans for key in scan.identities if private_ids or not is_private(key)}
        return type(self)(self.arrays | joined).with_patients(keys)

    def with_patients(self, keys: Iterable[str] | None) -> Self:
        """Fingerprints that also know these `Scan.identities`. None records that the keys were not at hand."""
        if keys is None:
            return type(self)(self.arrays | {"lacks_patients": np.ones(1, np.uint8)})
        hashes = {*self._hashes(keys).values(), *(row.tobytes() for row in self.arrays["patients"])}
        return type(self)(self.arrays | {"patients": _rows(sorted(hashes), WIDTH)})

    def has_seen(self, pixels: np.ndarray, near: bool = True) -> str:
        """EXACT or NEAR if these grey pixels show a training scan, and otherwise "".

        The search for near-duplicates is slow, and `near=False` skips it.
        """
        if scan_id(pixel_digest(pixels)) in self.scan_ids:
            return EXACT
        return NEAR if near and copies_of(self._signatures(), [pixels]) else ""

    def leave_out_seen(self, cohort: Cohort, sources: Collection[str]) -> Cohort:
        """The cohort without the scans that the model has seen, counted by reason in `facts.left_out`.

        Normal scans that it has seen are taken out of `normal`.

        `sources` are the names of the training sources. In one of those, a known patient id is a known patient. In
        another or an unnamed source `cohort.patient_ids` decides, and a BusError asks for it if the answer matters.
        """
        exact = set(self.scan_ids)
        scans = [scan for frames in by_file(cohort.scans + cohort.normal) for scan in frames]
        near = copies_of(self._signatures(), (frame.pixels() for _, frame in decoded(scans)))
        known, trained_on = self._known_keys(cohort), {spelling(s) for s in sources if not s.startswith(OWN_DATA)}
        seen: dict[str, str] = {}
        doubtful: list[Scan] = []
        for index, scan in enumerate(scans):
            keys = known.intersection(scan.identities)
            is_certain = cohort.patient_ids == "shared" or spelling(scan.source) in trained_on
            if scan.id in exact or index in near:
                seen[scan.id] = EXACT if scan.id in exact else NEAR
            elif keys and (is_certain or not all(map(is_private, keys))):
                seen[scan.id] = PATIENT
            elif keys:
                doubtful.append(scan)

        require_patient_ids(cohort.everyone, lambda s: None if s.left_out else s.id in seen, cohort.patient_ids)
        groups = {group for scan in scans if scan.id in seen for group in (scan.group, *scan.identity.linked)}
        reasons = {scan.id: seen.get(scan.id, GROUP) for scan in scans if scan.group in groups}
        rest = cohort.rebuilt([replace(s, left_out=reasons.get(s.id, "")) for s in cohort.scans] + cohort.dropped)
        rest = replace(rest, normal=[scan for scan in cohort.normal if scan.id not in reasons])

        if doubtful := [scan for scan in doubtful if scan.id not in reasons]:
            ids = len({key for scan in doubtful for key in known.intersection(scan.identities)})
            names = [f"{name} (in training)" for name in sources] + sorted({scan.source for scan in doubtful})
            if cohort.patient_ids is None:
                raise patient_ids_question(ids, names)
            rest = rest.noting(cautions.data.patient_ids_per_source(ids=ids, sources=names))
        repeated = {s.source for s in cohort.scans if seen.get(s.id) == PATIENT and spelling(s.source) in trained_on}
        if repeated and cohort.patient_ids != "shared":
            rest = rest.noting(cautions.data.source_of_training(sources=sorted(repeated)))
        return rest.noting(cautions.data.training_patients_unknown()) if "lacks_patients" in self.arrays else rest

    def _known_keys(self, cohort: Cohort) -> set[str]:
        patients = {row.tobytes() for row in self.arrays["patients"]}
        keys = {key for scan in cohort.scans + cohort.normal for key in scan.identities} if patients else set()
        forms = {key: {key, *_with_zeros(key)} if self.arrays["format"][0] == 1 else {key} for key in keys}
        hashes = self._hashes({form for written in forms.values() for form in written})
        return {key for key, written in forms.items() if any(hashes[form] in patients for form in written)}

    def _hashes(self, keys: Iterable[str]) -> dict[str, bytes]:
        def hashed(key: str) -> bytes:
            # Only the user's own ids are short and secret, so only their hashes must be slow to guess.
            cost = SCRYPT_COST if is_private(key) else 2
            return hashlib.scrypt(key.encode(), salt=self.arrays["salt"].tobytes(), n=cost, r=8, p=1, dklen=WIDTH)

        keys = list(keys)
        with ThreadPoolExecutor(4) as pool:
            return dict(zip(keys, pool.map(hashed, keys), strict=True))

    def _signatures(self) -> list[np.ndarray]:
        landmarks = np.frombuffer(self.arrays["landmarks"].tobytes(), LANDMARK)
        return np.split(landmarks, np.cumsum(self.arrays["landmark_counts"])[:-1])


def _with_zeros(key: str) -> list[str]:
    match = None if key.startswith("study/") else re.fullmatch(r"([^/]*/\D*)(\d+)(.*)", key)
    return [match[1] + match[2].zfill(width) + match[3] for width in range(MAX_DIGITS + 1)] if match else []


def _rows(values: list[bytes], width: int) -> np.ndarray:
    return np.frombuffer(b"".join(values), np.uint8).reshape(-1, width).copy()
