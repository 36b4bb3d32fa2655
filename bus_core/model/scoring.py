"""Scores many scans, where one bad file does not stop the rest."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bus_core.data.io.masks import MaskSource
from bus_core.errors import BusError
from bus_core.model.prediction import Prediction
from bus_core.model.predictor import Predictor
from bus_core.model.reading import AnyBox, Picture

Result = Prediction | BusError


class Case(NamedTuple):
    """The arguments of `Predictor.predict` for one scan."""

    scan: Picture
    masks: Sequence[MaskSource] = ()
    box: AnyBox | None = None
    columns: Mapping[str, object] = {}


def score_all(predictor: Predictor, cases: Iterable[tuple[Any, ...]], explain: bool = False) -> Iterator[Result]:
    """Each case is a `Case`, or a tuple of its first fields."""
    for scan, masks, box, columns in (Case(*case) for case in cases):
        try:
            yield predictor.predict(scan, masks or None, box, columns, explain)
        except BusError as error:
            yield error


def by_lesion(predictor: Predictor, results: Sequence[Result], lesions: Sequence[Hashable]) -> list[Result]:
    """The results, with the combined answer of its lesion in the place of each scored view. None is no lesion."""
    views = defaultdict(list)
    for result, lesion in zip(results, lesions, strict=True):
        if lesion is not None and isinstance(result, Prediction):
            views[lesion].append(result)
    answers = {lesion: predictor.combine(own) for lesion, own in views.items()}
    return [
        answers.get(lesion, result) if isinstance(result, Prediction) else result
        for result, lesion in zip(results, lesions, strict=True)
    ]


def to_table(predictor: Predictor, results: Iterable[Result]) -> pd.DataFrame:
    """A row for each result. An empty cell is None, because NaN is not valid in JSON."""
    rows = [{"error": str(result)} if isinstance(result, BusError) else result.row() for result in results]
    table = pd.DataFrame(rows, columns=predictor.columns)
    return table.astype(object).where(table.notna(), None) if table["probability"].isna().any() else table
