"""Every image that was found, with its group, and whether it can be used."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from bus_core.cache.files import digest
from bus_core.cache.json_cache import cached_json
from bus_core.data.duplicates.clusters import clusters
from bus_core.data.duplicates.matching import duplicate_pairs
from bus_core.data.entry import Entry, Status
from bus_core.data.io.images import UnreadableImage
from bus_core.data.probe import Probe, probe
from bus_core.utils.progress import track


@dataclass(frozen=True)
class InspectedScan:
    """A benign or malignant scan that could be read."""

    entry: Entry
    probe: Probe
    group: str = ""
    duplicates: int = 0
    """The number of its set of duplicates, from 1; 0 if it has none."""

    @property
    def scan_id(self) -> str:
        return "s" + self.probe.content[:16]  # the letter keeps spreadsheets from seeing a number


@dataclass(frozen=True)
class Inspection:
    sightings: list[InspectedScan]
    others: list[Entry]
    """Images that were left out before the search for duplicates."""

    @property
    def entries(self) -> list[Entry]:
        return [sighting.entry for sighting in self.sightings] + self.others

    @property
    def usable(self) -> list[InspectedScan]:
        return [sighting for sighting in self.sightings if sighting.entry.status == Status.OK]

    @property
    def duplicate_groups(self) -> list[list[InspectedScan]]:
        groups: dict[int, list[InspectedScan]] = {}
        for sighting in self.sightings:
            groups.setdefault(sighting.duplicates, []).append(sighting)
        return [groups[number] for number in sorted(groups) if number]


def survey(entries: list[Entry]) -> Inspection:
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))  # decoders release the interpreter's lock
    try:
        results = list(track(pool.map(_open, entries), "Reading scans", len(entries)))
    finally:
        pool.shutdown(cancel_futures=True)
    sightings = sorted((result for result in results if isinstance(result, InspectedScan)), key=_precedence)
    return Inspection(_group(sightings), [result for result in results if isinstance(result, Entry)])


def _open(entry: Entry) -> InspectedScan | Entry:
    if entry.status != Status.OK:
        return entry
    if entry.label in ("", "normal"):
        return replace(entry, status=Status.NORMAL if entry.label else Status.NO_LABEL)
    try:
        found = probe(entry.file, entry.masks)
    except UnreadableImage as error:
        return replace(entry, status=Status.UNREADABLE, detail=error.reason)
    if found.tones < 3:  # a mask under any other name would teach the model its answer
        return replace(entry, status=Status.BLANK if found.tones == 1 else Status.TWO_TONE)
    return InspectedScan(
        replace(entry, patient=entry.patient or found.patient, device=entry.device or found.device), found
    )


def _precedence(sighting: InspectedScan) -> tuple[object, ...]:
    """Of exact copies the first is kept: one with a mask if there is any, whatever the order of the files."""
    entry, found = sighting.entry, sighting.probe
    return (found.content, not found.mask_content, not entry.patient, entry.source, found.mask_content, entry.file)


def _group(sightings: list[InspectedScan]) -> list[InspectedScan]:
    by_content: dict[str, list[InspectedScan]] = {}
    for sighting in sightings:
        by_content.setdefault(sighting.probe.content, []).append(sighting)
    contents = list(by_content)
    pairs = cached_json(
        "duplicates", contents, lambda: duplicate_pairs([same[0].probe.signature() for same in by_content.values()])
    )
    twins = [(contents[one], contents[other]) for one, other in pairs]
    patients = [(s.probe.content, s.entry.patient_key) for s in sightings if s.entry.patient]
    group_of = {
        content: "g" + digest("group", members[0])[:12]
        for members in clusters(contents, twins + patients)
        for content in members
    }

    grouped, sets = [], 0
    for alike in clusters(contents, twins):
        members = [sighting for content in alike for sighting in by_content[content]]
        conflict = len({member.entry.label for member in members}) > 1
        sets += len(members) > 1
        for member in members:
            kept = member is by_content[member.probe.content][0]
            status = Status.CONFLICT if conflict else Status.OK if kept else Status.COPY
            entry = replace(member.entry, status=status)
            grouped.append(
                InspectedScan(entry, member.probe, group_of[member.probe.content], sets if len(members) > 1 else 0)
            )
    return grouped
