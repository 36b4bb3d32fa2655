"""Paths that the user typed."""

import os
import tempfile
from pathlib import Path

from bus_core.errors import BusError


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
