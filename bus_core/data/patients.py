"""Patient ids: when two are the same, when one is none, and when they only count a site's patients."""

import re
from collections.abc import Iterable
from functools import lru_cache

from bus_core.data.cells import is_missing, spelling

PLACEHOLDER = re.compile(r"none|no[ _-]?(id|name)|anon(ym(ous|i[sz]ed))?|de-?identified|removed|redacted")
ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+|\d[.,]\d+e\d+|[1-9]\d{5}0{6,}")
COUNTED = re.compile(r"/(?:p|pt|pat|patient|case|id|s|sub|subject)?[ _#-]?(\d{1,5})")
MIN_RUNNING = 5
MIN_DENSITY = 0.8
TWO_SITES = "If these are different sites, name them in a `source` column, or give each site's ids a prefix."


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


def running_number(key: str) -> int | None:
    """The 7 of the keys of `7`, `P007` or `case 7`; None for an id of another form, or of a public dataset."""
    return int(match[1]) if (match := COUNTED.fullmatch(key)) else None


def are_running_numbers(keys: Iterable[str]) -> bool:
    """Whether these keys count patients 1, 2, 3 and so on, with few gaps. Any other site may do the same."""
    found = {running_number(key) for key in keys}
    numbers = {number for number in found if number is not None}
    return found == numbers and len(numbers) >= max(MIN_RUNNING, MIN_DENSITY * max(numbers, default=0))
