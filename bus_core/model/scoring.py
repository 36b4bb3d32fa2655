"""Scores many scans, where one bad file does not stop the rest.

The `served.py` of stored models imports this module's names, so they are part of the stored format.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bus_core.data.io.masks import MaskSource
from bus_core.errors import BusError
from bus_core.model import views
from bus_core.model.prediction import Result
from bus_core.model.predictor import Predictor
from bus_core.model.reading import AnyBox, Picture


class Case(NamedTuple):
    """The arguments of `Predictor.predict` for one scan."""

    scan: Picture
    masks: Sequence[MaskSource] = ()
    box: AnyBox | None = None
    columns: Mapping[str, object] = {}


def score(predictor: Predictor, case: Case, explain: bool = False) -> Result:
    try:
        return predictor.predict(case.scan, case.masks or None, case.box, case.columns, explain)
    except BusError as error:
        return error


def score_all(predictor: Predictor, cases: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
    """Each case is a `Case`, or a tuple of its first fields."""
    return (score(predictor, Case(*case)) for case in cases)


def by_lesion(_: Predictor, results: Sequence[Result], lesions: Sequence[Hashable]) -> list[Result]:
    """The results, with the answer of its lesion in the place of each scored view. None is no lesion."""
    by_row = {number: answer.result for answer in views.by_lesion(results, lesions) for number in answer.scans}
    return [by_row[number] for number in range(len(results))]


def to_table(predictor: Predictor, results: Iterable[Result]) -> pd.DataFrame:
    """A row for each result. An empty cell is None, because NaN is not valid in JSON."""
    rows = [{"error": str(result)} if isinstance(result, BusError) else result.row() for result in results]
    table = pd.DataFrame(rows, columns=predictor.columns)
    return table.astype(object).where(table.notna(), None) if table["probability"].isna().any() else table
