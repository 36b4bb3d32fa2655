"""From listed files to scans: each file is opened, and either grouped or left out."""

import datetime
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from bus_core.config import DataOptions
from bus_core.data.identity.groups import identify
from bus_core.data.images.reading import UnreadableImage
from bus_core.data.listed import ListedFile, Status
from bus_core.data.quality.facts import examine
from bus_core.data.scan import Scan
from bus_core.data.sheets.cells import is_id, is_rounded
from bus_core.targets import Target
from bus_core.utils.progress import track


def inspect_files(files: list[ListedFile], options: DataOptions) -> tuple[list[Scan], list[ListedFile]]:
    """The scans, with their groups and with copies marked as left out; and the files that are no scan of a class."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))  # decoders release the interpreter's lock
    try:
        opened = pool.map(lambda listed: _open(listed, options.target), files)
        results = list(track(opened, "Reading scans", len(files)))
    finally:
        pool.shutdown(cancel_futures=True)
    scans = sorted((result for result in results if isinstance(result, Scan)), key=_precedence)
    others = [result for result in results if isinstance(result, ListedFile)]
    return list(_mark_copies(identify(scans, options.patient_ids))), others


def _open(listed: ListedFile, target: Target) -> Scan | ListedFile:
    """A scan, or the file with the reason that it is no scan. A DICOM header fills the gaps of a sheet."""
    if listed.status != Status.OK:
        return listed
    try:
        facts = examine(listed.file, listed.masks)
    except UnreadableImage as error:
        return replace(listed, status=Status.UNREADABLE, detail=error.reason)
    if facts.blank or facts.looks_like_mask:  # a mask under any other name would teach the model its answer
        return replace(listed, status=Status.BLANK if facts.blank else Status.LIKE_A_MASK)
    if listed.patient and is_rounded(listed.patient):
        listed = replace(listed, patient="", rounded_id=listed.patient)
    with suppress(ValueError):
        listed = replace(listed, date=listed.date or datetime.date.fromisoformat(facts.date))
    patient = listed.patient or (facts.patient if is_id(facts.patient) else "")
    listed = replace(listed, patient=patient, device=listed.device or facts.device)
    return Scan(listed, facts, target.label_of(listed.label))


def _precedence(scan: Scan) -> tuple[object, ...]:
    """Of exact copies the first is kept. That is a copy with a mask, if any has one, whatever the order of files."""
    masked = (not scan.masks, not scan.has_outline)
    return (scan.content, masked, not scan.patient, scan.source, scan.mask_content, scan.file)


def _mark_copies(scans: list[Scan]) -> Iterator[Scan]:
    """Leave out each exact copy of an earlier scan, and each set of duplicates that has several labels."""
    labels = Counter(number for number, _ in {(scan.identity.duplicate_set, scan.label) for scan in scans} if number)
    previous = ""
    for scan in scans:
        status = Status.COPY if scan.content == previous else Status.OK
        if labels[scan.identity.duplicate_set] > 1:
            status = Status.CONFLICT
        yield scan if status == Status.OK else replace(scan.relisted(status=status), left_out=status.value)
        previous = scan.content
