"""Dates as sheets hold them. Where the order of day and month is not certain, it is never guessed."""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from dateutil import parser

from bus_core.data.sheets.cells import is_missing, spelling
from bus_core.errors import BusError

TIME = r"(?:[ t,]+\d{1,2}:\d\d.*)?"
NUMERIC = re.compile(rf"(\d{{1,4}}) ?([-/.]) ?(\d{{1,2}}) ?\2 ?(\d{{1,4}}){TIME}")
EXCEL_DAY_ZERO = date(1899, 12, 30)
PLACEHOLDER = re.compile(r"[0\W]+|[9\W]+")
CURE = "Write dates as YYYY-MM-DD."


def read_dates(cells: Sequence[str], name: str) -> list[date | None]:
    """A column of dates, with None for gaps and placeholders. One date such as 31/01/2024 tells the order of all.

    >>> [str(day) for day in read_dates(["01/02/2024", "31/01/2024", "5 March 2024", ""], "date")]
    ['2024-02-01', '2024-01-31', '2024-03-05', 'None']
    """
    texts = [cell for cell in dict.fromkeys(cells) if not is_missing(cell) and not PLACEHOLDER.fullmatch(cell)]
    by_order = [{text: _date(spelling(text), order) for text in texts} for order in ("dmy", "mdy", "ymd")]
    for text in texts:
        if not any(dates[text] for dates in by_order):
            raise BusError(f"{name}: '{text}' is not a whole date. {CURE}")
    possible = [{text: real_date(day) for text, day in dates.items()} for dates in by_order if all(dates.values())]
    if not possible:
        raise BusError(f"{name}: some dates have the day first, and others the month. {CURE}")
    today = date.today()  # 31/01/24 is not in 2031
    possible = [dates for dates in possible if all(not day or day <= today for day in dates.values())] or possible
    for text in texts:
        if len(readings := sorted({str(dates[text]) for dates in possible})) > 1:
            raise BusError(f"{name}: '{text}' could be {' or '.join(readings)}. {CURE}")
    return [possible[0].get(cell) for cell in cells]


def real_date(day: date | None) -> date | None:
    """None for what programs and anonymisers write in place of a date, such as 1900-01-01 or 9999-12-31."""
    return day if day and 1904 < day.year < 2099 and day != date(1970, 1, 1) else None


def _date(text: str, order: str) -> date | None:
    try:
        if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", text):  # a date cell that has lost its format
            return EXCEL_DAY_ZERO + timedelta(int(text[:5]))
        if match := NUMERIC.fullmatch(text):
            parts = dict(zip("ymd" if len(match[1]) == 4 else order, match.group(1, 3, 4), strict=True))
            if match[2] == "." and len(match[1]) < 4 and int(match[3]) <= 12 and order != "dmy":
                return None  # with full stops, the day comes first
            year = "%Y" if len(parts["y"]) == 4 else "%y"
            return datetime.strptime("{y}-{m}-{d}".format_map(parts), f"{year}-%m-%d").date()
        if re.fullmatch(rf"\d{{8}}(\d{{6}})?{TIME}", text):
            return date.fromisoformat(text[:8])
        if not re.search("[a-z]{3}", text):
            return None
        # A part that the text lacks would be taken from the default.
        one, other = (parser.parse(text, default=datetime(2000 + n, n, n), ignoretz=True).date() for n in (1, 3))
        return one if one == other else None
    except (ValueError, OverflowError):
        return None
