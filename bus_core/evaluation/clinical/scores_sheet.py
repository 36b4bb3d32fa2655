"""Reads the columns of `--scores` that `--readers` and `--models` name.

Scores are stored on the tracking server, and a hospital's sheet also has private columns. So no other column is used.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from bus_core.config import ClinicalOptions
from bus_core.data.cohort import Cohort
from bus_core.data.scan_sheet import read_scan_sheet
from bus_core.data.sheets.cells import plain, read_numbers, spelling
from bus_core.data.sheets.spellings import WORDS, birads_category
from bus_core.errors import BusError, public_errors
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.comparators import OTHER_RUN
from bus_core.evaluation.clinical.readers import AVERAGE
from bus_core.evaluation.metrics import auc
from bus_core.results.comparison import ENTRY
from bus_core.results.rows import ComparatorRow
from bus_core.utils.folders import expanded
from bus_core.utils.text import series

CALLS = [["0", "no", "n", "false", "negative", "neg"], ["1", "yes", "y", "true", "positive", "pos"]]
SCALES = [(0, 1), (0, 6), (0, 10), (0, 100), (-100, 100)]
"""The ranges of calls and probabilities, two kinds of rating, percentages, and logits."""
REVERSED_AUC, REVERSED_Z = 0.4, 2.58
"""A column is refused below this AUC, if that is also so many standard errors under 0.5 (one-sided p < 0.005)."""


def read_comparators(options: ClinicalOptions, cohort: Cohort) -> list[ComparatorRow]:
    """The readers and models that `options` names. Another run's `predictions.csv` needs no names."""
    named = [(name, "reader") for name in options.readers] + [(name, "model") for name in options.models]
    if named and not options.scores:
        raise BusError("--readers and --models name columns of a sheet. Give that sheet with --scores.", public=True)
    if not options.scores:
        return []
    if not (positive := cohort.facts.target.positive):
        raise BusError("--scores rate one class against the rest. Name that class with --positive.", public=True)
    file = expanded(options.scores)
    sheet = read_scan_sheet(file, cohort, by=(*ENTRY, "fold"))
    if {*ENTRY, f"probability_{positive}"} <= set(sheet.columns):
        sheet["probability"] = sheet[f"probability_{positive}"]
    if is_other_run := {*ENTRY, "probability"} <= set(sheet.columns):
        sheet = _column_for_each_method(sheet, file, cohort)
        if options.models in ([], ["probability"]) and not options.readers:
            named = [(name, "model") for name in sheet.columns]
    elif sheet.index.has_duplicates:
        raise BusError(f"{file.name} has several rows for one scan. Give each reader or model a column.", public=True)

    def stored_name(header: str) -> str:
        if plain(header) == birads.NAME and not any(scan.birads for scan in cohort.scans):
            return birads.NAME  # This column stands in for the BI-RADS that the label sheet lacks.
        if plain(header) in (birads.NAME, plain(AVERAGE)):
            return f"{header} (scores)"
        return header + OTHER_RUN if is_other_run else header

    rows = []
    for header, (kind, unaided) in _find_headers(named, list(sheet.columns), file).items():
        column = _Cells(sheet[header].dropna(), file, cohort)
        scores = column.cells if is_other_run else column.scores()
        column.refuse_reversed(scores)
        name, unaided = stored_name(header), unaided and stored_name(unaided)
        rows += [ComparatorRow(name, str(scan), score, kind, unaided) for scan, score in scores.items()]
    return rows


@public_errors()
def _find_headers(named: list[tuple[str, str]], headers: list[str], file: Path) -> dict[str, tuple[str, str]]:
    """For the header of each named column: its kind, and for an aided reader the header of the unaided column.

    Letter case and punctuation matter only between similar headers.
    """
    if not named:
        # Only headers like `reader 2` and `model A` are suggested. Any other column may be a private one.
        words = []
        for option, pattern in {"--readers": "reader|radiologist", "--models": "model"}.items():
            if found := [header for header in headers if re.fullmatch(rf"({pattern})(\d*|[a-z])", plain(header))]:
                words += [option, ",".join(header.replace(",", " ") for header in found)]
        raise BusError(
            f"Say which columns of {file.name} are readers, and which are outside models. Only those are used, and "
            f"stored on the tracking server. Its columns are {series(headers, 40) or 'missing'}. Add to the command: "
            f"{shlex.join(words) or '--readers COLUMN,COLUMN --models COLUMN'}"
        )
    kinds: dict[str, tuple[str, str]] = {}
    for written, kind in named:
        is_pair = kind == "reader" and plain(written) not in map(plain, headers)
        unaided = ""
        for name in written.split(":", 1) if is_pair else [written]:
            found = [name] if name in headers else [header for header in headers if plain(header) == plain(name)]
            if len(found) != 1:
                raise BusError(f"{file.name} has no column '{name}'. Give --{kind}s from: {series(headers, 40)}.")
            if found[0] in kinds:
                raise BusError(f"The column '{found[0]}' is named twice. Keep it once, in --readers or in --models.")
            kinds[found[0]], unaided = ("aided" if unaided else kind, unaided), found[0]
    return kinds


def _column_for_each_method(rows: pd.DataFrame, file: Path, cohort: Cohort) -> pd.DataFrame:
    """Another run's `predictions.csv` as scans by methods, without the methods that read test labels."""
    if "leaks" in rows:
        rows = rows[rows["leaks"].astype(str).str.lower() != "true"]
    rows = rows.dropna(subset="probability")
    column = _Cells(rows["probability"], file, cohort)
    probabilities = column.numbers()
    column.refuse(probabilities.isna(), "is not a number. Correct the cell, or leave it empty.")
    encoders, heads, contexts = (rows[name].astype(str) for name in ENTRY)
    names = encoders + " with " + heads.mask(contexts != "single", heads + "/" + contexts)
    return pd.DataFrame({name: own.groupby(level=0).mean() for name, own in probabilities.groupby(names.to_numpy())})


class _Cells:
    """The filled cells of one column, by scan id."""

    def __init__(self, cells: pd.Series, file: Path, cohort: Cohort) -> None:
        self.cells, self.place = cells, f"{file.name}, column '{cells.name}'"
        self.classes = cohort.facts.classes
        self.view, self.scans = cohort.facts.target.binary_view(), {scan.id: scan for scan in cohort.scans}
        if cells.empty:
            raise BusError(f"{self.place} is empty for all of these scans. Fill it, or do not name it.", public=True)

    def numbers(self) -> pd.Series:
        """NaN for a cell that is no finite number."""
        cells = self.cells
        if not pd.api.types.is_numeric_dtype(cells):
            read = (read_numbers([str(cell).replace(",", ".")], self.place) for cell in cells)
            cells = pd.Series([np.nan if one is None else one[0] for one in read], cells.index)
        return cells.astype(float).replace([np.inf, -np.inf], np.nan)

    def scores(self) -> pd.Series:
        """Numbers, calls (0 and 1) or BI-RADS categories, whichever fits most of the cells."""
        texts, numbers = self.cells.astype(str).map(spelling), self.numbers()
        categories = texts.map(birads_category).replace("", None)
        readings = {"a number": numbers, "yes or no": texts.map(self._calls()), "a BI-RADS category": categories}
        form = max(readings, key=lambda form: readings[form].count())
        expected = f"{form}, as the other cells are" if readings[form].count() else "a call, a rating or a number"
        self.refuse(readings[form].isna(), f"is not {expected}. Correct the cell, or leave it empty.")
        # Whole numbers from 0 to 6 may be BI-RADS too. Other scales use their 1, which in BI-RADS means no lesion.
        like_birads = birads.NAME in plain(str(self.cells.name)) or (numbers.nunique() > 2 and 1 not in set(numbers))
        if form == "a BI-RADS category" or (categories.notna().all() and numbers.max() > 1 and like_birads):
            return categories.map(birads.SCORES).dropna()
        scores = readings[form].astype(float)
        self.refuse(
            scores.isin(_stray_codes(scores)),
            "looks like a code among the other values. If it means that the scan was not read, leave such cells empty. "
            "If it is a rating, write the ratings as 1, 2, 3 and so on.",
        )
        if set(scores) == {1, 2}:
            return scores - 1
        return scores / 100 if scores.min() >= 0 and 50 < scores.max() <= 100 else scores

    def _calls(self) -> dict[str, int]:
        calls = {word: call for call, name in enumerate(self.view.classes) for word in [*CALLS[call], spelling(name)]}
        calls |= {spelling(name): int(name == self.view.positive) for name in self.classes}
        return {word: calls[name] for word, name in WORDS.items() if name in calls} | calls

    def refuse(self, faulty: pd.Series, fault: str) -> None:
        """Stops at the first faulty cell, if there is one."""
        for scan, cell in self.cells[faulty].items():
            text = f"{cell:g}" if isinstance(cell, float) else cell
            raise BusError(f"{self.place}: '{text}' (for {self.scans[str(scan)].file.name}) {fault}")

    def refuse_reversed(self, scores: pd.Series) -> None:
        labels = self.view.labels(np.array([self.scans[scan].label for scan in scores.index]))
        groups = pd.Series([self.scans[scan].group for scan in scores.index]).groupby(labels).nunique()
        area = auc(labels, scores)
        # The standard error of the Mann-Whitney test, with one observation for each group.
        if area < REVERSED_AUC and 0.5 - area > REVERSED_Z * np.sqrt((groups.sum() + 1) / (12 * groups.prod())):
            negative, positive = self.view.classes
            raise BusError(
                f"{self.place} has an AUC of {area:.2f}, far below chance. A higher value must mean {positive}. If the "
                f"column scores {negative}, reverse it (1 - p for a probability). If not, check the labels.",
                public=True,
            )


def _stray_codes(scores: pd.Series) -> list[float]:
    """One or two whole numbers that lie apart from a scale on which all other values fit.

    >>> _stray_codes(pd.Series([0, 1, 9])), _stray_codes(pd.Series([1, 2, 3, 4]))
    ([9], [])
    """
    values = scores.drop_duplicates()
    if set(values) == {0, 1, 2}:
        return [2]  # It may be the top of three ratings, or "not read" among calls.
    for low, high in SCALES:
        inside, outside = values[values.between(low, high)], values[~values.between(low, high)]
        continues_scale = outside.min() == inside.max() + 1 and (inside % 1 == 0).all()
        if len(inside) >= 2 and 1 <= len(outside) <= 2 and (outside % 1 == 0).all() and not continues_scale:
            return outside.tolist()
    return []
