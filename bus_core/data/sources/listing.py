"""From what the user typed after `--data` to entries: the demo, a dataset's name, a folder or a sheet."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bus_core.data.demo import DEMO, demo_sheet
from bus_core.data.entry import Entry, Status
from bus_core.data.fetch import fetch
from bus_core.data.io.files import SHEET_SUFFIXES, find_files, is_image
from bus_core.data.io.sheets import NoHeader
from bus_core.data.sources.catalogue import DATASETS
from bus_core.data.sources.class_folders import read_class_folders
from bus_core.data.sources.dataset import Files
from bus_core.data.sources.sheet import read_sheet
from bus_core.errors import BusError

RESULTS = {"predictions": b"probability", "features": b"glcm_entropy"}


def list_entries(data: Sequence[str], columns: Mapping[str, str], labels: Mapping[str, str]) -> list[Entry]:
    if not data:
        raise BusError("No data was given. Name a dataset, a folder or a sheet, or use demo.")
    entries = list(dict.fromkeys(entry for item in data for entry in _read(item, columns, labels)))
    # One sheet's unlisted image may well be in another.
    listed = _files_of(entry for entry in entries if entry.status != Status.NOT_LISTED)
    return [entry for entry in entries if entry.status != Status.NOT_LISTED or entry.file not in listed]


def _read(item: str, columns: Mapping[str, str], labels: Mapping[str, str]) -> list[Entry]:
    if item == DEMO:
        return [replace(entry, dataset=DEMO) for entry in read_sheet(demo_sheet(), {}, {})]
    path = Path(os.path.abspath(Path(item).expanduser()))  # noqa: PTH100 (a link keeps the name it was given)
    if item and path.is_dir():
        return _read_folder(path, columns, labels)
    if item.lower() in DATASETS:
        return _read_folder(fetch(item.lower()), {}, {})
    if not path.is_file():
        raise BusError(
            f"'{item}' is not a folder, a sheet or a dataset. Check the path, "
            f"or choose from: {DEMO}, {', '.join(DATASETS)}."
        )
    if path.suffix.lower() not in {*SHEET_SUFFIXES, ".txt"}:
        raise BusError(f"{item} is not a .csv or .xlsx sheet. Give a sheet or a folder; unpack an archive first.")
    entries = read_sheet(path, columns, labels)
    if not entries:
        raise BusError(f"{item} has no rows under its header. Add a row for each scan.")
    return entries


def _read_folder(folder: Path, columns: Mapping[str, str], labels: Mapping[str, str]) -> list[Entry]:
    """Public datasets take their files first; the rest is the user's own."""
    files = Files(find_files(folder))
    entries = [
        replace(entry, source=name, dataset=name) for name, dataset in DATASETS.items() for entry in dataset.read(files)
    ]
    taken = _files_of(entries)
    images = [file for file in files.paths if file not in taken and is_image(file)]
    if not entries and not images:
        raise BusError(
            f"{folder} holds no PNG, JPEG, BMP, TIFF or DICOM image. Check the path; unpack an archive first."
        )
    if entries:
        return entries + list(read_class_folders(folder, images, labels))
    sheets = [file for file in files.paths if file.suffix.lower() in SHEET_SUFFIXES and not _is_result(file)]
    return _read_own(folder, images, sheets, columns, labels)


def _read_own(
    folder: Path, images: list[Path], sheets: list[Path], columns: Mapping[str, str], labels: Mapping[str, str]
) -> list[Entry]:
    """A label sheet wins over the names of folders, since it may know the patients."""
    readings, refusals = {}, []
    for sheet in sheets:
        try:
            readings[sheet] = read_sheet(sheet, columns, labels)
        except NoHeader as refusal:
            refusals.append(refusal)
    if len(readings) > 1:
        names = ", ".join(str(sheet.relative_to(folder)) for sheet in readings)
        raise BusError(f"{folder} holds several label sheets ({names}). Give each one that you mean, not the folder.")
    for entries in readings.values():
        listed = _files_of(entries)
        return entries + [
            Entry(file, source=folder.name, status=Status.NOT_LISTED) for file in images if file not in listed
        ]
    entries = list(read_class_folders(folder, images, labels))
    if refusals and (columns or not any(entry.label for entry in entries)):
        raise refusals[0]
    return entries


def _is_result(sheet: Path) -> bool:
    """These tables have `file` and `label` too, and are no label sheets even after someone has edited them."""
    if not (header := RESULTS.get(sheet.name.partition(".")[0])):
        return False
    with sheet.open("rb") as stream:
        return header in stream.readline()


def _files_of(entries: Iterable[Entry]) -> set[Path]:
    return {file for entry in entries for file in (entry.file, *entry.masks, *entry.companions)}
