"""`bus inspect`: a summary for the terminal, `scans.csv`, and a page with the duplicates and the left-out images.

All three name files and patients, so they stay on this machine.
"""

from collections import Counter
from pathlib import Path

import pandas as pd

from bus_core.config import DataOptions
from bus_core.data.cohort import Cohort, assemble
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.discovery.listing import Data, list_data
from bus_core.data.listed import ListedFile, Status
from bus_core.data.masks.annotations import Box
from bus_core.data.scan import Scan, one_per_file
from bus_core.errors import BusError
from bus_core.reporting.pages.audit.findings import Finding, all_images, all_scans, findings, usable_scans
from bus_core.reporting.pages.audit.gallery import make_gallery
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import render
from bus_core.utils.safe_csv import write_csv
from bus_core.utils.text import count

CASES_IN_TERMINAL = 3
CASES_ON_PAGE = 200
OPTIONAL_COLUMNS = ("lesion", "box", "split", "fold", "date", "pixel_size_mm")
"""`scans.csv` has these only if the data does, so that it can serve as the label sheet."""


def inspect(data: Data, out: Path, options: DataOptions | None = None) -> str:
    """Write `scans.csv` and `audit.html` into `out`, and return the summary."""
    options = options or DataOptions()
    listing = list_data(data, options, need_labels=False)
    if (out / "scans.csv").resolve() in map(Path.resolve, {listed.sheet for listed in listing.images if listed.sheet}):
        raise BusError(f"{out / 'scans.csv'} is the label sheet, and would be overwritten. Choose another --out.")
    cohort = assemble(listing.images, options)
    sources, remarks = _source_table(cohort), findings(cohort)
    if others := [str(listed.file) for listed in listing.other_files]:
        remarks.append(Finding(f"Skipped, neither a scan, a mask nor a sheet: {count(len(others), 'file')}.", others))
    usable = one_per_file(cohort.scans or cohort.unlabelled)
    groups = count(len({scan.group for scan in usable}), "group")
    headline = f"{count(cohort.facts.found, 'image')} found, {len(usable):,} usable, in {groups}."
    with replacing(out, "audit") as draft:
        write_csv(_scan_table(cohort, listing.other_files), draft / "scans.csv")
        render(
            "audit.html",
            draft / "audit.html",
            headline=headline,
            reading=listing.lines,
            sources=sources,
            datasets=[DATASETS[name] for name in sorted({one.dataset for one in listing.images} & DATASETS.keys())],
            findings=remarks,
            max_cases=CASES_ON_PAGE,
            gallery=make_gallery(cohort, out, draft),
        )

    reading = [*listing.lines, ""] if listing.lines else []
    lines = [headline, "", *reading, sources.to_string(index=False), ""]
    for finding in remarks:
        lines += [f"- {finding.headline}", *(f"    {case}" for case in finding.cases[:CASES_IN_TERMINAL])]
        if len(finding.cases) > CASES_IN_TERMINAL:
            lines.append(f"    and {len(finding.cases) - CASES_IN_TERMINAL:,} more")
    lines += ["", f"Every file: {out / 'scans.csv'}", f"Duplicates and left-out images: {out / 'audit.html'}"]
    return _printable("\n".join(lines))


def _printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _scan_table(cohort: Cohort, other_files: list[ListedFile]) -> pd.DataFrame:
    def row(listed: ListedFile, scan: Scan | None = None) -> dict[str, str]:
        remarks = [scan.mask_problem, *scan.facts.remarks] if scan else []
        if scan and scan.clip:
            remarks.append(f"clip of {scan.facts.frames} frames")
        return {
            "file": str(listed.file),
            "source": listed.source,
            "label": listed.label,
            "patient": listed.patient or listed.rounded_id,
            "group": scan.group if scan else "",
            "status": str(listed.status),
            "detail": "; ".join(filter(None, (listed.detail, *remarks))),
            "duplicate_set": str(scan.identity.duplicate_set or "") if scan else "",
            "scan": scan.id if scan else "",
            "mask": ";".join(str(mask) for mask in listed.masks if not isinstance(mask, Box)),
            "birads": listed.birads,
            "device": listed.device,
            "lesion": listed.lesion,
            "box": "".join(str(mask) for mask in listed.masks if isinstance(mask, Box)),
            "split": "exclude" if listed.status == Status.EXCLUDED else listed.split if listed.split_in_sheet else "",
            "fold": listed.fold if listed.split_in_sheet else "",
            "date": str(listed.date or ""),
            "pixel_size_mm": str(listed.pixel_size_mm or ""),
        }

    rows = [row(scan.listed, scan) for scan in all_scans(cohort)] + list(map(row, cohort.others + other_files))
    rows = [{column: _printable(cell) for column, cell in cells.items()} for cells in rows]
    table = pd.DataFrame(sorted(rows, key=lambda row: (row["source"], row["file"])))
    return table.drop(columns=[column for column in OPTIONAL_COLUMNS if not table[column].any()])


def _source_table(cohort: Cohort) -> pd.DataFrame:
    usable, found = usable_scans(cohort), Counter(listed.source for listed in all_images(cohort))
    kinds = dict.fromkeys([*cohort.facts.classes, *sorted({scan.listed.label for scan in cohort.classless})])

    def row(source: str) -> list[object]:
        scans = [scan for scan in usable if scan.source == source]
        labels = Counter(scan.listed.label for scan in scans)
        patients, groups = {scan.identity.patient for scan in scans} - {""}, {scan.group for scan in scans}
        counts = [*(labels[kind] for kind in kinds), found[source] - len(scans)]
        return [source, *counts, len(patients) or "unknown", len(groups), sum(scan.has_outline for scan in scans)]

    columns = ["source", *(kind or "no label" for kind in kinds), "left out", "patients", "groups", "with mask"]
    return pd.DataFrame(map(row, sorted(found)), columns=columns)
