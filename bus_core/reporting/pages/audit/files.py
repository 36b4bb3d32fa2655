"""What becomes of each file, and `scans.csv`, which says so and can serve as the label sheet."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from bus_core.data.cohort import Cohort
from bus_core.data.listed import ListedFile, Status
from bus_core.data.scan import Scan, by_file, one_per_file
from bus_core.evaluation.clinical.shortcuts import MARKS
from bus_core.targets import UNLABELLED

MARKED = f"may have burnt-in {MARKS}"
OPTIONAL_COLUMNS = ("lesion", "box", "split", "fold", "date", "pixel_size_mm")
"""`scans.csv` has these only if the data does."""
NEVER_SCANS = (Status.EXCLUDED, Status.NOT_B_MODE, Status.OUTLINED, Status.LONE_MASK)
"""The pixels may not show why these files are left out, so their rows must say `exclude`."""


def all_scans(cohort: Cohort) -> list[Scan]:
    """A scan for each file that could be read, with or without a class, and in use or not."""
    return one_per_file(cohort.everyone + cohort.classless + cohort.copies)


def usable_scans(cohort: Cohort) -> list[Scan]:
    return one_per_file(cohort.scans + cohort.classless)


def all_images(cohort: Cohort) -> list[ListedFile]:
    return [scan.listed for scan in all_scans(cohort)] + cohort.others


def unused_images(cohort: Cohort) -> dict[str, list[ListedFile]]:
    """The images that a study does not score, by reason. Scans without a class come last."""
    images = defaultdict(list)
    for listed in cohort.others:
        images[listed.status.value].append(listed)
    for scan in all_scans(cohort):
        images[_status(scan)].append(scan.listed)
    reasons = sorted(
        images.keys() - {Status.OK}, key=lambda reason: (reason in (Status.NO_LABEL, Status.NORMAL), reason)
    )
    return {reason: sorted(images[reason], key=lambda listed: listed.file) for reason in reasons}


def _status(scan: Scan) -> str:
    return scan.left_out or (scan.listed.status if scan.label == UNLABELLED else Status.OK).value


def printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def file_table(cohort: Cohort, other_files: list[ListedFile]) -> pd.DataFrame:
    """The rows of `scans.csv`."""
    frames = {members[0].file: members for members in by_file(cohort.everyone + cohort.classless + cohort.copies)}
    has_split = any(listed.split_in_sheet and listed.split for listed in all_images(cohort))

    def row(listed: ListedFile, scan: Scan | None = None) -> dict[str, str]:
        cells = listed.cells(has_split) | ({"split": "exclude"} if listed.status in NEVER_SCANS else {})
        found = {
            "group": scan.group if scan else "",
            "status": _status(scan) if scan else str(listed.status),
            "detail": "; ".join(filter(None, [listed.detail, *(_details(scan, frames[scan.file]) if scan else ())])),
            "duplicate_set": str(scan.identity.duplicate_set or "") if scan else "",
            "scan": scan.id if scan else "",
        }
        return {name: cells[name] for name in ("file", "source", "label", "patient")} | found | cells

    rows = [row(scan.listed, scan) for scan in all_scans(cohort)] + list(map(row, cohort.others + other_files))
    table = pd.DataFrame(sorted(rows, key=lambda row: (row["source"], row["file"])), dtype=object).map(printable)
    return table.drop(columns=[column for column in OPTIONAL_COLUMNS if not table[column].any()])


def _details(scan: Scan, frames: list[Scan]) -> Iterator[str]:
    yield scan.mask_problem
    yield from dict.fromkeys(remark for frame in frames for remark in frame.facts.remarks)
    if any(frame.facts.appearance["marks"] for frame in frames):
        yield MARKED
    if scan.clip:
        yield f"clip of {scan.facts.frames} frames"
