"""`bus inspect`: a summary for the terminal, `scans.csv`, and a page with the duplicates side by side.

All three name files and patients, so they stay on this machine.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from PIL import Image

from bus_core.audit.findings import Finding, findings
from bus_core.cache.json_cache import cached_json
from bus_core.config import CLASSES
from bus_core.data.entry import Entry, Status
from bus_core.data.inspection import InspectedScan, Inspection, survey
from bus_core.data.io.images import read_image
from bus_core.data.sources.catalogue import DATASETS
from bus_core.data.sources.listing import list_entries
from bus_core.errors import BusError
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import render
from bus_core.utils.safe_csv import write_csv
from bus_core.utils.text import count

CASES_IN_TERMINAL = 3
CASES_ON_PAGE = 200
SETS_ON_PAGE = 300
PICTURES_PER_SET = 12
THUMBNAIL = 220


def inspect(data: Sequence[str], out: Path, columns: Mapping[str, str] = {}, labels: Mapping[str, str] = {}) -> str:
    """Write `scans.csv` and `audit.html` into `out`, and return the summary."""
    entries = list_entries(data, columns, labels)
    sheets = {entry.sheet for entry in entries}
    if (out / "scans.csv").resolve() in {sheet.resolve() for sheet in sheets if sheet}:
        raise BusError(f"{out / 'scans.csv'} is the label sheet, and would be overwritten. Choose another --out.")
    found = survey(entries)
    sources, remarks = _source_table(found), findings(found)
    headline = (
        f"{count(len(entries), 'image')} found, {len(found.usable):,} usable, "
        f"in {count(len({sighting.group for sighting in found.usable}), 'group')}."
    )
    with replacing(out, "audit") as draft:
        write_csv(_scan_table(found), draft / "scans.csv")
        _write_page(draft / "audit.html", found, headline, sources, remarks)

    lines = [headline, "", sources.to_string(index=False), ""]
    for finding in remarks:
        lines += [f"- {finding.headline}", *(f"    {case}" for case in finding.cases[:CASES_IN_TERMINAL])]
        if len(finding.cases) > CASES_IN_TERMINAL:
            lines.append(f"    and {len(finding.cases) - CASES_IN_TERMINAL:,} more")
    return "\n".join(
        [*lines, "", f"Every image: {out / 'scans.csv'}", f"Duplicates side by side: {out / 'audit.html'}"]
    )


def _scan_table(found: Inspection) -> pd.DataFrame:
    def row(entry: Entry, sighting: InspectedScan | None = None) -> dict[str, str]:
        return {
            "file": str(entry.file),
            "source": entry.source,
            "label": entry.label,
            "patient": entry.patient,
            "group": sighting.group if sighting else "",
            "status": str(entry.status),
            "detail": "; ".join(filter(None, (entry.detail, sighting.probe.mask_problem if sighting else ""))),
            "duplicate_set": str(sighting.duplicates or "") if sighting else "",
            "scan": sighting.scan_id if sighting else "",
            "mask": ";".join(map(str, entry.masks)),
            "birads": entry.birads,
            "device": entry.device,
        }

    rows = [row(sighting.entry, sighting) for sighting in found.sightings] + [row(entry) for entry in found.others]
    return pd.DataFrame(sorted(rows, key=lambda row: (row["source"], row["file"])))


def _source_table(found: Inspection) -> pd.DataFrame:
    entries, usable = found.entries, found.usable

    def row(source: str) -> dict[str, object]:
        scans = [sighting for sighting in usable if sighting.entry.source == source]
        return {
            "source": source,
            **{label: sum(scan.entry.label == label for scan in scans) for label in CLASSES},
            "left out": sum(entry.source == source for entry in entries) - len(scans),
            "patients": len({scan.entry.patient_key for scan in scans} - {""}) or "unknown",
            "groups": len({scan.group for scan in scans}),
            "with mask": sum(bool(scan.probe.mask_content) for scan in scans),
        }

    return pd.DataFrame(map(row, sorted({entry.source for entry in entries})))


def _write_page(path: Path, found: Inspection, headline: str, sources: pd.DataFrame, remarks: list[Finding]) -> None:
    sets = sorted(
        found.duplicate_groups, key=lambda members: (members[0].entry.status != Status.CONFLICT, -len(members))
    )
    shown = {s.probe.content: s for members in sets[:SETS_ON_PAGE] for s in members[:PICTURES_PER_SET]}
    with ThreadPoolExecutor(4) as pool:
        thumbnails = dict(zip(shown, pool.map(_thumbnail, shown.values()), strict=True))
    render(
        "audit.html",
        path,
        headline=headline,
        sources=sources,
        findings=remarks,
        sets=sets,
        thumbnails=thumbnails,
        datasets=[DATASETS[name] for name in sorted({entry.dataset for entry in found.entries} & DATASETS.keys())],
        conflict=Status.CONFLICT,
        most_cases=CASES_ON_PAGE,
        most_sets=SETS_ON_PAGE,
        most_pictures=PICTURES_PER_SET,
    )


def _thumbnail(sighting: InspectedScan) -> str:
    def draw() -> str:
        picture, stream = Image.fromarray(read_image(sighting.entry.file)), io.BytesIO()
        picture.thumbnail((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX)
        picture.save(stream, "JPEG", quality=80)
        return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()

    return cached_json("thumbnails", (sighting.probe.content, THUMBNAIL), draw)
