"""Which files and patients stand behind a run's opaque scan ids. The record stays in the project's local folder."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

from bus_core.cache.files import atomic_write
from bus_core.data.cohort import Cohort
from bus_core.data.masks.annotations import Box
from bus_core.data.quality.facts import examine_frames
from bus_core.data.scan import scan_id
from bus_core.errors import BusError
from bus_core.utils.folders import local_folder, project_folder

FORMAT = 3


class LocalScan(NamedTuple):
    file: Path
    masks: tuple[Path | Box, ...] = ()
    patient: str = ""
    lesion: str = ""
    frame: int | None = None
    """The scan's frame in its file, for `decode`."""


def record_scans(cohort: Cohort, run_id: str) -> None:
    """Note the files and patients of a study's or an evaluation's scans."""
    scans = {
        scan.id: {
            "file": str(scan.file),
            "masks": [astuple(mask) if isinstance(mask, Box) else str(mask) for mask in scan.listed.masks],
            "patient": scan.patient,
            "lesion": scan.listed.lesion,
            "identities": scan.identities,
        }
        for scan in cohort.scans + cohort.normal
    }
    with atomic_write(local_folder(create=True) / "scans" / f"{run_id}.json") as scratch:
        record = {"format": FORMAT, "project": str(project_folder()), "frames": cohort.facts.frames, "scans": scans}
        scratch.write_text(json.dumps(record))


def known_scans(ids: Iterable[str], run_id: str) -> dict[str, LocalScan]:
    """The scans among `ids` that this project recorded for the run, and whose files still hold the same pixels."""
    if not (record := _read(run_id)):
        return {}
    then, now = record["project"], project_folder()

    def moved(path: str) -> Path:
        """Where a file is now, if it has moved together with the project."""
        return Path(os.path.normpath(now / os.path.relpath(path, then)))

    found: dict[str, LocalScan] = {}
    for scan in set(ids) & record["scans"].keys():
        stored = record["scans"][scan]
        for place in (moved, Path):
            with suppress(BusError, ValueError):  # Windows has no relative path to another drive.
                masks = tuple(place(mask) if isinstance(mask, str) else Box(*mask) for mask in stored["masks"])
                file = place(stored["file"])
                frames = {
                    scan_id(facts.content): facts for facts in examine_frames(file, masks, record.get("frames", 1))
                }
                if facts := frames.get(scan):
                    usable = masks if facts.mask_content else ()
                    found[scan] = LocalScan(file, usable, stored["patient"], stored["lesion"], facts.frame)
                    break
    return dict(sorted(found.items()))


def known_identities(run_id: str) -> dict[str, list[str]]:
    """For each scan of the run, the keys of its patient. Empty if this project has no record of the run."""
    return {scan: stored["identities"] for scan, stored in _read(run_id).get("scans", {}).items()}


def _read(run_id: str) -> dict[str, Any]:
    file = local_folder() / "scans" / f"{run_id}.json"
    return json.loads(file.read_bytes()) if file.exists() else {}
