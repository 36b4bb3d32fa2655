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
from bus_core.data.scan import one_per_file
from bus_core.errors import BusError
from bus_core.reporting.pages.audit.files import all_images, file_table, printable, usable_scans
from bus_core.reporting.pages.audit.findings import Finding, findings, with_given_split
from bus_core.reporting.pages.audit.gallery import make_gallery
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import render
from bus_core.utils.safe_csv import write_csv
from bus_core.utils.text import count

CASES_IN_TERMINAL = 3
CASES_ON_PAGE = 200


def inspect(data: Data, out: Path, options: DataOptions | None = None) -> str:
    """Write `scans.csv` and `audit.html` into `out`, and return the summary."""
    options = options or DataOptions()
    listing = list_data(data, options, need_labels=False)
    if (out / "scans.csv").resolve() in map(Path.resolve, {listed.sheet for listed in listing.images if listed.sheet}):
        raise BusError(f"{out / 'scans.csv'} is the label sheet, and would be overwritten. Choose another --out.")
    cohort, on_split = with_given_split(assemble(listing.images, options))
    sources, remarks = _source_table(cohort), findings(cohort, on_split)
    if others := [str(listed.file) for listed in listing.other_files]:
        remarks.append(Finding(f"Skipped, neither a scan, a mask nor a sheet: {count(len(others), 'file')}.", others))
    usable = one_per_file(cohort.scans or cohort.unlabelled)
    groups = count(len({scan.group for scan in usable}), "group")
    headline = f"{count(cohort.facts.found, 'image')} found, {len(usable):,} usable, in {groups}."
    with replacing(out, "audit") as draft:
        write_csv(file_table(cohort, listing.other_files), draft / "scans.csv")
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
    return printable("\n".join(lines))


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
