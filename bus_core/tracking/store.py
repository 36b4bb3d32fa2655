"""MLflow's store in a project folder: an SQLite file, with the artifacts in `mlruns/` beside it.

MLflow records the absolute location of all artifacts. They are corrected here when the folder was moved or copied.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import make_url

from bus_core.cache.files import atomic_write
from bus_core.errors import BusError, halting_on_full_disk
from bus_core.utils.folders import SQLITE, database_file, in_real_folder

ARTIFACTS = "mlruns"
_LOCAL = re.compile(rf"(?=file:|/)(?P<root>.*/{ARTIFACTS})/(?P<inside>\d+(?:/.*)?)")
_COLUMNS = [
    # Table, column, and the condition under which the location surely has files.
    ("experiments", "artifact_location", "FALSE"),
    ("runs", "artifact_uri", "status = 'FINISHED'"),
    ("logged_models", "artifact_location", "TRUE"),
    ("model_versions", "source", "TRUE"),
    ("model_versions", "storage_location", "TRUE"),
]


class Location(NamedTuple):
    """One cell of the database that names a place in an `mlruns` folder."""

    table: str
    column: str
    row: int
    inside: str
    """The path below `mlruns`."""
    is_used: bool

    def has_files_in(self, root: Path) -> bool:
        # Every project has an experiment 0. Only the random ids of runs and models show whose files they are.
        return self.table != "experiments" and (root / self.inside).exists()


def open_store(uri: str, create: bool) -> str:
    """Make the SQLite store at `uri` ready for use, and return its absolute URI."""
    file, typed = database_file(uri), in_real_folder(uri.removeprefix(SQLITE))
    if not file.exists():
        if typed.parent != file.parent and typed.parent.is_dir():
            raise BusError(
                f"`?` and `%` have a meaning in a URI. Set MLFLOW_TRACKING_URI to '{with_file(SQLITE, typed)}'."
            )
        if not create:
            raise BusError(f"There is no {file}. Run this in the folder of your studies, or set MLFLOW_TRACKING_URI.")
        create_once(file, lambda new: SqlAlchemyStore(with_file(uri, new), artifact_root(uri)).engine.dispose())
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            _follow_move(database, file)
    except sqlite3.DatabaseError as error:
        raise BusError(f"Cannot use {file} ({error}). Check that it is MLflow's, and that you may write it.") from error
    return with_file(uri, file)


def with_file(uri: str, file: Path) -> str:
    """The same kind of URI for another SQLite file, whatever characters its path holds."""
    return make_url(uri).set(database=file.as_posix()).render_as_string()


def artifact_root(uri: str) -> str:
    """Where new experiments of an SQLite store keep their artifacts. MLflow would choose the working folder."""
    return (database_file(uri).parent / ARTIFACTS).as_uri()


def create_once(file: Path, build: Callable[[Path], object]) -> None:
    """Build a database under another name, because migrations survive neither a second process nor a kill.

    `build` must close the database: Windows cannot rename an open file.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    with halting_on_full_disk(), FileLock(f"{file}.lock"):
        if not file.exists():
            with atomic_write(file) as scratch:
                build(scratch)


def _follow_move(database: sqlite3.Connection, file: Path) -> None:
    for old, locations in _locations(database).items():
        new = _present_root(old, locations, file.parent)
        if new != old:
            moved = [place for place in locations if place.has_files_in(new) or not place.has_files_in(old)]
            _point(database, moved, new)
        elif _belongs_to_another_store(old, file):
            # Only the database was copied. It still reads the original's artifacts, and writes new ones beside itself.
            unused = [place for place in locations if not (place.is_used or place.has_files_in(old))]
            _point(database, unused, file.parent / ARTIFACTS)


def _belongs_to_another_store(root: Path, file: Path) -> bool:
    others = (root.parent / name for name in (file.name, "mlflow.db"))
    return root.parent.resolve() != file.parent and any(other.exists() for other in others)


def _point(database: sqlite3.Connection, locations: list[Location], root: Path) -> None:
    for location in locations:
        database.execute(
            f"UPDATE {location.table} SET {location.column} = ? WHERE rowid = ?",
            (f"{root.as_uri()}/{location.inside}", location.row),
        )


def _locations(database: sqlite3.Connection) -> dict[Path, list[Location]]:
    """By the `mlruns` folder that they name. Artifacts in S3 or in a folder of another name are left out."""
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    found = defaultdict(list)
    for table, column, is_used in _COLUMNS:
        if table in tables:
            for row, uri, used in database.execute(f"SELECT rowid, {column}, {is_used} FROM {table}").fetchall():
                if match := _LOCAL.fullmatch(uri or ""):
                    root = Path(local_file_uri_to_path(match["root"]))
                    found[root].append(Location(table, column, row, match["inside"], used))
    return found


def _present_root(old: Path, locations: list[Location], folder: Path) -> Path:
    """Where the artifacts that were in `old` are now, for a database in `folder`.

    Only finding the files there counts as a move: `old` may also be a folder from which a study was run with
    MLFLOW_TRACKING_URI set, or be on a disk that is not mounted.
    """
    if old.parent.resolve() == folder:
        return old
    in_or_below = [folder.joinpath(*old.parts[-depth:]) for depth in range(1, len(old.parts))]
    above = [parent / ARTIFACTS for parent in folder.parents]
    for root in (*in_or_below, *above):
        if any(location.has_files_in(root) for location in locations):
            return root
    is_empty = not any(location.is_used or location.has_files_in(old) for location in locations)
    return folder / ARTIFACTS if is_empty else old
