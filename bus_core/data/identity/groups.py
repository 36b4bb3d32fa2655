"""Which scans must stay on one side of a split: those of one patient, study or lesion, and copies of one picture."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from bus_core.cache.files import digest
from bus_core.config import PatientIds
from bus_core.data.discovery.pairing import IMAGE_FOLDER, ROBOFLOW
from bus_core.data.identity.duplicates import clusters, near_duplicates
from bus_core.data.scan import Identity, Scan, one_per_file
from bus_core.data.sheets.cells import is_id, patient_key, spelling
from bus_core.data.sheets.spellings import split_name
from bus_core.errors import BusError
from bus_core.targets import UNLABELLED
from bus_core.utils.text import count, series

AUGMENTATION = (
    r"(?:aug(?:mented|mentation)?|rot(?:ated?|ation)?|[hv]?flip(?:ped)?(?:_?(?:h|v|lr|ud))?|mirror(?:ed)?|copy)"
)
AUGMENTED = re.compile(rf"(.+?)(?:[ _-]+{AUGMENTATION}(?:[ _-]*\(?\d{{1,3}}\)?)?)+")
PLACEHOLDER_SHARE = 0.25
"""An id that covers more of the data than this is more likely a placeholder than a patient."""
PATIENT_IDS_CURE = (
    "If an id is the same person everywhere, as in the exports of one hospital, add `--patient-ids shared`. "
    "If each source numbers its own patients, add `--patient-ids per-source`."
)


def identify(scans: Sequence[Scan], patient_ids: PatientIds | None) -> list[Scan]:
    """The scans with their `identity`. They must be in the order of their contents. No label is read.

    Without `patient_ids`, equal ids in two sources are one group but two patients. That choice is safe both ways:
    no split parts one person, and no result by patient averages two people.
    """
    twins = near_duplicates(scans) + [(scan.content, scan.clip) for scan in scans if scan.clip]
    # An earlier search among fewer scans may have found a borderline pair that this search misses.
    twins += [(scan.content, f"set {scan.identity.duplicate_set}") for scan in scans if scan.identity.duplicate_set]
    pictures = _names(scans, twins)
    files = Counter(pictures[scan.content] for scan in one_per_file(scans))
    copied = dict.fromkeys(name for name in pictures.values() if files[name] > 1)
    numbers = {name: number for number, name in enumerate(copied, start=1)}
    originals, placeholders = _names(scans, [*twins, *_named_versions(scans)]), placeholder_keys(scans)
    per_source, vague = patient_ids != "shared", _sources_with_vague_lesions(scans)

    def without_group(scan: Scan) -> Scan:
        listed, lesion = scan.listed, ""
        patient = _scoped(listed.patient_key, scan, per_source)
        if listed.lesion and (patient or listed.source not in vague):
            lesion = f"{patient or listed.source}, lesion {patient_key(listed.lesion)}"
        keys = tuple(key for key in _dicom_keys(scan) if key not in placeholders)
        identity = Identity("", patient, lesion, originals[scan.content], numbers.get(pictures[scan.content], 0), keys)
        return replace(scan, identity=identity)

    scans = list(map(without_group, scans))
    groups = _groups(scans, per_source=patient_ids == "per-source")
    return [replace(scan, identity=replace(scan.identity, group=groups[scan.content])) for scan in scans]


def identify_beside(
    classless: Sequence[Scan], labelled: Sequence[Scan], patient_ids: PatientIds | None
) -> tuple[list[Scan], list[Scan]]:
    """Give scans without a class their `identity`, and return them and the labelled scans, which have theirs already.

    The labelled scans keep their groups. Only their sets of duplicates are numbered again, to include the others.
    """
    if not classless:
        return [], list(labelled)
    scans = sorted([*labelled, *classless], key=lambda scan: scan.content)
    together = [scan.identity for scan in identify(scans, patient_ids)]
    groups = defaultdict(set)
    for scan, identity in zip(scans, together, strict=True):
        if scan.label != UNLABELLED:
            groups[identity.group].add(scan.group)

    def placed(scan: Scan, identity: Identity) -> Scan:
        if scan.label != UNLABELLED:
            return replace(scan, identity=replace(scan.identity, duplicate_set=identity.duplicate_set))
        linked = tuple(sorted(groups[identity.group]))
        return replace(scan, identity=replace(identity, group=linked[0] if linked else identity.group, linked=linked))

    scans = list(map(placed, scans, together))
    return [scan for scan in scans if scan.label == UNLABELLED], [scan for scan in scans if scan.label != UNLABELLED]


def sets_of(scans: Iterable[Scan], key: Literal["duplicate_set", "original"]) -> list[list[Scan]]:
    """The sets of two files or more that share this part of their identity. One frame stands for each clip."""
    sets = defaultdict(list)
    for scan in sorted(one_per_file(scans), key=lambda scan: scan.content):
        sets[getattr(scan.identity, key)].append(scan)
    return [members for name, members in sets.items() if name and len(members) > 1]


def colliding_ids(scans: Sequence[Scan]) -> tuple[int, list[str]]:
    """How many patient ids occur in more than one of the user's sources, and the names of those sources."""
    sources = defaultdict(set)
    for scan in scans:
        for key in filter(is_private, scan.identities):
            sources[key].add(scan.source)
    colliding = [names for names in sources.values() if len(names) > 1]
    return len(colliding), sorted(set().union(*colliding))


def require_patient_ids(scans: Sequence[Scan], side: Callable[[Scan], object], answer: PatientIds | None) -> None:
    """Ask for `--patient-ids` if there is no `answer` yet, and the answer decides which sides a scan's group is on.

    `side` gives the part of a split that a scan is in, or None for a scan that is not used.
    """
    number, sources = colliding_ids(scans)
    if answer or not number:
        return

    def sides_of_groups(per_source: bool) -> list[set[object]]:
        groups, sides = _groups(scans, per_source), defaultdict(set)
        used = [scan for scan in scans if side(scan) is not None]
        for scan in used:
            sides[groups[scan.content]].add(side(scan))
        return [sides[groups[scan.content]] for scan in used]

    if sides_of_groups(per_source=True) != sides_of_groups(per_source=False):
        raise patient_ids_question(number, sources)


def patient_ids_question(ids: int, sources: list[str]) -> BusError:
    cause = f"The sources {series(sources)} have {count(ids, 'patient id')} in common"
    return BusError(f"{cause}, and the scans that may be used depend on what that means. {PATIENT_IDS_CURE}", True)


def is_private(key: str) -> bool:
    """Whether a key is the id of one of the user's patients, and not of a public dataset's patient or a DICOM study."""
    return key.startswith("/")


def placeholder_keys(scans: Sequence[Scan]) -> set[str]:
    """The DICOM ids that many of a sheet's patients share. An anonymiser may write one id into every file."""
    patients, by_key = defaultdict(set), defaultdict(set)
    for scan in scans:
        if scan.patient:
            patients[scan.source].add(scan.listed.patient_key)
            for key in _dicom_keys(scan):
                by_key[scan.source, key].add(scan.listed.patient_key)
    return {
        key
        for (source, key), members in by_key.items()
        if len(members) > max(4, PLACEHOLDER_SHARE * len(patients[source]))
    }


def _groups(scans: Sequence[Scan], per_source: bool) -> dict[str, str]:
    """The name of each content's group."""
    links = []
    for scan in scans:
        listed, identity = scan.listed, scan.identity
        keys = [("picture", identity.original), ("lesion", identity.lesion)]
        # A sheet may give pseudonyms, so its ids are not compared with the ids in DICOM files.
        keys += [("sheet", listed.patient_key), ("rounded", patient_key(listed.rounded_id))]
        keys += [("dicom", key) for key in identity.dicom_keys]
        links += [(scan.content, f"{kind} {_scoped(key, scan, per_source)}") for kind, key in keys if key]
    return _names(scans, links)


def _names(scans: Sequence[Scan], links: list[tuple[str, str]]) -> dict[str, str]:
    """For each content, a name that all contents linked to it share."""
    names: dict[str, str] = {}
    for members in clusters(dict.fromkeys(scan.content for scan in scans), links):
        names |= dict.fromkeys(members, "g" + digest("group", members[0])[:12])
    return names


def _scoped(key: str, scan: Scan, per_source: bool) -> str:
    return f"{key} at {scan.source}" if per_source and is_private(key) else key


def _dicom_keys(scan: Scan) -> list[str]:
    patient, study = scan.facts.patient, scan.facts.study
    keys = [patient_key(patient, scan.listed.dataset)] if patient and is_id(patient) else []
    return [*keys, f"study/{study}"] if study else keys


def _sources_with_vague_lesions(scans: Sequence[Scan]) -> set[str]:
    """Without patient ids, a lesion's id must be unique in its source. A `1` on most scans is not unique."""
    scans = one_per_file(scans)
    sizes = Counter(scan.source for scan in scans)
    views = Counter((scan.source, scan.listed.lesion) for scan in scans if scan.listed.lesion and not scan.patient)
    return {source for (source, _), number in views.items() if number > max(10, PLACEHOLDER_SHARE * sizes[source])}


def _named_versions(scans: Sequence[Scan]) -> list[tuple[str, str]]:
    """Links from `a_png.rf.HASH.jpg`, `a_rot90.png` and `a.png` to the name of their original."""
    links, altered = [], set()
    for scan in scans:
        name = spelling(scan.file.stem)
        for pattern in (ROBOFLOW, AUGMENTED):
            name = match[1] if (match := pattern.fullmatch(name)) else name
        # `benign/1.png` and `malignant/1.png` are two pictures, but versions are spread over `train/` and `test/`.
        original = f"name {scan.source}/{_telling_folder(scan.file.parent.name)}/{name}"
        links.append((scan.content, original))
        if name != spelling(scan.file.stem):
            altered.add(original)
    return [(content, original) for content, original in links if original in altered]


@lru_cache(1024)
def _telling_folder(name: str) -> str:
    """A folder's name, or "" if versions of one picture may lie in different folders of this kind."""
    name = name.casefold()
    return "" if split_name(name) or IMAGE_FOLDER.fullmatch(name) or re.fullmatch(AUGMENTATION, name) else name
