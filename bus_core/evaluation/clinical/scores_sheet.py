"""Reading `--scores`: which columns of a sheet are scores, and what their cells mean.

Scores are stored on the tracking server. So a column is used only if both its header and its values fit a score.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from bus_core.data.cells import plain, read_numbers, spelling
from bus_core.data.cohort import Cohort
from bus_core.data.scan_sheet import read_scan_sheet
from bus_core.data.sources.labels import WORDS
from bus_core.data.sources.spellings import HEADERS, birads_category
from bus_core.errors import BusError
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.comparators import OTHER_RUN
from bus_core.results.comparison import ENTRY
from bus_core.utils.progress import say
from bus_core.utils.text import count, series

PRIVATE = re.compile(r"\b(id|uid|mrn|accession|age|alter|edad|idade|wiek|dob|birth\w*|born|date|datum|sex|gender)\b")
"""A header with one of these words is never a score."""
NO_SCORE = re.compile(
    r"\b((?<!yes )no|nr|number|row|index|name|pat|patient|subject|case|study|exam|lesion|fold|years?|month|day|time"
    r"|size|mm|cm|diameter|width|height|depth|weight|bmi|side|view|group|label|truth|histo\w*|patho\w*"
    r"|comments?|notes?|remarks?|unfamiliar)\b"
)
"""Nor is one with one of these, unless it has a word of SCORE too."""
SCORE = re.compile(
    r"score|logit|likelihood|predict|bi ?rads|^r$"
    r"|\b(probs?\b|proba(b|s?\b)|rating|risk|reader|radiologist|model|call|rater|observer|dr\b)"
)
MAX_RATING = 10
CALLS = [["0", "no", "n", "false", "negative", "neg"], ["1", "yes", "y", "true", "positive", "pos"]]


def read_scores(file: Path, cohort: Cohort) -> pd.DataFrame:
    """Scans by comparators, higher for the positive class, with NaN for gaps. Calls are 0 and 1."""
    sheet = read_scan_sheet(file, cohort, by=(*ENTRY, "fold"))
    if {*ENTRY, "probability"} <= set(sheet.columns):
        scores = sheet = _by_entry(sheet, file, cohort)
    elif sheet.index.has_duplicates:
        raise BusError(f"{file.name} has several rows for one scan. Give each reader or model a column.")
    else:
        columns = {name: _column(sheet[name].dropna(), file, cohort) for name in sheet}
        scores = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
    if scores.empty:
        raise BusError(
            f"{file.name} has no column of scores for these scans (its columns: {series(sheet.columns) or 'none'}). "
            "Give probabilities, ratings, BI-RADS categories or yes and no, under a header such as `reader 1 score`."
        )
    used = [f"{name} ({count(scans, 'scan')})" for name, scans in scores.count().items()]
    say(f"Comparing with {series(used, 20)}.")
    if unused := [name for name in sheet if name not in scores]:
        say(f"Not used from {file.name}: {series(unused, 20)}. A header with `score` marks a column as one.")
    # A column of BI-RADS stands in for the label sheet's only if that has none.
    own = "{} (scores)" if any(scan.birads for scan in cohort.scans) else birads.NAME
    return scores.rename(columns=lambda name: own.format(name) if plain(name) == birads.NAME else name)


def _by_entry(rows: pd.DataFrame, file: Path, cohort: Cohort) -> pd.DataFrame:
    """The `predictions.csv` of another run, with a column for each of its entries that read no test label."""
    if "leaks" in rows:
        rows = rows[rows["leaks"].astype(str).str.lower() != "true"]
    rows = rows.dropna(subset="probability")
    probabilities = _numbers(rows["probability"])
    _refuse_unread(rows["probability"], probabilities.isna(), "a number", file, cohort)
    encoders, heads, contexts = (rows[name].astype(str) for name in ENTRY)
    names = encoders + " with " + heads.mask(contexts != "single", heads + "/" + contexts) + OTHER_RUN
    return pd.DataFrame({name: own.groupby(level=0).mean() for name, own in probabilities.groupby(names.to_numpy())})


def _column(cells: pd.Series, file: Path, cohort: Cohort) -> pd.Series | None:
    """The scores in a column without gaps, or None if it holds something else."""
    header = str(cells.name)
    words = re.sub(r"[\W\d_]+", " ", spelling(re.sub("(?<=[a-z])(?=[A-Z])", " ", header))).strip()
    known = {plain(name): column for column, names in HEADERS.items() for name in names}.get(plain(header))
    declared = bool(SCORE.search(words))
    if cells.empty or known not in (None, birads.NAME) or PRIVATE.search(words):
        return None
    if NO_SCORE.search(words) and not declared:
        return None

    texts = cells.astype(str).map(spelling)
    patients = {scan.id: scan.patient for scan in cohort.scans}
    if _numbers(cells).eq(pd.to_numeric(cells.index.map(patients), errors="coerce")).mean() > 0.9:
        return None
    numbers, categories = _numbers(cells), texts.map(birads_category).replace("", None)
    # In the label sheet, yes and no may as well be `smoker`, and 1 to 3 a grade.
    is_probability = numbers.between(0, 1).all() and numbers.nunique() > MAX_RATING
    if header in cohort.headers and not (declared or is_probability):
        return None
    readings = {"a number": numbers, "yes or no": texts.map(_calls(cohort)), "a BI-RADS category": categories}
    kind = max(readings, key=lambda kind: readings[kind].count())
    if readings[kind].count() < (1 if declared and not NO_SCORE.search(words) else len(cells) / 2):
        return None
    if kind == "a number" and not (numbers.abs().max() <= 1000 if declared else _fits_a_scale(numbers, cohort)):
        return None
    _refuse_unread(cells, readings[kind].isna(), kind, file, cohort)

    if categories.notna().all() and (kind == "a BI-RADS category" or _is_birads(words, numbers)):
        own = {scan.id: scan.birads for scan in cohort.scans}
        return None if known and categories.eq(cells.index.map(own)).all() else categories.map(birads.SCORES)
    scores = readings[kind].astype(float)
    if set(scores) == {1, 2}:
        scores -= 1
    labels = {scan.id: scan.label for scan in cohort.scans}
    if not declared and len(scores) == len(labels) and scores.eq(scores.index.map(labels)).all():
        return None
    return scores / 100 if scores.min() >= 0 and 50 < scores.max() <= 100 else scores


def _numbers(cells: pd.Series) -> pd.Series:
    """NaN for a cell that is no finite number."""
    if not pd.api.types.is_numeric_dtype(cells):
        read = (read_numbers([cell.replace(",", ".")], str(cells.name)) for cell in cells)
        cells = pd.Series([np.nan if one is None else one[0] for one in read], cells.index)
    return cells.astype(float).replace([np.inf, -np.inf], np.nan)


def _calls(cohort: Cohort) -> dict[str, int]:
    calls = {word: call for call, name in enumerate(cohort.facts.classes) for word in [*CALLS[call], spelling(name)]}
    return {word: calls[name] for word, name in WORDS.items() if name in calls} | calls


def _fits_a_scale(numbers: pd.Series, cohort: Cohort) -> bool:
    """Probabilities, logits, ratings and percentages reach down to low values. Ages, dates and ids do not,
    unless they count the rows or the patients."""
    numbers = numbers.dropna()
    patients = len({scan.group for scan in cohort.scans if scan.id in numbers.index})
    counts = (numbers % 1 == 0).all() and numbers.nunique() > max(MAX_RATING + 1, 0.9 * patients)
    return bool(numbers.quantile(0.1) <= MAX_RATING and numbers.abs().max() <= 100 and not counts)


def _is_birads(header: str, numbers: pd.Series) -> bool:
    """Of whole numbers from 0 to 6. Other scales use their 1, which in BI-RADS means that there is no lesion."""
    if numbers.max() <= 1:
        return False
    return birads.NAME in plain(header) or (numbers.nunique() > 2 and 1 not in set(numbers))


def _refuse_unread(cells: pd.Series, unread: pd.Series, kind: str, file: Path, cohort: Cohort) -> None:
    for scan, cell in cells[unread].items():
        image = next(own.file.name for own in cohort.scans if own.id == scan)
        raise BusError(
            f"{file.name}, column '{cells.name}': '{cell}' (for {image}) is not {kind}, as the other cells are. "
            "Correct the cell, or leave it empty."
        )
