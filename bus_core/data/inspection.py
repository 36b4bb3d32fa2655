"""From listed files to scans: each file is opened, and either grouped or left out."""

import datetime
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from bus_core.cache.files import digest
from bus_core.config import DataOptions
from bus_core.data.identity.groups import identify, identify_beside
from bus_core.data.images.frame import Remark
from bus_core.data.images.reading import UnreadableImage
from bus_core.data.listed import ListedFile, Status
from bus_core.data.quality.facts import ScanFacts, examine_frames
from bus_core.data.scan import Scan
from bus_core.data.sheets.cells import is_id, is_rounded
from bus_core.data.sheets.dates import real_date
from bus_core.targets import UNLABELLED
from bus_core.utils.progress import track

WITHOUT_CLASS = (Status.NORMAL, Status.NO_LABEL)
WORKSHEET = "a secondary capture, such as a worksheet"
ULTRASOUND = ("US", "IVUS", "OT", "SC", "")
"""The DICOM modalities that a scan may have. Converters write the last three."""


def inspect_files(files: list[ListedFile], options: DataOptions) -> tuple[list[Scan], list[Scan], list[ListedFile]]:
    """The scans of a class, the scans without a class, and the files that are no scan.

    Every scan has its group. Copies are marked as left out.
    """
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))  # decoders release the interpreter's lock
    try:
        results = list(track(pool.map(lambda listed: _open(listed, options), files), "Reading scans", len(files)))
    finally:
        pool.shutdown(cancel_futures=True)
    others = [result for result in results if isinstance(result, ListedFile)]
    scans = sorted((scan for result in results if isinstance(result, list) for scan in result), key=_precedence)
    # Some archives store every scan as a secondary capture. Beside a scanner's own images, a capture is a worksheet.
    exams = {scan.facts.study for scan in scans if Remark.CAPTURE not in scan.facts.remarks} - {""}
    extra = {s.file: s.listed for s in scans if Remark.CAPTURE in s.facts.remarks and s.facts.study in exams}
    others += [replace(listed, status=Status.NOT_B_MODE, detail=WORKSHEET) for listed in extra.values()]
    scans = [scan for scan in scans if scan.file not in extra]
    labelled = _mark_copies(identify([scan for scan in scans if scan.label != UNLABELLED], options.patient_ids))
    classless = [scan for scan in scans if scan.label == UNLABELLED]
    classless, labelled = identify_beside(classless, labelled, options.patient_ids)
    return labelled, _mark_copies(classless, labelled), others


def _open(listed: ListedFile, options: DataOptions) -> list[Scan] | ListedFile:
    """A scan for each frame that is used, or the file with the reason that it is no scan."""
    if listed.status not in (Status.OK, *WITHOUT_CLASS):
        return listed
    try:
        found = examine_frames(listed.file, listed.masks, options.frames)
    except UnreadableImage as error:
        return replace(listed, status=Status.UNREADABLE, detail=error.reason)
    # A mask under any other name would teach the model its answer.
    if not (frames := [facts for facts in found if not (facts.blank or facts.looks_like_mask)]):
        return replace(listed, status=Status.BLANK if found[0].blank else Status.LIKE_A_MASK)
    if frames[0].modality not in ULTRASOUND:
        return replace(listed, status=Status.NOT_B_MODE, detail=f"its modality is {frames[0].modality}")
    label = options.target.label_of(listed.label) if listed.status == Status.OK else UNLABELLED
    clip = "c" + digest([facts.content for facts in frames])[:16] if frames[0].frames > 1 else ""
    listed = _completed(listed, frames[0])
    return [Scan(listed, facts, label, clip=clip) for facts in frames]


def _completed(listed: ListedFile, facts: ScanFacts) -> ListedFile:
    """A DICOM header fills the gaps of a sheet."""
    if listed.patient and is_rounded(listed.patient):
        listed = replace(listed, patient="", rounded_id=listed.patient)
    with suppress(ValueError):
        listed = replace(listed, date=listed.date or real_date(datetime.date.fromisoformat(facts.date)))
    patient = listed.patient or (facts.patient if is_id(facts.patient) else "")
    return replace(listed, patient=patient, device=listed.device or facts.device)


def _precedence(scan: Scan) -> tuple[object, ...]:
    """Of exact copies the first is kept. That is a copy with a mask, if any has one, whatever the order of files."""
    if scan.clip:  # Its frames must all rank alike, or two copies of a clip would each keep some frames.
        rank = (True, not scan.listed.masks, not scan.patient, scan.source)
        return (scan.content, not scan.listed.label, rank, scan.file)
    masked = (not scan.masks, not scan.has_outline)
    return (
        scan.content,
        not scan.listed.label,
        (False, masked, not scan.patient, scan.source, scan.mask_content),
        scan.file,
    )


def _mark_copies(scans: list[Scan], earlier: Sequence[Scan] = ()) -> list[Scan]:
    """Leave out each exact copy of an earlier scan, and each labelled scan whose duplicates have other labels."""
    pairs = {(scan.identity.duplicate_set, scan.listed.label) for scan in (*earlier, *scans)}
    labels = Counter(number for number, label in pairs if number and label)
    seen, marked = {scan.content for scan in earlier}, []
    for scan in scans:
        status = Status.COPY if scan.content in seen else None
        if scan.listed.label and labels[scan.identity.duplicate_set] > 1:
            status = Status.CONFLICT
        marked.append(replace(scan.relisted(status=status), left_out=status.value) if status else scan)
        seen.add(scan.content)
    return marked
