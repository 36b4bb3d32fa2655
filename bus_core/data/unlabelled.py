"""From what is given to `bus predict` to scans: each with its masks and, if it is known, its label."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.entry import Entry, Status, files_of
from bus_core.data.io.files import absolute, find_files, is_file, is_folder
from bus_core.data.io.sheets import SHEET_SUFFIXES
from bus_core.data.sources.catalogue import read_public
from bus_core.data.sources.class_folders import read_class_folders
from bus_core.data.sources.labels import read_labels
from bus_core.data.sources.listing import list_data
from bus_core.data.sources.pairing import ROBOFLOW, files_near, pair_files, pair_nearby
from bus_core.data.sources.sheet import read_sheet
from bus_core.errors import BusError
from bus_core.utils.folders import expanded

FEW = 30
SCANS = (
    Status.OK,
    Status.COPY,
    Status.NORMAL,
    Status.NO_LABEL,
    Status.UNKNOWN_LABEL,
    Status.NOT_LISTED,
    Status.EXCLUDED,
)


def find_scans(paths: Iterable[Path | str], options: DataOptions) -> list[Entry]:
    """An entry for each file, folder's file or sheet's row: `OK` for a scan, or else the reason that it is none.

    Masks are found as in training. A file that is named is always `OK`, even if it is no image, so that it gets an
    answer. A sheet needs only a `file` column. The entries keep the order of the paths, and their form.
    """
    given = [expanded(path) for path in paths]
    sheets = {path for path in given if is_file(path) and path.suffix.lower() in SHEET_SUFFIXES}
    named = _named({absolute(path) for path in given if is_file(path) and path not in sheets}, options)
    entries: dict[tuple[Path, str], Entry] = {}
    for path in given:
        whole = absolute(path)
        if path in sheets:
            rows = [entry for entry in read_sheet(whole, options, required=("file",))[0] if entry.row]
            found = read_labels(rows, options)[0]
        elif is_folder(path):
            found = [replace(e, file=path / e.file.relative_to(whole)) for e in _in_folder(whole, options)]
        else:
            found = [replace(named.get(whole) or Entry(path), file=path, status=Status.OK)]
        for entry in found:
            # A sheet may list one scan twice, with the box of another lesion.
            key = entry.file, entry.row.place if entry.row and not entry.dataset else ""
            if entry.status in SCANS:
                entries[key] = replace(entry, status=Status.OK)
            else:
                entries.setdefault(key, entry)
    return list(entries.values())


def _in_folder(folder: Path, options: DataOptions) -> list[Entry]:
    """The folder may be only the `images/` of a dataset, so tables and masks are looked for beside it too."""
    files = find_files(folder)
    outside = [file for file in files_near([folder]) if not file.is_relative_to(folder)]
    public = read_public(files + outside)
    taken = files_of(public)
    entries = read_labels(public + read_class_folders(folder, [f for f in files if f not in taken], options), options)[
        0
    ]
    if not public and any(file.suffix.lower() in SHEET_SUFFIXES for file in files):
        with suppress(BusError):  # the scans can be scored without their sheet
            listing = list_data([str(folder)], options)
            entries = listing.entries + listing.other_files
    entries = [entry for entry in entries if entry.file.is_relative_to(folder)]
    bare = {entry.file for entry in entries if entry.status in SCANS and not entry.masks and not entry.dataset}
    masks = {entry.file: entry.masks for entry in pair_nearby(bare, outside) if entry.masks} if outside else {}
    return [replace(e, masks=masks.get(e.file, e.masks)) for e in sorted(entries, key=lambda entry: entry.file)]


def _named(files: set[Path], options: DataOptions) -> dict[Path, Entry]:
    by_folder = defaultdict(set)
    for file in files:
        by_folder[file.parent].add(file)
    entries: dict[Path, Entry] = {}
    for folder, scans in by_folder.items():
        nearby = files_near([folder])
        related = _related(scans, nearby) if len(scans) < FEW < len(nearby) else nearby
        # `*.png` names the masks too. They are paired all the same.
        paired = pair_nearby(scans, related) + pair_files([file for file in related if file.parent == folder], folder)
        entries |= {entry.file: Entry(entry.file, masks=entry.masks) for entry in paired if entry.masks}
        with suppress(BusError):  # a dataset's table may be damaged
            entries |= {entry.file: entry for entry in read_labels(read_public(nearby), options)[0]}
    return entries


def _related(scans: set[Path], files: list[Path]) -> list[Path]:
    """The files that could be masks of a few scans, so that the rest of a large folder is not opened."""
    names = {match[1] if (match := ROBOFLOW.fullmatch(scan.stem)) else scan.stem for scan in scans}
    stems = Counter(file.stem for file in files)
    return [
        file
        for file in files
        if any(name.casefold() in file.name.casefold() for name in names)
        or (file.suffix.lower() == ".json" and stems[file.stem] == 1)  # COCO; LabelMe's lie beside their scans
    ]
