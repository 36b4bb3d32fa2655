"""Every image that was found, with its group, and whether it can be used."""

import datetime
import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from bus_core.data.duplicates.clusters import clusters
from bus_core.data.duplicates.search import near_duplicates
from bus_core.data.entry import Entry, Status
from bus_core.data.groups import Opened, group_scans
from bus_core.data.io.images import UnreadableImage
from bus_core.data.patients import is_id, is_rounded
from bus_core.data.probe import Probe, probe
from bus_core.data.scan import Scan
from bus_core.utils.progress import track


@dataclass(frozen=True)
class InspectedScan:
    """A scan of one of the two classes that could be read."""

    entry: Entry
    probe: Probe
    scan: Scan
    duplicates: int
    """The number of its set of duplicates, from 1; 0 if it has none."""

    @property
    def group(self) -> str:
        return self.scan.group


@dataclass(frozen=True)
class Inspection:
    classes: tuple[str, str]
    scans: list[InspectedScan]
    others: list[Entry]
    """Images that were left out before the search for duplicates."""
    numbered_alike: list[str]
    """The sources that each count their patients from 1, if there are several."""
    placeholders: list[str]
    """Ids of DICOM files that the sheet shows to be shared by many patients."""

    @cached_property
    def entries(self) -> list[Entry]:
        return [scan.entry for scan in self.scans] + self.others

    @cached_property
    def usable(self) -> list[InspectedScan]:
        return [scan for scan in self.scans if scan.entry.status == Status.OK]

    @cached_property
    def duplicate_sets(self) -> list[list[InspectedScan]]:
        sets = defaultdict(list)
        for scan in self.scans:
            sets[scan.duplicates].append(scan)
        return [sets[number] for number in sorted(sets) if number]

    @cached_property
    def versions(self) -> list[list[InspectedScan]]:
        """The sets of usable scans that show one picture, by their pixels or by their names."""
        sets = defaultdict(list)
        for scan in self.usable:
            sets[scan.scan.original].append(scan)
        return [members for members in sets.values() if len(members) > 1]


def inspect_entries(entries: list[Entry], classes: tuple[str, str]) -> Inspection:
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))  # decoders release the interpreter's lock
    try:
        results = list(track(pool.map(_open, entries), "Reading scans", len(entries)))
    finally:
        pool.shutdown(cancel_futures=True)
    opened = sorted((result for result in results if isinstance(result, tuple)), key=_precedence)
    others = [result for result in results if isinstance(result, Entry)]

    probes = list({found.content: found for _, found in opened}.values())
    twins = [(probes[one].content, probes[other].content) for one, other in near_duplicates(probes)]
    grouping = group_scans(opened, twins, [entry for entry, _ in opened] + others)
    scans = []
    for index, ((entry, found), (status, number)) in enumerate(zip(opened, _duplicates(opened, twins), strict=True)):
        scan = Scan(
            id="s" + found.content[:16],  # the letter keeps spreadsheets from seeing a number
            content=found.content,
            file=entry.file,
            label=classes.index(entry.label),
            source=entry.source,
            patient=entry.patient,
            group=grouping.groups[index],
            masks=entry.masks if found.mask_content else (),
            mask_content=found.mask_content,
            mask_is_box=found.mask_is_box,
            birads=entry.birads,
            device=entry.device,
            lesion=entry.lesion,
            split=entry.split,
            fold=entry.fold,
            date=entry.date,
            patient_key=grouping.patients[index],
            lesion_key=grouping.lesions[index],
            identities=grouping.identities[index],
            site_group=grouping.site_groups[index],
            source_group=grouping.source_groups[index],
            site_named=entry.site_named,
            original=grouping.originals[index],
            split_in_sheet=entry.split_in_sheet,
            faults=entry.faults,
            row=entry.row,
            left_out="" if status == Status.OK else str(status),
        )
        scans.append(
            InspectedScan(entry if status == Status.OK else replace(entry, status=status), found, scan, number)
        )
    return Inspection(classes, scans, others, grouping.numbered_alike, grouping.placeholders)


def _open(entry: Entry) -> Opened | Entry:
    if entry.status != Status.OK:
        return entry
    try:
        found = probe(entry.file, entry.masks)
    except UnreadableImage as error:
        return replace(entry, status=Status.UNREADABLE, detail=error.reason)
    if found.blank or found.looks_like_mask:  # a mask under any other name would teach the model its answer
        return replace(entry, status=Status.BLANK if found.blank else Status.LIKE_A_MASK)
    if entry.patient and is_rounded(entry.patient):
        entry = replace(entry, patient="", rounded_id=entry.patient)
    if not (found.patient or found.device or found.date):
        return entry, found
    date = entry.date
    with suppress(ValueError):
        date = date or datetime.date.fromisoformat(found.date)
    patient = entry.patient or (found.patient if is_id(found.patient) else "")
    return replace(entry, patient=patient, device=entry.device or found.device, date=date), found


def _precedence(scan: Opened) -> tuple[object, ...]:
    """Of exact copies the first is kept: one with a mask if there is any, whatever the order of the files."""
    entry, found = scan
    masked = (not found.mask_content, found.mask_is_box)
    return (found.content, masked, not entry.patient, entry.source, found.mask_content, entry.file)


def _duplicates(scans: list[Opened], twins: list[tuple[str, str]]) -> list[tuple[Status, int]]:
    """The status of each scan, and the number of its set of duplicates."""
    copies = Counter(found.content for _, found in scans)
    sets = [members for members in clusters(copies, twins) if len(members) > 1 or copies[members[0]] > 1]
    numbers = {content: number for number, members in enumerate(sets, start=1) for content in members}
    labels = Counter(number for number, _ in {(numbers.get(found.content, 0), entry.label) for entry, found in scans})
    results, previous = [], ""
    for _, found in scans:
        number = numbers.get(found.content, 0)
        conflict = number and labels[number] > 1
        results.append(
            (Status.CONFLICT if conflict else Status.COPY if found.content == previous else Status.OK, number)
        )
        previous = found.content
    return results
