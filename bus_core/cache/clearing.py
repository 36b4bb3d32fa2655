"""Shows and clears the cache. Runs, artifacts and models are not in it."""

import re
import shutil
from pathlib import Path

from bus_core.cache.files import cache_dir
from bus_core.errors import BusError, explaining_os_errors

SECTIONS = {
    "trunks": "the frozen trunk's output for each scan",
    "embeddings": "each fold's embeddings and fine-tuned weights",
    "outlines": "found lesions of runs in format 2",
    "views": "prepared scans and measured features",
    "searches": "Optuna's trials",
    "weights": "weights received through the bucket",
    "files": "what was read from your files: patient ids from DICOM, thumbnails",
}
FOLDERS = {"files": ("locations", "workbooks", "probes", "duplicates", "thumbnails")}
"""Every other section is one folder of its own name. Earlier releases left private data in the first two."""
OURS = re.compile(r"(\w+-)?([0-9a-f]{24}|[0-9a-f]{64})(\.\w+)?|\.[0-9a-f]{32}\.partial")


def cache_usage() -> dict[str, int]:
    """The bytes in each section of the cache, and in the rest of it under `other`.

    Example:
        cache_usage()["embeddings"]
    """
    sizes = {section: sum(map(_size, _folders(section))) for section in SECTIONS}
    return sizes | {"other": _size(cache_dir()) - sum(sizes.values())}


@explaining_os_errors()
def clear_cache(*sections: str) -> None:
    """Empty sections of the cache. Runs, models, downloaded datasets and files that we did not write stay.

    Args:
        *sections: Keys of `cache_usage()`, or `all`.

    Example:
        clear_cache("embeddings", "searches")
    """
    for section in sections:
        if section not in (*SECTIONS, "all"):
            raise BusError(f"The cache has no section {section!r}. Choose from: {', '.join(SECTIONS)}, all.")
    for section in SECTIONS if "all" in sections else sections:
        for entry in (entry for folder in _folders(section) for entry in folder.glob("*")):
            if OURS.fullmatch(entry.name):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _folders(section: str) -> list[Path]:
    return [cache_dir() / name for name in FOLDERS.get(section, [section])]


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
