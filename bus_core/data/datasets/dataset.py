"""The record of a public dataset, and what the readers of their layouts share."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.listed import ListedFile
from bus_core.data.sheets.spellings import label_meanings
from bus_core.data.sheets.tables import SheetRow, positions, read_tables
from bus_core.errors import BusError


class Files:
    """The files under a folder, looked up without regard to letter case."""

    def __init__(self, paths: list[Path]) -> None:
        self._by_lower_case = {path.as_posix().lower(): path for path in paths}

    def matching(self, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
        """The files whose path ends in the pattern, which starts at a folder or file name. A match is lower-case."""
        compiled = re.compile(f"/{pattern}$", re.IGNORECASE)
        return ((path, match) for text, path in self._by_lower_case.items() if (match := compiled.search(text)))

    def existing(self, folder: Path, *names: str) -> tuple[Path, ...]:
        """The files that exist, out of these names. The names are relative to `folder`."""
        texts = (f"{folder.as_posix()}/{name}".lower() for name in names)
        return tuple(self._by_lower_case[text] for text in texts if text in self._by_lower_case)


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None


@dataclass(frozen=True)
class Dataset:
    name: str
    read: Callable[[Files], Iterable[ListedFile]]
    """The images that lie in this dataset's layout; none if the folder holds something else."""
    published: tuple[int, int, int]
    """Benign, malignant and normal scans."""
    citation: str
    licence: str
    homepage: str
    downloads: tuple[Download, ...] = ()
    access: str = ""
    """What to do at the homepage, where there is no direct download, as a sentence."""
    mirror: str = ""
    """Where else to get it, if its download fails."""


def rows_of(table: Path, *columns: str) -> list[SheetRow]:
    """The rows of a dataset's CSV or Excel table, which must have these columns."""
    parts = [part for part in read_tables(table, columns) if all(positions(part.headers, name) for name in columns)]
    if not parts:
        raise BusError(f"{table} lacks one of the columns {', '.join(columns)}. Download the dataset again.")
    return [row for part in parts for row in part.rows]


def label_in(row: SheetRow, column: str) -> str:
    """`benign`, `malignant` or `normal`, from any spelling that a user's sheet may have."""
    if label := label_meanings([row[column]], DataOptions()).get(row[column]):
        return label
    raise BusError(f"{row.place}: unknown label {row[column]!r}. Correct the cell, or download the dataset again.")
