"""From what is given to `bus predict` to scans: each with its masks and, if it is known, its label."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.datasets.catalogue import read_public
from bus_core.data.discovery.files import absolute, is_file, is_folder
from bus_core.data.discovery.label_sheet import read_sheet
from bus_core.data.discovery.listing import list_data, read_labels
from bus_core.data.discovery.pairing import IMAGE_WORD, ROBOFLOW, files_beside, files_near, pair_files, pair_nearby
from bus_core.data.listed import ListedFile, Status
from bus_core.data.sheets.tables import SHEET_SUFFIXES
from bus_core.errors import BusError
from bus_core.utils.folders import expanded

FEW = 30
WITHOUT_CLASS = {Status.NORMAL, Status.NO_LABEL, Status.UNKNOWN_LABEL, Status.NOT_LISTED}
SCANS = {Status.OK, Status.COPY, Status.EXCLUDED, *WITHOUT_CLASS}
"""A study leaves most of these out, but a model can score them."""


def find_scans(paths: Iterable[Path | str], options: DataOptions) -> list[ListedFile]:
    """A listed file for each file, folder's file or sheet's row: `OK` for a scan, or else the reason that it is none.

    Masks are found as in training. A file that is named is always `OK`, even if it is no image, so that it gets an
    answer. A sheet needs only a `file` column. The result keeps the order and the form of the paths.
    """
    given = [expanded(path) for path in paths]
    sheets = {path for path in given if is_file(path) and path.suffix.lower() in SHEET_SUFFIXES}
    named = _named({absolute(path) for path in given if is_file(path) and path not in sheets}, options)
    scans: dict[tuple[Path, str], ListedFile] = {}
    for path in given:
        whole = absolute(path)
        if path in sheets:
            rows = [listed for listed in read_sheet(whole, options, need_labels=False)[0] if listed.row]
            found = read_labels(rows, options)[0]
        elif is_folder(path):
            found = [replace(e, file=path / e.file.relative_to(whole)) for e in _in_folder(whole, options)]
        else:
            found = [replace(named.get(whole) or ListedFile(path), file=path, status=Status.OK)]
        for listed in found:
            # A sheet may list one scan twice, with the box of another lesion.
            key = listed.file, listed.row.place if listed.row and not listed.dataset else ""
            if listed.status in SCANS:
                scans[key] = replace(listed, status=Status.OK)
            else:
                scans.setdefault(key, listed)
    return list(scans.values())


def _in_folder(folder: Path, options: DataOptions) -> list[ListedFile]:
    """The files of a folder, as a study lists them. Masks may also lie beside the folder."""
    listing, outside = list_data(folder, options, need_labels=False, to_score=True), files_beside(folder)
    found = [listed for listed in listing.images + listing.other_files if listed.file.is_relative_to(folder)]
    bare = {listed.file for listed in found if listed.status in SCANS and not listed.masks and not listed.dataset}
    masks = {listed.file: listed.masks for listed in pair_nearby(bare, outside) if listed.masks} if outside else {}
    return [replace(e, masks=masks.get(e.file, e.masks)) for e in sorted(found, key=lambda listed: listed.file)]


def _named(files: set[Path], options: DataOptions) -> dict[Path, ListedFile]:
    by_folder = defaultdict(set)
    for file in files:
        by_folder[file.parent].add(file)
    found: dict[Path, ListedFile] = {}
    for folder, scans in by_folder.items():
        nearby = files_near([folder])
        related = _related(scans, nearby) if len(scans) < FEW < len(nearby) else nearby
        # `*.png` names the masks too. They are paired all the same.
        paired = pair_nearby(scans, related) + pair_files([file for file in related if file.parent == folder], folder)
        found |= {listed.file: ListedFile(listed.file, masks=listed.masks) for listed in paired if listed.masks}
        with suppress(BusError):  # a dataset's table may be damaged
            found |= {listed.file: listed for listed in read_labels(read_public(nearby), options)[0]}
    return found


def _related(scans: set[Path], files: list[Path]) -> list[Path]:
    """The files that could be masks of a few scans, so that the rest of a large folder is not opened."""
    names = {match[1] if (match := ROBOFLOW.fullmatch(scan.stem)) else IMAGE_WORD.sub("", scan.stem) for scan in scans}
    stems = Counter(file.stem for file in files)
    return [
        file
        for file in files
        if any(name.casefold() in file.name.casefold() for name in names)
        or (file.suffix.lower() == ".json" and stems[file.stem] == 1)  # COCO; LabelMe's lie beside their scans
    ]
