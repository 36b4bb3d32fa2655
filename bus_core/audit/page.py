"""`bus inspect`: a summary for the terminal, `scans.csv`, and a page with the duplicates and the left-out images.

All three name files and patients, so they stay on this machine.
"""

from pathlib import Path

import pandas as pd

from bus_core.audit.findings import Finding, findings
from bus_core.audit.gallery import make_gallery
from bus_core.audit.shortcuts import shortcut_findings
from bus_core.config import DataOptions
from bus_core.data.cohort import Data, data_items
from bus_core.data.entry import Entry, Status
from bus_core.data.inspection import InspectedScan, Inspection, inspect_entries
from bus_core.data.io.annotations import Box
from bus_core.data.sources.catalogue import DATASETS
from bus_core.data.sources.listing import list_data
from bus_core.errors import BusError
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import render
from bus_core.utils.safe_csv import write_csv
from bus_core.utils.text import count

CASES_IN_TERMINAL = 3
CASES_ON_PAGE = 200
OPTIONAL_COLUMNS = ("lesion", "box", "split", "fold", "date")
"""`scans.csv` has these only if the data does, so that it can serve as the label sheet."""


def inspect(data: Data, out: Path, options: DataOptions | None = None) -> str:
    """Write `scans.csv` and `audit.html` into `out`, and return the summary."""
    options = options or DataOptions()
    listing = list_data(data_items(data), options)
    sheets = {entry.sheet for entry in listing.entries}
    if (out / "scans.csv").resolve() in {sheet.resolve() for sheet in sheets if sheet}:
        raise BusError(f"{out / 'scans.csv'} is the label sheet, and would be overwritten. Choose another --out.")
    found = inspect_entries(listing.entries, options.classes)
    sources, remarks = _source_table(found), findings(found) + shortcut_findings(found, options.classes)
    if others := [str(entry.file) for entry in listing.other_files]:
        remarks.append(
            Finding(f"Skipped, neither an image nor a sheet or mask in use: {count(len(others), 'file')}.", others)
        )
    headline = (
        f"{count(len(found.entries), 'image')} found, {len(found.usable):,} usable, "
        f"in {count(len({scan.group for scan in found.usable}), 'group')}."
    )
    with replacing(out, "audit") as draft:
        write_csv(_scan_table(found, listing.other_files), draft / "scans.csv")
        render(
            "audit.html",
            draft / "audit.html",
            headline=headline,
            reading=listing.lines,
            sources=sources,
            datasets=[DATASETS[name] for name in sorted({entry.dataset for entry in found.entries} & DATASETS.keys())],
            findings=remarks,
            max_cases=CASES_ON_PAGE,
            gallery=make_gallery(found, out, draft),
        )

    lines = [headline, "", *listing.lines, *[""] * bool(listing.lines), sources.to_string(index=False), ""]
    for finding in remarks:
        lines += [f"- {finding.headline}", *(f"    {case}" for case in finding.cases[:CASES_IN_TERMINAL])]
        if len(finding.cases) > CASES_IN_TERMINAL:
            lines.append(f"    and {len(finding.cases) - CASES_IN_TERMINAL:,} more")
    places = [f"Every file: {out / 'scans.csv'}", f"Duplicates and left-out images: {out / 'audit.html'}"]
    return _printable("\n".join([*lines, "", *places]))


def _printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _scan_table(found: Inspection, other_files: list[Entry]) -> pd.DataFrame:
    def row(entry: Entry, scan: InspectedScan | None = None) -> dict[str, str]:
        remarks = (scan.probe.mask_problem, *scan.probe.remarks) if scan else ()
        return {
            "file": str(entry.file),
            "source": entry.source,
            "label": entry.label,
            "patient": entry.patient or entry.rounded_id,
            "group": scan.group if scan else "",
            "status": str(entry.status),
            "detail": "; ".join(filter(None, (entry.detail, *remarks))),
            "duplicate_set": str(scan.duplicates or "") if scan else "",
            "scan": scan.scan.id if scan else "",
            "mask": ";".join(str(mask) for mask in entry.masks if not isinstance(mask, Box)),
            "birads": entry.birads,
            "device": entry.device,
            "lesion": entry.lesion,
            "box": "".join(str(mask) for mask in entry.masks if isinstance(mask, Box)),
            "split": "exclude" if entry.status == Status.EXCLUDED else entry.split if entry.split_in_sheet else "",
            "fold": entry.fold if entry.split_in_sheet else "",
            "date": str(entry.date or ""),
        }

    rows = [row(scan.entry, scan) for scan in found.scans] + [row(entry) for entry in found.others + other_files]
    rows = [{column: _printable(cell) for column, cell in cells.items()} for cells in rows]
    table = pd.DataFrame(sorted(rows, key=lambda row: (row["source"], row["file"])))
    return table.drop(columns=[column for column in OPTIONAL_COLUMNS if not table[column].any()])


def _source_table(found: Inspection) -> pd.DataFrame:
    def row(source: str) -> list[object]:
        scans = [scan.scan for scan in found.usable if scan.entry.source == source]
        return [
            source,
            *(sum(scan.label == label for scan in scans) for label in (0, 1)),
            sum(entry.source == source for entry in found.entries) - len(scans),
            len({scan.patient_key for scan in scans} - {""}) or "unknown",
            len({scan.group for scan in scans}),
            sum(scan.has_outline for scan in scans),
        ]

    columns = ["source", *found.classes, "left out", "patients", "groups", "with mask"]
    return pd.DataFrame(map(row, sorted({entry.source for entry in found.entries})), columns=columns)
