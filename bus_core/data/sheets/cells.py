"""The text of a sheet's cells: how it is compared, when it is missing, and what number or patient id it holds."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from bus_core.errors import BusError

MISSING = re.compile(
    r"|[-?]+|<?na>?|n[/.] ?a|nan|nat|null|\\n|missing|unknown|not available"
    r"|#(n/a|nv|name\?|(value|wert|ref|num|null|div/0)!)"
)
PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?\s*")
PLACEHOLDER = re.compile(r"none|no[ _-]?(id|name)|anon(ym(ous|i[sz]ed))?|de-?identified|removed|redacted")
ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+|\d[.,]\d+e\d+|[1-9]\d{5}0{6,}")


def tidy(cell: str) -> str:
    """The cell without stray spaces, invisible marks, or the `="007"` that keeps zeros in Excel."""
    visible = re.sub("[\ufeff\u200b\u200e\u200f\u00ad\u2060]", "", unicodedata.normalize("NFC", cell))
    return re.sub(r'^="(.*)"$', r"\1", " ".join(visible.split()))


@lru_cache(2**12)
def spelling(value: str) -> str:
    """For comparing values: without letter case, width, curly marks, stray spaces, a full stop, or a float's `.0`."""
    folded = " ".join(unicodedata.normalize("NFKC", value).casefold().translate(PUNCTUATION).split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded).rstrip(".")


def plain(header: str) -> str:
    """For comparing headers: `Patient ID`, `patient_id` and `PATIENT-ID` are one."""
    return re.sub(r"[\W_]+", "", spelling(header))


def words(header: str) -> str:
    """The words of a header or a file name: `isTest`, `IS_TEST` and `is-test2` give `is test`."""
    return " ".join(re.findall(r"[^\W\d_]+", spelling(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds a usual mark for a missing value, such as `NA`, `#N/A` or `-`."""
    return bool(MISSING.fullmatch(spelling(cell)))


def read_numbers(cells: Sequence[str], name: str) -> np.ndarray | None:
    """A column as floats, with NaN for gaps, or None if some cell is text. `name` is for the error message.

    >>> read_numbers(["0,5", "NA", "1.234,5", "12%"], "size").tolist()
    [0.5, nan, 1234.5, 0.12]
    """
    with suppress(ValueError):
        return np.array(cells, float)
    with_comma = [cell for cell in cells if "," in cell]
    thousands = bool(with_comma) and all(map(THOUSANDS.fullmatch, with_comma))
    try:
        numbers = np.array([_number(cell, thousands) for cell in cells], float)
    except ValueError:
        return None
    if thousands and not any("." in cell or cell.count(",") > 1 for cell in cells):
        raise BusError(
            f"{name}: the comma in '{with_comma[0]}' could mark decimals or thousands. "
            "Write the numbers with a decimal point and no other mark."
        )
    return numbers


def _number(cell: str, thousands: bool) -> float:
    text = cell
    if "," in cell:
        text = cell.replace(",", "") if thousands else cell.replace(".", "").replace(",", ".")
    try:
        return float(text)
    except ValueError:
        if is_missing(tidy(cell)) or spelling(cell) == "none":
            return math.nan
        text = re.sub(r"(?<=\d)[ '](?=\d{3}\b)|^'", "", spelling(tidy(text)))
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def is_id(cell: str) -> bool:
    """False for a gap, and for what an anonymiser writes in place of an id."""
    return not is_missing(cell) and not PLACEHOLDER.fullmatch(spelling(cell))


def is_rounded(patient: str) -> bool:
    """Whether a spreadsheet has cut a long number to a few digits, as in `2.02401E+13` or `20240100000000`."""
    return bool(ROUNDED.fullmatch(spelling(patient)))


@lru_cache(2**17)
def patient_key(patient: str, dataset: str = "") -> str:
    """The id in its dataset's namespace, without the leading zeros that a spreadsheet drops.

    >>> patient_key("00120"), patient_key("P007", "demo"), patient_key("")
    ('/120', 'demo/p7', '')
    """
    return dataset + "/" + re.sub(r"^(\D*)0+(?=\d)", r"\1", spelling(patient).lstrip("'")) if patient else ""
