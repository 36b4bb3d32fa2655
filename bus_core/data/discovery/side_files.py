"""Lists and second sheets that may hold the split or the patients of the scans. They are asked about, never obeyed."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.listed import ListedFile
from bus_core.data.sheets.cells import is_id, words
from bus_core.data.sheets.columns import EXPECTED, Columns
from bus_core.data.sheets.spellings import TRAIN, UNUSED, split_in_title, split_name
from bus_core.data.sheets.tables import SHEET_SUFFIXES, Table, read_tables, read_text
from bus_core.errors import BusError

LIST_SUFFIXES = {".txt", ".lst", ".list", ".json"}
SPLIT_FOLDER = re.compile(r"splits?|lists?|imagesets")
OUR_SCORES = {"file", "decision", "remarks"}
"""Headers of the table that `bus predict` writes."""
MAX_TABLE_BYTES = 5_000_000
"""A larger table holds embeddings, and is slow to read."""
QUESTION = (
    "The {0} of each scan may be in {1}, which is not read. Copy it into a `{0}` column of the label sheet, or of the "
    "scans.csv that `bus inspect --column {0}=` writes. To go without it, pass `--column {0}=`."
)


def check_side_files(
    found: list[ListedFile], files: Iterable[Path], read: Collection[Table], options: DataOptions
) -> list[ListedFile]:
    """Stop if one of `files` has patients that the scans lack. A split that they lack becomes a fault of each scan.

    `read` are the tables that describe the scans. Their workbooks may have further worksheets.
    """
    lacking = {name for name in ("split", "patient") if all(getattr(listed, name) in ("", UNUSED) for listed in found)}
    lacking, stems = lacking - options.columns.keys(), {listed.file.stem for listed in found}
    # A label sheet that was not given is another description of the scans. Beside a public dataset, none is looked for.
    is_public = any(listed.dataset for listed in found)
    for column, name, text in _offers((file for file in files if lacking and file.stem not in stems), read, is_public):
        written = _tokens(text)
        is_there = [_tokens(stem) <= written for stem in stems]
        owners = {owner for listed in found for owner in (listed.patient, listed.file.parent.name) if owner}
        owners -= {owner for owner in owners if owner.casefold() in map(str.casefold, (*options.classes, "normal"))}
        if column not in lacking or not (any(is_there) or any(_tokens(owner) <= written for owner in owners)):
            continue
        if column == "patient":
            raise BusError(QUESTION.format(column, name))
        if not (split_in_title(name) == TRAIN and all(is_there)):
            fault = {column: QUESTION.format(column, name)}
            found = [replace(listed, split_in_sheet=True, faults={**fault, **listed.faults}) for listed in found]
    return found


def _offers(files: Iterable[Path], read: Collection[Table], with_labels: bool) -> Iterator[tuple[str, str, str]]:
    """`split` or `patient`, with the name and the text of a list or a table that may give it."""
    for file in files:
        with suppress(BusError, OSError):  # it holds no text
            if file.suffix.lower() in LIST_SUFFIXES and _names_a_split(file.stem):
                yield "split", *read_text(file)
            is_sheet = file.suffix.lower() in SHEET_SUFFIXES and file.stat().st_size < MAX_TABLE_BYTES
            for table in read_tables(file, EXPECTED, check=False) if is_sheet else ():
                if table in read or set(table.headers) >= OUR_SCORES:
                    continue
                cells = Columns(table, DataOptions()).cells
                if with_labels or not (any(cells["file"]) and any(cells["label"])):
                    text = " ".join([*table.headers, *(cell for row in table.rows for cell in row.cells)])
                    if any(map(is_id, cells["patient"])) and any(cells["file"]):
                        yield "patient", table.name, text
                    if any(map(split_name, cells["split"])) or _names_a_split(_title(table, file, read)):
                        yield "split", table.name, text


def _title(table: Table, file: Path, read: Collection[Table]) -> str:
    """The name of the label sheet's own workbook says nothing about its other worksheets."""
    is_ours = any(own.name.startswith(f"{file.name}, ") for own in read)
    return table.name.removeprefix(file.name) if is_ours else table.name


def _names_a_split(name: str) -> bool:
    return any(split_in_title(word) or word in ("split", "splits") for word in words(name).split())


def _tokens(text: str) -> set[str]:
    return {token.lstrip("0") for token in re.findall(r"[^\W_]+", text.casefold())}
