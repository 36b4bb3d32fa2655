"""Whether a model has seen a scan before, told from arrays that hold no pixel, file name or patient id.

The arrays are stored in registered models:

    format           int32 [1]               2; in format 1, ids were hashed with their leading zeros
    contents         uint8 [scans, 16]       digest of each scan's pixels
    landmark_counts  int32 [scans]           how many rows of `landmarks` each scan has
    landmarks        uint8 [landmarks, 11]   the signatures: hash (little-endian), x, y, width
    salt             uint8 [16]
    patients         uint8 [patients, 16]    scrypt of each patient id and DICOM study id, sorted
    sites_named      uint8 [1]               1 if a sheet named the site of every numbered patient; not in format 1
    lacks_patients   uint8 [1]               only there if the training patients' ids were not at hand
"""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from bus_core.data.cells import spelling
from bus_core.data.cohort import Cohort
from bus_core.data.duplicates.search import copies_of, is_copy
from bus_core.data.duplicates.signature import LANDMARK
from bus_core.data.io.images import pixel_digest
from bus_core.data.patients import MIN_RUNNING, are_running_numbers, running_number
from bus_core.data.probe import probe
from bus_core.errors import BusError
from bus_core.utils.text import count, series

FORMAT = 2
WIDTH = 16
SCRYPT_COST = 2**13
MAX_DIGITS = 12
"""Format 1 is searched for an id with every number of leading zeros, up to this length."""

EXACT = "copy of a training scan"
NEAR = "near-duplicate of a training scan"
PATIENT = "patient seen in training"
GROUP = "grouped with a scan seen in training"

Memory = Mapping[str, np.ndarray]


def remember(cohort: Cohort, private_ids: bool = True) -> dict[str, np.ndarray]:
    """The arrays by which the cohort's scans and patients can be recognised.

    A short id can be guessed from its hash, so a study leaves out the `private_ids` of the user's own patients.
    `add_patients` adds them when a model is registered.
    """
    empty = {
        "format": np.array([FORMAT], np.int32),
        "contents": _rows([], WIDTH),
        "landmark_counts": np.zeros(0, np.int32),
        "landmarks": _rows([], LANDMARK.itemsize),
        "salt": _rows([secrets.token_bytes(WIDTH)], WIDTH)[0],
        "patients": _rows([], WIDTH),
        "sites_named": np.ones(1, np.uint8),
    }
    if private_ids:
        return add_scans(empty, cohort)
    public = [replace(s, identities=tuple(filterfalse(is_private, s.identities))) for s in cohort.scans]
    return add_scans(empty, replace(cohort, scans=public)) | {"sites_named": _names_sites(cohort)}


def is_private(key: str) -> bool:
    """Whether a key is the id of one of the user's patients, and not that of a public dataset or a DICOM study."""
    return key.startswith("/")


def add_patients(memory: Memory, keys: Iterable[str]) -> dict[str, np.ndarray]:
    """The memory with the hashes of these patient keys."""
    hashes = {*_hashes(keys, memory).values(), *(row.tobytes() for row in memory["patients"])}
    return {**memory, "patients": _rows(sorted(hashes), WIDTH)}


def scan_ids(memory: Memory) -> list[str]:
    return ["s" + row.tobytes().hex()[:16] for row in memory["contents"]]


def _names_sites(cohort: Cohort) -> np.ndarray:
    numbered = [scan for scan in cohort.scans if any(running_number(key) is not None for key in scan.identities)]
    return np.array([all(scan.site_named for scan in numbered)], np.uint8)


def add_scans(memory: Memory, cohort: Cohort) -> dict[str, np.ndarray]:
    """A memory of the same format that also knows the cohort's scans and patients."""
    _check_format(memory)
    signatures = [probe(scan.file, scan.masks).signature() for scan in cohort.scans]
    added = {
        "contents": _rows([bytes.fromhex(scan.content) for scan in cohort.scans], WIDTH),
        "landmark_counts": np.array([len(landmarks) for landmarks in signatures], np.int32),
        "landmarks": _rows([landmarks.tobytes() for landmarks in signatures], LANDMARK.itemsize),
    }
    return {
        **add_patients(memory, {key for scan in cohort.scans for key in scan.identities}),
        **{name: np.concatenate([memory[name], rows]) for name, rows in added.items()},
        "sites_named": _names_sites(cohort) & _sites_named(memory),
    }


def leave_out_seen(memory: Memory, cohort: Cohort, sources: Collection[str] = ()) -> Cohort:
    """The cohort without the scans that the model has seen, counted by reason in `facts.left_out`.

    Equal patient numbers are the same patients, unless both data count from 1 and their sheets name different
    sites. `sources` are the names of the training sources. `facts.notes` says which was assumed.
    """
    reasons, notes = _compare(memory, cohort, sources)
    for reason in sorted(set(reasons.values())):
        cohort = cohort.without([scan for scan in reasons if reasons[scan] == reason], reason)
    for note in notes:
        cohort = cohort.noting(note)
    return cohort


def has_seen(memory: Memory, pixels: np.ndarray, near: bool = True) -> str:
    """EXACT or NEAR if these grey pixels are those of a training scan, and otherwise "".

    The search for near-duplicates takes far longer than that for the very pixels, and `near=False` skips it.
    """
    _check_format(memory)
    if (memory["contents"] == np.frombuffer(bytes.fromhex(pixel_digest(pixels)), np.uint8)).all(axis=1).any():
        return EXACT
    return NEAR if near and is_copy(_signatures(memory), pixels) else ""


def _compare(memory: Memory, cohort: Cohort, sources: Collection[str]) -> tuple[dict[str, str], list[str]]:
    _check_format(memory)
    contents = {row.tobytes().hex() for row in memory["contents"]}
    near = copies_of(_signatures(memory), [scan.file for scan in cohort.scans])
    reasons = {
        scan.id: EXACT if scan.content in contents else NEAR
        for index, scan in enumerate(cohort.scans)
        if scan.content in contents or index in near
    }
    known = _known_keys(memory, cohort)
    counting = _numbered_alike(cohort, known, reasons)
    others = {scan.source for scan in cohort.scans if scan.site_named and _sites_named(memory)}
    others = {site for site in others if spelling(site) not in map(spelling, sources)}
    alike = {site: keys for site, keys in counting.items() if site in others}
    for scan in cohort.scans:
        keys = known.intersection(scan.identities)
        if any(scan.source not in alike or running_number(key) is None for key in keys):
            reasons.setdefault(scan.id, PATIENT)
    groups = {scan.site_group for scan in cohort.scans if scan.id in reasons}
    seen = {scan.id: reasons.get(scan.id, GROUP) for scan in cohort.scans if scan.site_group in groups}
    notes = []
    if "lacks_patients" in memory:
        notes.append(
            "The model was registered without the ids of its training patients, so it recognises only their pictures. "
            "If these data hold other scans of the same patients, the scores are too high."
        )
    if alike:
        notes.append(
            f"Patients are numbered from 1 both in the training data and in {series(alike)}. They are taken for "
            f"different people, and {count(sum(map(len, alike.values())), 'patient')} with a known number are "
            "included. If they are the same people, the scores are too high: name their source as in training."
        )
    if same := sorted(counting.keys() - alike.keys()):
        notes.append(
            f"Patients are numbered from 1 both in the training data and in {series(same)}. Equal numbers are taken "
            "for the same people, and left out. If this is another site, give its ids a prefix, as in `bergen-7`."
        )
    return seen, notes


def _numbered_alike(cohort: Cohort, known: set[str], copies: Collection[str]) -> dict[str, set[str]]:
    """The sources that count their patients from 1 as the training data did, each with its known numbers."""
    keys, proven = defaultdict(set), set()
    for scan in cohort.scans + cohort.dropped:
        if scan.patient:
            keys[scan.source].add(scan.identities[0])
            # A known picture or DICOM study under a known number shows that the numbers are the same.
            if scan.identities[0] in known and (scan.id in copies or any(map(_is_study, known & {*scan.identities}))):
                proven.add(scan.source)
    alike = {}
    for source in sorted(keys.keys() - proven):
        # The model knows only its training patients, so some of the first numbers may be new to it.
        first = sorted(keys[source], key=lambda key: running_number(key) or 0)[: 2 * MIN_RUNNING]
        if are_running_numbers(keys[source]) and len(known.intersection(first)) >= len(first) / 2:
            alike[source] = known & keys[source]
    return alike


def _known_keys(memory: Memory, cohort: Cohort) -> set[str]:
    patients = {row.tobytes() for row in memory["patients"]}
    keys = {key for scan in cohort.scans + cohort.dropped for key in scan.identities} if patients else set()
    forms = {key: {key} for key in keys}
    if memory["format"].tolist() == [1]:
        forms = {key: {key, *_with_zeros(key)} for key in keys}
    hashes = _hashes({form for written in forms.values() for form in written}, memory)
    return {key for key, written in forms.items() if any(hashes[form] in patients for form in written)}


def _with_zeros(key: str) -> list[str]:
    match = None if _is_study(key) else re.fullmatch(r"([^/]*/\D*)(\d+)(.*)", key)
    return [match[1] + match[2].zfill(width) + match[3] for width in range(MAX_DIGITS + 1)] if match else []


def _sites_named(memory: Memory) -> bool:
    return "sites_named" in memory and bool(memory["sites_named"][0])


def _is_study(key: str) -> bool:
    return key.startswith("study/")


def _hashes(keys: Iterable[str], memory: Memory) -> dict[str, bytes]:
    def hashed(key: str) -> bytes:
        # Guessing is made slow only where ids are short and secret: not those of a public dataset, nor of a study.
        cost = SCRYPT_COST if is_private(key) else 2
        return hashlib.scrypt(key.encode(), salt=memory["salt"].tobytes(), n=cost, r=8, p=1, dklen=WIDTH)

    keys = list(keys)
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(keys, pool.map(hashed, keys), strict=True))


def _signatures(memory: Memory) -> list[np.ndarray]:
    landmarks = np.frombuffer(memory["landmarks"].tobytes(), LANDMARK)
    return np.split(landmarks, np.cumsum(memory["landmark_counts"])[:-1])


def _check_format(memory: Memory) -> None:
    if "format" not in memory or memory["format"].tolist() not in ([1], [FORMAT]):
        raise BusError("This model records its training scans in another format. Use the version that made it.")


def _rows(values: list[bytes], width: int) -> np.ndarray:
    return np.frombuffer(b"".join(values), np.uint8).reshape(-1, width).copy()
