"""Replacing an earlier report in a folder that may also hold the user's own files."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bus_core.errors import BusError

MANIFEST = ".report-files.json"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def written_files(out: Path) -> list[Path]:
    """The files in `out` that the last report wrote and nobody has changed since."""
    try:
        checksums = dict(json.loads((out / MANIFEST).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return []
    paths = {out / name: checksum for name, checksum in checksums.items()}
    inside = (path for path in paths if path.is_file() and path.resolve().is_relative_to(out.resolve()))
    return [path for path in inside if _checksum(path) == paths[path]]


@contextmanager
def replacing_report(out: Path) -> Iterator[Path]:
    """Yield an empty folder. When the block ends well, its files take the place of the last report's."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as scratch:
            draft = Path(scratch)
            yield draft
            fresh = {path.relative_to(draft).as_posix(): path for path in draft.rglob("*") if path.is_file()}
            checksums = {name: _checksum(path) for name, path in sorted(fresh.items())}
            for stale in written_files(out):
                stale.unlink()
            (out / MANIFEST).write_text(json.dumps(checksums, indent=1), encoding="utf-8")
            for name, path in fresh.items():
                (out / name).parent.mkdir(exist_ok=True)
                path.replace(out / name)
    except OSError as error:
        raise BusError(
            f"The report cannot be written to {out} ({error.strerror}): choose another folder with --out."
        ) from error
