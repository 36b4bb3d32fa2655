"""Checks the report's folder before the work begins, so that a mistake in it costs no time."""

import os
import tempfile
from pathlib import Path

from bus_core.errors import BusError


def report_folder(out: str | Path | None) -> Path | None:
    """`out` as a path, or None for the default. A folder that cannot be written is refused."""
    folder = Path(os.path.expanduser(out or "reports"))  # noqa: PTH111 - Path's own method fails for `~nobody`
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write the report to {folder} ({error.strerror}). Choose another folder as `out`."
        raise BusError(message, public=True) from error
    return folder if out else None
