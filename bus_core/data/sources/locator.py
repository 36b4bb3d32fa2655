"""Finds the file that a cell means, even if the sheet was written on another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath

from bus_core.errors import BusError


class Locator:
    """Looks up paths that are cut short at the front, lack their extension, or start on another disk."""

    def __init__(self, root: Path, files: Callable[[], Iterable[Path]]) -> None:
        """`files` gives the candidates, all under `root`. It is called once, when a cell needs it."""
        self.root, self._files = root, files

    def find(self, cell: str, place: str, prefer: Callable[[Path], bool] = bool) -> Path | None:
        """The file that fits, or None. Of several, `prefer` must pick one: else an error starts with `place`."""
        path = PureWindowsPath(_folded(cell))
        written = tuple(part for part in path.parts if part != "..")
        if not written:
            return None
        # A spreadsheet turns the name 00012 into 12.
        named = self._by_name.get(written[-1]) or self._by_name.get("0/" + _without_zeros(written[-1]), [])
        fits = [
            file
            for file, folders, depth in named
            if _ends_with(folders, written[:-1]) or (path.anchor and _ends_with(written[:-1], folders[depth:]))
        ]
        if len(fits) > 1:
            fits = list(filter(prefer, fits)) or fits
        if len(fits) > 1:
            raise BusError(f"{place}: '{cell}' fits both {fits[0]} and {fits[1]}. Write its path with its folders.")
        return fits[0] if fits else None

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Path, tuple[str, ...], int]]]:
        index = defaultdict(list)
        for file in dict.fromkeys(self._files()):
            *folders, name = map(_folded, file.parts)
            stem = name.removesuffix(file.suffix.casefold())
            for key in {name, stem, *(["0/" + _without_zeros(stem)] if stem.isdecimal() else [])}:
                index[key].append((file, tuple(folders), len(self.root.parts)))
        return index


def as_written(folder: Path, cell: str) -> Path:
    """The path in a cell, taken from a folder."""
    return Path(os.path.normpath(folder / cell.replace("\\", "/")))


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _without_zeros(name: str) -> str:
    return re.sub(r"\.0$", "", name).lstrip("0")


def _ends_with(parts: tuple[str, ...], end: tuple[str, ...]) -> bool:
    return not end or parts[-len(end) :] == end
