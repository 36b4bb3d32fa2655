"""A user's own cohort, described by a sheet."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.discovery.class_folders import Folders
from bus_core.data.discovery.files import Locator, as_written, find_files, is_file, is_image
from bus_core.data.discovery.pairing import files_near, is_named_as_scan, pair_nearby, status_by_suffix
from bus_core.data.images.reading import IMAGE_SUFFIXES
from bus_core.data.listed import ListedFile, Status, files_of
from bus_core.data.masks.volumes import is_volume
from bus_core.data.sheets.cells import is_id, is_missing, plain, spelling
from bus_core.data.sheets.columns import (
    REQUIRED,
    choose_columns,
    column_options,
    holds_split,
    likely_headers,
    read_boxes,
    read_label_tables,
    refuse_unused_patients,
)
from bus_core.data.sheets.dates import read_dates
from bus_core.data.sheets.spellings import HEADERS, TRAIN, UNUSED, birads_category, fold_name, split_names
from bus_core.data.sheets.tables import Table
from bus_core.errors import BusError


def read_sheet(
    sheet: Path, options: DataOptions, files: list[Path] | None = None, labelled: bool = True
) -> tuple[list[ListedFile], list[str]]:
    """A listed file for each row and for each file that no row lists, and lines that say how the columns were read.

    `files` are all the files to account for. By default they are the files beside the listed scans.
    Without `labelled`, the sheet needs only a `file` column.
    """
    reader = _Reader(sheet, options, needs_patients=labelled)
    tables = read_label_tables(sheet, options.columns, REQUIRED if labelled else ["file"])
    found = [listed for table in tables for listed in reader.read(table)]
    scans = {listed.file for listed in found if listed.status != Status.MISSING}
    leaves = {scan.parent for scan in scans}
    taken = files_of(found)
    nearby = [file for file in (files_near(leaves) if files is None else files) if file not in taken]
    paired = {listed.file: listed for listed in pair_nearby(scans, nearby)}
    folders = Folders(sheet.parent, leaves, options)

    def completed(listed: ListedFile) -> ListedFile:
        if listed.file not in scans:
            return listed
        return replace(
            listed,
            masks=listed.masks if reader.has_masks else paired[listed.file].masks or listed.masks,
            patient=listed.patient or folders.patient(listed.file.parent),
            split=listed.split if listed.split_in_sheet else folders.split(listed.file.parent),
        )

    found = list(map(completed, found))
    taken = files_of(found)
    for file in nearby:
        if file not in taken and (files is not None or file.parent in leaves):
            status = paired[file].status if file in paired else Status.OK
            found.append(ListedFile(file, status=Status.NOT_LISTED if status == Status.OK else status))
    return found, reader.lines


class _Reader:
    def __init__(self, sheet: Path, options: DataOptions, needs_patients: bool) -> None:
        self.sheet, self.options = sheet, options
        self.needs_patients = needs_patients and not options.patient_folders and "patient" not in options.columns
        self.lines: list[str] = []
        self.has_masks = False
        folder = sheet.parent
        self._scans = Locator(folder, lambda: filter(is_image, find_files(folder)))
        self._annotations = Locator(
            folder, lambda: (file for file in find_files(folder) if is_volume(file) or file.suffix.lower() == ".json")
        )

    def read(self, table: Table) -> Iterator[ListedFile]:
        index, faults = choose_columns(table, self.options, self._find_quietly)
        if self.needs_patients and "patient" not in index:
            refuse_unused_patients(table)
        cells = {name: table.column(index[name]) if name in index else [""] * len(table.rows) for name in HEADERS}
        boxes, box_indices, box_form = read_boxes(table, index.get("box"))
        self._describe(table, index, box_indices, box_form)
        self.has_masks |= "mask" in index
        try:
            dates = read_dates(cells["date"], table.name)
        except BusError as error:
            dates, faults = [None] * len(table.rows), {"date": str(error)} | faults
        # Where a sheet marks its training scans, an empty cell is not one of them.
        splits = split_names(cells["split"])
        split_header = table.headers[index["split"]] if "split" in index else ""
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
            listed = ListedFile(
                file=self._find(cell["file"], row.place),
                label=cell["label"],
                source=given["source"],
                sheet=self.sheet,
                row=row,
                patient=cell["patient"] if is_id(cell["patient"]) else "",
                lesion=given["lesion"],
                masks=masks or ((box,) if box else ()),
                box=box,
                birads=birads_category(given["birads"]),
                device=given["device"],
                split=split or unmarked,
                fold=fold or "",
                split_in_sheet=has_split,
                date=dates[number],
                faults=faults | _split_faults(row.place, split_header, given, split, fold),
            )
            if not box and any(not is_missing(row.cells[index]) for index in box_indices):
                fault = f"{row.place}: the box is not {box_form} in pixels."
                listed = replace(listed, faults={**listed.faults, "box": fault})
            if not is_file(listed.file) and _is_footer(cell, labelled="label" in index):
                self.lines.append(f"{row.place} names no scan, and is skipped.")
                continue
            if not is_file(listed.file):
                cause = f"there is no file '{cell['file']}'" if cell["file"] else "the file cell is empty"
                detail = f"{row.place}: {cause}. Correct or delete the row."
                listed = replace(listed, status=Status.MISSING, detail=detail)
            elif status := status_by_suffix(listed.file):
                listed = replace(listed, status=status)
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

    def _find_quietly(self, cell: str) -> Path | None:
        with suppress(BusError):
            return file if is_file(file := self._find(cell, "", mask=True)) else None
        return None

    def _describe(self, table: Table, index: dict[str, int], box_indices: list[int], box_form: str) -> None:
        used = {column: f"'{table.headers[number]}'" for column, number in index.items()}
        if box_indices:
            used["box"] = f"'{', '.join(table.headers[number] for number in box_indices)}' (read as {box_form})"
        taken = {*index.values(), *box_indices}
        unused = [header for number, header in enumerate(table.headers) if header and number not in taken]
        line = f"{table.name}: {', '.join(f'{column} from {header}' for column, header in used.items())}."
        if unused:
            line += f" Other headers: {', '.join(unused[:20])}{', ...' if unused[20:] else '.'}"
        if likely := likely_headers(unused, [name for name in HEADERS if name not in used | self.options.columns]):
            line += f" Did you mean {column_options(likely)}?"
        for number, header in enumerate(table.headers):
            if number not in taken and holds_split(table.column(number)):
                line += f" '{header}' marks training and test scans, and is not used."
        self.lines.append(line)


def _is_footer(cell: dict[str, str], labelled: bool) -> bool:
    """A row of totals, or a note under the table."""
    if plain(cell["file"]) in ("total", "totals", "grandtotal", "sum"):
        return True
    return labelled and not cell["label"] and Path(cell["file"]).suffix.lower() not in IMAGE_SUFFIXES


def _split_faults(place: str, header: str, given: dict[str, str], split: str, fold: str | None) -> dict[str, str]:
    faults, other = {}, "or split the scans anew with --protocol cv."
    if given["split"] and not split:
        numbered = "For numbered folds use --column fold=HEADER. " if spelling(given["split"]).isdecimal() else ""
        faults["split"] = (
            f"{place}: unknown split '{given['split']}' under '{header}'. {numbered}Write train, validation or test, "
            f"ignore the column with `--column split=`, {other}"
        )
    if fold is None:
        faults["fold"] = f"{place}: '{given['fold']}' is not a fold. Write its number, {other}"
    return faults
