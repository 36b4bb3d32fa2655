"""The local cache: where it lies, how entries are named and written whole, and small results as JSON."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from bus_core.utils.folders import expanded


def cache_dir() -> Path:
    # This runs for every scan, and an `Environment()` would take a millisecond.
    return expanded(os.environ.get("BUS_CACHE_DIR") or platformdirs.user_cache_dir("bus-graph")).absolute()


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


def cached_json(kind: str, key: object, compute: Callable[[], Any]) -> Any:
    """A damaged entry is computed again. Two processes may both compute one, and write the same bytes."""
    path = cache_dir() / kind / digest(key)
    with suppress(FileNotFoundError):
        stored = path.read_bytes()
        if stored[:8] == _checksum(stored[8:]) and stored[8:]:
            return json.loads(stored[8:])
    body = json.dumps(compute()).encode()
    with atomic_write(path) as scratch:
        scratch.write_bytes(_checksum(body) + body)
    return json.loads(body)


def file_signature(file: Path) -> tuple[str, int, int, int, int]:
    """What changes when the file is written, or another is put in its place."""
    try:
        status = file.stat()
    except OSError:
        return str(file), -1, -1, -1, -1
    return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
