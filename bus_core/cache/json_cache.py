"""Small results remembered in the cache, as JSON behind a checksum."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from bus_core.cache.files import atomic_write, cache_dir, digest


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
