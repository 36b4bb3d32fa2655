"""A user's own cohort, described by a CSV or Excel sheet."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

from bus_core.data.entry import Entry, Status
from bus_core.data.io.files import is_image, is_litter
from bus_core.data.io.images import find_images
from bus_core.data.io.sheets import Row, plain, read_table, spelling
from bus_core.data.sources.spellings import HEADERS, birads_category, label_spellings
from bus_core.errors import BusError


def read_sheet(sheet: Path, columns: Mapping[str, str], labels: Mapping[str, str]) -> list[Entry]:
    """An entry for each row, and one for each image that lies among the listed ones without being listed."""
    for column in columns.keys() - HEADERS.keys():
        raise BusError(f"There is no column '{column}' to map. Choose from: {', '.join(HEADERS)}.")
    taken = {plain(header) for header in columns.values()}
    headers = {
        column: [columns[column]] if column in columns else usual
        for column, spellings in HEADERS.items()
        if (usual := [header for header in spellings if plain(header) not in taken]) or column in columns
    }
    rows = read_table(sheet, {"file": ["file"], "label": ["label"]} | headers, ["file", "label", *columns])
    locator, known_labels = Locator(sheet.parent), label_spellings(labels)
    entries = _one_spelling_per_source([_entry(sheet, row, locator, known_labels) for row in rows])
    return entries + _unlisted(entries, sheet.parent.name)


class Locator:
    """Finds the file that a cell means, even if the sheet was written on another machine."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, cell: str, place: str) -> Path:
        """The path as written where nothing fits, so that the caller can report it."""
        written = Path(os.path.normpath(self.folder / cell.replace("\\", "/")))
        if os.path.isfile(written):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            return written
        windows = PureWindowsPath(_folded(cell))
        fits = [
            file
            for file, parts in self._by_name.get(windows.name, [])
            if _ends_with(parts, windows.parts) or (windows.anchor and _ends_with(windows.parts, parts))
        ]
        if len(fits) > 1:
            raise BusError(
                f"{place}: '{cell}' fits both {fits[0]} and {fits[1]}. Write its path from the sheet's folder."
            )
        return fits[0] if fits else written

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Path, tuple[str, ...]]]]:
        index = defaultdict(list)
        for file in find_images(self.folder):
            *folders, name = map(_folded, file.relative_to(self.folder).parts)
            for key in {name, Path(name).stem}:
                index[key].append((file, (*folders, key)))
        return index


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _ends_with(parts: tuple[str, ...], end: tuple[str, ...]) -> bool:
    return parts[-len(end) :] == end


def _entry(sheet: Path, row: Row, locator: Locator, known_labels: Mapping[str, str]) -> Entry:
    entry = Entry(
        file=locator.find(row["file"], row.place) if row["file"] else locator.folder,
        label=known_labels.get(spelling(row["label"]), ""),
        source=row["source"] or locator.folder.name,
        sheet=sheet,
        patient=row["patient"],
        masks=tuple(locator.find(name.strip(), row.place) for name in re.split("[;|]", row["mask"]) if name.strip()),
        birads=birads_category(row["birads"]),
        device=row["device"],
    )
    if not os.path.isfile(entry.file):  # noqa: PTH113
        cause = f"there is no file '{row['file']}'" if row["file"] else "the file cell is empty"
        return replace(entry, status=Status.MISSING, detail=f"{row.place}: {cause}. Correct or delete the row.")
    if row["label"] and not entry.label:
        cure = f"Correct it, or map it with --label '{row['label']}=benign' (or malignant, or normal)."
        return replace(
            entry, status=Status.UNKNOWN_LABEL, detail=f"{row.place}: unknown label '{row['label']}'. {cure}"
        )
    if not entry.label:
        return replace(entry, detail=f"{row.place}: the label cell is empty")
    if row["birads"] and not entry.birads:
        return replace(entry, detail=f"{row.place}: '{row['birads']}' is not a BI-RADS category")
    return entry


def _one_spelling_per_source(entries: list[Entry]) -> list[Entry]:
    """`Oslo` and `OSLO` are one hospital; as two, each would be tested on a model that knows the other."""
    names = {spelling(name): name for name in sorted({entry.source for entry in entries})}
    return [replace(entry, source=names[spelling(entry.source)]) for entry in entries]


def _unlisted(entries: list[Entry], source: str) -> list[Entry]:
    listed = {file for entry in entries for file in (entry.file, *entry.masks)}
    folders = {entry.file.parent for entry in entries if entry.status != Status.MISSING}
    neighbours = sorted(file for folder in folders for file in folder.iterdir() if not is_litter(file.name))
    return [
        Entry(file, source=source, status=Status.NOT_LISTED)
        for file in neighbours
        if file not in listed and is_image(file)
    ]
