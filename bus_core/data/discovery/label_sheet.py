"""A user's own cohort, described by a sheet."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from bus_core.config import DataOptions
from bus_core.data.discovery.class_folders import Folders
from bus_core.data.discovery.files import (
    Locator,
    as_written,
    find_files,
    is_file,
    is_image,
    loose_name,
    without_address,
)
from bus_core.data.discovery.pairing import files_near, is_named_as_scan, pair_nearby
from bus_core.data.images.reading import IMAGE_SUFFIXES
from bus_core.data.listed import ListedFile, Status, files_of
from bus_core.data.masks.volumes import is_volume
from bus_core.data.sheets.boxes import read_boxes
from bus_core.data.sheets.cells import is_id, is_missing, read_numbers
from bus_core.data.sheets.columns import Columns, mark_cure, read_columns
from bus_core.data.sheets.dates import read_dates
from bus_core.data.sheets.spellings import (
    TEST,
    TRAIN,
    UNUSED,
    birads_category,
    fold_name,
    label_meanings,
    name_of_test_set,
    split_name,
)
from bus_core.errors import BusError
from bus_core.utils.text import series

RESULTS = {"predictions": "probability", "features": "glcm_entropy", "folds": "foldsplit"}
"""Our own tables, and a header of each. They list the scans too, but are no label sheets."""
MAX_PIXEL_MM = 5


def read_sheet(
    sheet: Path, options: DataOptions, files: list[Path] | None = None, need_labels: bool = True
) -> tuple[list[ListedFile], list[str], list[Columns]]:
    """A listed file for each row and for each file that no row lists, lines on how it was read, and its tables.

    `files` are all the files to account for. By default they are the files beside the listed scans.
    Without `need_labels`, the sheet needs only a `file` column.
    """
    reader, tables = _Reader(sheet), read_columns(sheet, options)
    for columns in tables:
        columns.require(["file"] if "file" in columns.used or not need_labels else ["file", "label"])
    found = [listed for columns in tables for listed in reader.read(columns)]
    has_masks = any("mask" in columns.used for columns in tables)
    scans = {listed.file for listed in found if listed.status != Status.MISSING}
    leaves = {scan.parent for scan in scans}
    taken = files_of(found)
    nearby = [file for file in (files_near(leaves) if files is None else files) if file not in taken]
    paired = {listed.file: listed for listed in pair_nearby(scans, nearby)}
    folders = Folders(sheet.parent, leaves, options)
    by_folders = not any("label" in c.used for c in tables) and len({folders.label(f) for f in leaves} - {""}) > 1
    for columns in tables if need_labels and not by_folders else ():
        columns.require(["label"])

    def completed(listed: ListedFile) -> ListedFile:
        if listed.file not in scans:
            return listed
        return replace(
            listed,
            label=folders.label(listed.file.parent) if by_folders else listed.label,
            masks=listed.masks if has_masks else paired[listed.file].masks or listed.masks,
            patient=listed.patient or folders.patient(listed.file.parent),
        )

    found = list(map(completed, found))
    taken = files_of(found)
    for file in nearby:
        status = paired[file].status if file in paired else Status.OK
        is_stray = status == Status.LONE_MASK and not has_masks and file.is_relative_to(sheet.parent)
        if file not in taken and (files is not None or file.parent in leaves or is_stray):
            found.append(ListedFile(file, status=Status.NOT_LISTED if status == Status.OK else status))
    return found, reader.lines, tables


def sheets_among(tables: list[Path], files: list[Path], options: DataOptions) -> dict[Path, int]:
    """The tables that list some of these files, with a rank: 2 for labels, 1 for only patients or a split, else 0."""
    names, stems = ({loose_name(getattr(file, part)) for file in files if tables} for part in ("name", "stem"))
    ranks: dict[Path, int] = {}

    def lists_any(columns: Columns, folder: Path) -> bool:
        listed = set(filter(None, columns.cells["file"]))
        cells = listed or {cell for row in columns.table.rows[:1000] for cell in row.cells[:100]}
        written = {loose_name(PureWindowsPath(path).name) for cell in cells for path in (cell, without_address(cell))}
        is_named = written & (names | stems if listed else names)
        return bool(is_named) or any(is_file(as_written(folder, cell)) for cell in listed)

    for sheet in tables:
        with suppress(BusError):  # it is no table
            for columns in read_columns(sheet, options, check=False):
                result = RESULTS.get(sheet.name.partition(".")[0])
                if (result and result in "".join(columns.table.headers)) or not lists_any(columns, sheet.parent):
                    continue
                # Other labels may rate something else, such as image quality. To skip patients or a split could leak.
                is_needed = bool(columns.used.keys() & {"patient", "lesion", "split", "fold"})
                has_labels = "label" in columns.used and (is_needed or label_meanings(columns.cells["label"], options))
                ranks[sheet] = max(ranks.get(sheet, 0), 2 if has_labels else int(is_needed))
    return ranks


def join_rows(found: list[ListedFile]) -> Iterator[ListedFile]:
    """Join the rows of one file, such as a row for each box. Rows with other patients or splits stay apart."""
    files = defaultdict(list)
    for row in found:
        fault = row.status not in (Status.OK, Status.NORMAL, Status.NO_LABEL) and (row.status, row.detail)
        files[row.file, fault, row.patient or row.lesion, row.source, row.split, row.fold, row.date].append(row)
    for rows in files.values():
        first = max(rows, key=lambda row: bool(row.label))
        if len(labels := sorted({row.label for row in rows} - {""})) > 1:
            detail = f"its rows say {series(labels)}. Give the scan one label"
            first = replace(first, label="", status=Status.SEVERAL_LABELS, detail=detail)
        yield replace(first, masks=tuple(dict.fromkeys(mask for row in rows for mask in row.masks)))


class _Reader:
    def __init__(self, sheet: Path) -> None:
        self.sheet, folder = sheet, sheet.parent
        self.lines: list[str] = []
        self._scans = Locator(folder, lambda: filter(is_image, find_files(folder)))
        self._annotations = Locator(
            folder, lambda: (file for file in find_files(folder) if is_volume(file) or file.suffix.lower() == ".json")
        )

    def read(self, columns: Columns) -> Iterator[ListedFile]:
        table, cells, header = columns.table, columns.cells, columns.header("split")
        boxes, box_indices, box_form = read_boxes(columns)
        self.lines.append(_description(columns, box_indices, box_form))
        splits, faults = list(map(split_name, cells["split"])), columns.faults
        try:
            dates = read_dates(cells["date"], table.name)
        except BusError as error:
            dates, faults = [None] * len(table.rows), {"date": str(error)} | faults
        sizes = _pixel_sizes(cells["pixel_size_mm"], table.name)
        # Where a sheet marks its training scans, an empty cell is not one of them.
        unmarked = UNUSED if TRAIN in splits else ""
        marks = [cell for cell, split in zip(cells["split"], splits, strict=True) if split != UNUSED]
        has_split = not all(map(is_missing, {*marks, *cells["fold"]}))

        for number, row in enumerate(table.rows):
            cell = {column: texts[number] for column, texts in cells.items()}
            if not any(cell.values()):
                continue
            given = {column: "" if is_missing(text) else text for column, text in cell.items()}
            names = [name.strip() for name in re.split("[;|]", given["mask"]) if is_id(name)]
            masks = tuple(self._find(name, row.place, mask=True) for name in names)
            box, split, fold = boxes[number], splits[number], fold_name(given["fold"])
            unread = {}
            if given["split"] and not split:
                cure = mark_cure(header) if given["split"] in ("0", "1") else "Write train, validation or test"
                cause = f"{row.place}: unknown split '{given['split']}' under '{header}'"
                unread["split"] = f"{cause}. {cure}. If it is no split, pass `--column split=`."
            if fold is None:
                unread["fold"] = f"{row.place}: '{given['fold']}' is not a fold. Write its number."
            if not box and any(not is_missing(row.cells[index]) for index in box_indices):
                unread["box"] = columns.box_question or f"{row.place}: the box is not {box_form} in pixels."
            listed = ListedFile(
                file=self._find(cell["file"], row.place),
                label=cell["label"],
                source=given["source"],
                sheet=self.sheet,
                row=row,
                patient=cell["patient"] if is_id(cell["patient"]) else "",
                lesion=given["lesion"],
                masks=masks or box,
                box=box[0] if len(box) == 1 else None,
                birads=birads_category(given["birads"]),
                device=given["device"],
                split=split or unmarked,
                test_set=name_of_test_set(cell["split"]) if split == TEST else "",
                fold=fold or "",
                split_in_sheet=has_split,
                date=dates[number],
                pixel_size_mm=sizes[number],
                faults=faults | unread,
            )
            is_note = "label" in columns.used and not cell["label"] and listed.file.suffix.lower() not in IMAGE_SUFFIXES
            if is_note and not is_file(listed.file):
                self.lines.append(f"{row.place} names no scan, and is skipped.")
                continue
            if not is_file(listed.file):
                cause = f"there is no file '{cell['file']}'" if cell["file"] else "the file cell is empty"
                detail = f"{row.place}: {cause}. Write the scan's path from the sheet's folder."
                listed = replace(listed, status=Status.MISSING, detail=detail)
            elif split == UNUSED:
                listed = replace(listed, status=Status.EXCLUDED)
            elif given["birads"] and not listed.birads:
                listed = replace(listed, detail=f"{row.place}: '{given['birads']}' is not a BI-RADS category")
            elif "box" in listed.faults and not masks:
                listed = replace(listed, detail=listed.faults["box"].rstrip("."))
            yield listed

    def _find(self, cell: str, place: str, mask: bool = False) -> Path:
        """The file that a cell means. If no file fits, the path as written, for the error message."""
        written = as_written(self.sheet.parent, cell)
        if is_file(written):
            return written
        # `a.png` is `images/a.png` in the file column, and `masks/a.png` in the mask column.
        found = self._scans.find(cell, place, lambda file: is_named_as_scan(file, self.sheet.parent) != mask)
        return found or (self._annotations.find(cell, place) if mask else None) or written


def _description(columns: Columns, box_indices: list[int], box_form: str) -> str:
    headers = columns.table.headers
    used = {column: f"'{columns.header(column)}'" for column in columns.used if column != "box_xywh"}
    if box_indices:
        used["box"] = f"'{', '.join(headers[index] for index in box_indices)}' (read as {box_form})"
    line = f"{columns.table.name}: {', '.join(f'{column} from {header}' for column, header in used.items())}."
    if unused := [headers[index] for index in columns.unused if index not in box_indices]:
        line += f" Other headers: {', '.join(unused[:20])}{', ...' if unused[20:] else '.'}"
    return line if "label" in used or not unused else f"{line} If one of them is the label, pass --column label=HEADER."


def _pixel_sizes(cells: list[str], name: str) -> list[float | None]:
    sizes = read_numbers([cell.removesuffix("mm").strip() for cell in cells], f"{name}, pixel_size_mm")
    if sizes is None or any(size < 0 or size > MAX_PIXEL_MM for size in sizes):
        raise BusError(f"{name}: pixel_size_mm must be a number of millimetres, such as 0.08. Correct or empty it.")
    return [float(size) if size > 0 else None for size in sizes]
