"""Where scans lie on this machine, by their opaque ids. The index never leaves the cache."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from bus_core.cache.files import atomic_write, cache_dir, digest, lock


def known_files(ids: Iterable[str]) -> dict[str, Path]:
    """The files of those scans that were loaded here and are still in their place."""
    index = _read_index()
    return {scan: file for scan in ids if scan in index and (file := Path(index[scan])).is_file()}


def record_files(files: Mapping[str, Path]) -> None:
    news = {scan: str(file) for scan, file in files.items()}
    with lock("locations"):
        index = _read_index()
        if not news.items() <= index.items():
            with atomic_write(_index()) as scratch:
                scratch.write_text(json.dumps(index | news))


def _index() -> Path:
    return cache_dir() / "locations" / digest("index")  # Clearing the cache deletes only names of this form.


def _read_index() -> dict[str, str]:
    try:
        return json.loads(_index().read_bytes())
    except (FileNotFoundError, ValueError):  # a damaged index fills again as cohorts are loaded
        return {}
