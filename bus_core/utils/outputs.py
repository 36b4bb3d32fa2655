"""Writes into a folder that may also hold the user's own files, and loses none of those."""

import hashlib
import itertools
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from bus_core.errors import BusError
from bus_core.utils.progress import say

Kind = Literal["report", "audit", "features", "export"]
MANIFESTS: dict[Kind, str] = {kind: f".{kind}-files.json" for kind in get_args(Kind)}


def written_files(out: Path, kind: Kind) -> list[Path]:
    """The files in `out` that the last output of this kind wrote, and that nobody has changed since."""
    try:
        checksums = dict(json.loads((out / MANIFESTS[kind]).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return []
    paths = {out / name: checksum for name, checksum in checksums.items()}
    inside = (path for path in paths if path.is_file() and path.resolve().is_relative_to(out.resolve()))
    return [path for path in inside if _checksum(path) == paths[path]]


@contextmanager
def replacing(out: Path, kind: Kind) -> Iterator[Path]:
    """Yield an empty folder. When the block ends well, its files take the place of the last output's."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as scratch:
            draft = Path(scratch)
            yield draft
            fresh = {path.relative_to(draft).as_posix(): path for path in draft.rglob("*") if path.is_file()}
            checksums = {name: _checksum(path) for name, path in sorted(fresh.items())}
            for stale in written_files(out, kind):
                stale.unlink()
            (out / MANIFESTS[kind]).write_text(json.dumps(checksums, indent=1), encoding="utf-8")
            for name, path in fresh.items():
                (out / name).parent.mkdir(exist_ok=True)
                if (out / name).is_file() and _checksum(out / name) != checksums[name]:
                    set_aside(out / name)
                path.replace(out / name)
    except OSError as error:
        raise BusError(f"Cannot write to {out} ({error.strerror}). Choose another folder with --out.") from error


def set_aside(file: Path) -> None:
    places = (file.with_stem(f"{file.stem}.kept-{number}") for number in itertools.count(1))
    place = file.rename(next(place for place in places if not place.exists()))
    say(f"{file} is in the way, and is kept as {place.name}.")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
