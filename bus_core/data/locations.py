"""Where scans lie on this machine and whose they are, by their opaque ids. This never leaves the cache."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

from bus_core.cache.files import atomic_write, cache_dir, digest, lock
from bus_core.data.io.annotations import Box
from bus_core.data.probe import probe
from bus_core.errors import BusError


class LocalScan(NamedTuple):
    file: Path
    masks: tuple[Path | Box, ...] = ()
    patient: str = ""
    lesion: str = ""


def known_scans(ids: Iterable[str]) -> dict[str, LocalScan]:
    """Those of the scans that were loaded here, and whose files still hold the same pixels."""
    files, details = _read("index"), _read("details")
    scans = {}
    for scan in ids:
        with suppress(KeyError, BusError):
            masks, patient, lesion = details.get(scan, ([], "", ""))
            local = LocalScan(
                Path(files[scan]), tuple(Path(m) if isinstance(m, str) else Box(*m) for m in masks), patient, lesion
            )
            if probe(local.file, local.masks).content.startswith(scan.removeprefix("s")):
                scans[scan] = local
    return scans


def record_scans(scans: Mapping[str, LocalScan]) -> None:
    with lock("locations"):
        _update("index", {scan: str(local.file) for scan, local in scans.items()})
        _update("details", {scan: [list(map(_stored, s.masks)), s.patient, s.lesion] for scan, s in scans.items()})


def _stored(mask: Path | Box) -> str | list[float]:
    return list(astuple(mask)) if isinstance(mask, Box) else str(mask)


def _update(name: str, news: dict[str, Any]) -> None:
    known = _read(name)
    if (updated := known | news) != known:
        with atomic_write(_path(name)) as scratch:
            scratch.write_text(json.dumps(updated))


def _path(name: str) -> Path:
    return cache_dir() / "locations" / digest(name)  # Clearing the cache deletes only names of this form.


def _read(name: str) -> dict[str, Any]:
    try:
        return json.loads(_path(name).read_bytes())
    except (FileNotFoundError, ValueError):  # A damaged file fills again as cohorts are loaded.
        return {}
