"""Paths that the user typed, the folders of a project, and the folder of the model that ships."""

import os
import tempfile
from pathlib import Path

from bus_core.errors import BusError

SQLITE = "sqlite:///"
READY, READY_FOLDER = "ready:breast", Path(__file__).parents[1] / "ready" / "breast"
"""The model that ships. As an encoder, it brings its backbone and its trained lesion finder."""


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. Path's own method fails for `~name` if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def report_folder(out: str | Path | None) -> Path | None:
    """`out` as a path, or None for the default. One that cannot be written is refused before any work."""
    folder = expanded(out or "reports")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write the report to {folder} ({error.strerror}). Choose another folder as `out`."
        raise BusError(message, public=True) from error
    return folder if out else None


def database_file(uri: str) -> Path:
    """The file that an SQLite URI names."""
    from sqlalchemy import make_url

    return in_real_folder(make_url(uri).database or "")


def in_real_folder(file: str) -> Path:
    """The path without links and `..` in its folder, so that one folder has one spelling."""
    return Path(file).parent.resolve() / Path(file).name


def project_folder() -> Path:
    """The folder of MLflow's SQLite file. With a tracking server, it is the working folder."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return database_file(uri).parent if uri.startswith(SQLITE) else Path.cwd().resolve()


def local_folder(create: bool = False) -> Path:
    """Where a project keeps what must not reach the tracker: file names, patient ids and found lesions."""
    folder = project_folder() / ".bus"
    if create and not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
