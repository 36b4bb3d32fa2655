"""The local cache: where it lies, how entries are named, and how they are written whole or not at all."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock

from bus_core.utils.environment import Environment
from bus_core.utils.folders import expanded


def cache_dir() -> Path:
    return expanded(Environment().cache_dir or platformdirs.user_cache_dir("bus-graph")).absolute()


def digest(*parts: object) -> str:
    """A key for JSON-like values; equal values give equal keys on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` when the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def lock(*parts: object) -> FileLock:
    """A lock among this machine's processes. The system frees it when its holder dies."""
    folder = cache_dir() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / digest(*parts))
