"""Which scans must stay on one side of a split: those of one patient, study or lesion, and copies of one picture."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from bus_core.cache.files import digest
from bus_core.data.cells import spelling
from bus_core.data.duplicates.clusters import clusters
from bus_core.data.entry import Entry
from bus_core.data.patients import are_running_numbers, is_id, patient_key, running_number
from bus_core.data.probe import Probe
from bus_core.data.sources.pairing import IMAGE_FOLDER, ROBOFLOW
from bus_core.data.sources.spellings import split_name

AUGMENTATION = (
    r"(?:aug(?:mented|mentation)?|rot(?:ated?|ation)?|[hv]?flip(?:ped)?(?:_?(?:h|v|lr|ud))?|mirror(?:ed)?|copy)"
)
AUGMENTED = re.compile(rf"(.+?)(?:[ _-]+{AUGMENTATION}(?:[ _-]*\(?\d{{1,3}}\)?)?)+")
PLACEHOLDER_SHARE = 0.25
"""An id that covers more of the data than this is more likely a placeholder than a patient."""

Opened = tuple[Entry, Probe]
Numbering = Mapping[str, set[str]]
"""The sites that count their patients from 1, each with the ids that stay the same patients elsewhere."""


@dataclass(frozen=True)
class Grouping:
    """Each list has an item for each scan."""

    groups: list[str]
    site_groups: list[str]
    """The same, but equal running numbers are different patients at sites that a sheet names."""
    source_groups: list[str]
    """Likewise if every source is a site, as the user declares by leaving one out."""
    patients: list[str]
    """A key for the patient, with the site where sites number alike; "" if unknown."""
    lesions: list[str]
    identities: list[tuple[str, ...]]
    """Keys by which the patient can be recognised in other data."""
    originals: list[str]
    """Equal for duplicates, and for files that are named as versions of one picture."""
    numbered_alike: list[str]
    """The sources that each count their patients from 1, if there are several."""
    placeholders: list[str]
    """Ids of DICOM files that the sheet shows to be shared by many patients."""


def group_scans(scans: Sequence[Opened], twins: list[tuple[str, str]], listed: Sequence[Entry]) -> Grouping:
    """`scans` are in the order of their contents, and `twins` are pairs of contents. No label is read.

    `listed` are all images, also the left-out ones: they show how a site numbers its patients.
    """
    contents = list(dict.fromkeys(found.content for _, found in scans))

    def joined(links: Iterable[tuple[str, str]]) -> list[str]:
        names: dict[str, str] = {}
        for members in clusters(contents, [*twins, *links]):
            names |= dict.fromkeys(members, "g" + digest("group", members[0])[:12])
        return [names[found.content] for _, found in scans]

    versions = _named_versions(scans)
    originals = joined(versions)
    placeholders = _placeholders(scans)
    in_files = [[key for key in _keys_in_file(entry, found) if key not in placeholders] for entry, found in scans]
    entries = [entry for entry, _ in scans]
    sources = _numbered_alike(scans, originals, listed, {entry.source for entry in listed})
    sites = _numbered_alike(scans, originals, listed, {entry.source for entry in listed if entry.site_named})

    def links(apart: Numbering) -> Iterable[tuple[str, str]]:
        yield from versions
        lesions = _lesions(entries, [_at_site(entry.patient_key, entry, apart) for entry in entries])
        for (entry, found), keys, lesion in zip(scans, in_files, lesions, strict=True):
            # A sheet may give pseudonyms, so its ids and those in the files are compared among themselves.
            named = [("patient", entry.patient_key), ("rounded", entry.rounded_id), *(("file", key) for key in keys)]
            for kind, key in [*named, ("lesion", lesion)]:
                if key:
                    yield found.content, f"{kind} {_at_site(key, entry, apart)}"

    groups = joined(links({}))
    patients = [_at_site(entry.patient_key, entry, sites) for entry in entries]
    return Grouping(
        groups=groups,
        site_groups=joined(links(sites)) if sites else groups,
        source_groups=joined(links(sources)) if sources else groups,
        patients=patients,
        lesions=_lesions(entries, patients),
        identities=[
            tuple(filter(None, dict.fromkeys([entry.patient_key, *keys])))
            for (entry, _), keys in zip(scans, in_files, strict=True)
        ],
        originals=originals,
        numbered_alike=sorted(sources),
        placeholders=sorted(key.partition("/")[2] for key in placeholders),
    )


def _keys_in_file(entry: Entry, found: Probe) -> list[str]:
    patient = [patient_key(found.patient, entry.dataset)] if found.patient and is_id(found.patient) else []
    return patient + ([f"study/{found.study}"] if found.study else [])


def _placeholders(scans: Sequence[Opened]) -> set[str]:
    """An anonymiser may write one id into every file. The sheet's ids then tell the patients apart."""
    patients, by_key = defaultdict(set), defaultdict(set)
    for entry, found in scans:
        if entry.patient:
            patients[entry.source].add(entry.patient_key)
            for key in _keys_in_file(entry, found):
                by_key[entry.source, key].add(entry.patient_key)
    return {
        key
        for (source, key), members in by_key.items()
        if len(members) > max(4, PLACEHOLDER_SHARE * len(patients[source]))
    }


def _at_site(key: str, entry: Entry, sites: Numbering) -> str:
    counted = entry.source in sites and key not in sites[entry.source] and running_number(key) is not None
    return f"{key} at {entry.source}" if counted else key


def _numbered_alike(
    scans: Sequence[Opened], originals: list[str], listed: Iterable[Entry], among: set[str]
) -> Numbering:
    """Empty unless several of the sources `among` count from 1."""
    keys = defaultdict(set)
    for entry in listed:
        if entry.patient:
            keys[entry.source].add(entry.patient_key)
    sites = {source for source in among & keys.keys() if are_running_numbers(keys[source])}
    # One picture or one DICOM study under one number at two sites shows that they share their numbers.
    seen = defaultdict(set)
    for (entry, found), original in zip(scans, originals, strict=True):
        if entry.source in sites and entry.patient:
            for proof in filter(None, (original, found.study)):
                seen[entry.patient_key, proof].add(entry.source)
    sites -= {source for sources in seen.values() if len(sources) > 1 for source in sources}
    shared = {key for source in keys.keys() - sites for key in keys[source]}
    return dict.fromkeys(sites, shared) if len(sites) > 1 else {}


def _lesions(entries: list[Entry], patients: list[str]) -> list[str]:
    """Without patient ids a lesion's id must be unique in its source. A `1` on most scans is not."""
    scans = Counter(entry.source for entry in entries)
    alone = Counter((entry.source, entry.lesion) for entry in entries if entry.lesion and not entry.patient)
    vague = {source for (source, _), number in alone.items() if number > max(10, PLACEHOLDER_SHARE * scans[source])}
    return [
        f"{patient or entry.source}, lesion {patient_key(entry.lesion)}"
        if entry.lesion and (patient or entry.source not in vague)
        else ""
        for entry, patient in zip(entries, patients, strict=True)
    ]


def _named_versions(scans: Sequence[Opened]) -> list[tuple[str, str]]:
    """Links from `a_png.rf.HASH.jpg`, `a_rot90.png` and `a.png` to the name of their original."""
    links, altered = [], set()
    for entry, found in scans:
        name = spelling(entry.file.stem)
        for pattern in (ROBOFLOW, AUGMENTED):
            name = match[1] if (match := pattern.fullmatch(name)) else name
        # `benign/1.png` and `malignant/1.png` are two pictures, but versions are spread over `train/` and `test/`.
        original = f"name {entry.source}/{_telling_folder(entry.file.parent.name)}/{name}"
        links.append((found.content, original))
        if name != spelling(entry.file.stem):
            altered.add(original)
    return [(content, original) for content, original in links if original in altered]


@lru_cache(1024)
def _telling_folder(name: str) -> str:
    name = name.casefold()
    return "" if split_name(name) or IMAGE_FOLDER.fullmatch(name) or re.fullmatch(AUGMENTATION, name) else name
