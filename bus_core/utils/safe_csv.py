"""CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import TextIO

import pandas as pd

FORMULA = re.compile(r"\t|\s*[=+\-@]")


def as_text(cell: object) -> object:
    """An apostrophe in front makes a spreadsheet show `=1+1` and not compute it."""
    if not isinstance(cell, str):
        return cell
    # The csv module leaves a lone carriage return unquoted, and it would start a new row.
    text = cell.replace("\r", "\n")
    return f"'{text}" if FORMULA.match(text) else text


def _guarded(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    # Long tables repeat few values and nearly always hold no formula.
    suspects = column if column.dtype == object else column.unique()
    if all(as_text(cell) == cell for cell in suspects if isinstance(cell, str)):
        return column
    return column.astype(object).map(as_text)


def write_csv(frame: pd.DataFrame, path_or_stream: Path | str | TextIO) -> None:
    """Write UTF-8 without the index. Numbers, negative ones too, stay numbers."""
    safe = pd.DataFrame({as_text(name): _guarded(column) for name, column in frame.items()})
    if isinstance(path_or_stream, Path | str):
        Path(path_or_stream).parent.mkdir(parents=True, exist_ok=True)
    safe.to_csv(path_or_stream, index=False, lineterminator="\n", errors="backslashreplace")
