"""Scores many files, where one bad file does not stop the rest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from bus_core.errors import BusError
from bus_core.model.predictor import Prediction, Predictor

Source = Path | bytes


def score_all(
    predictor: Predictor, scans: Iterable[tuple[Source, Sequence[Source]]], explain: bool = False
) -> Iterator[Prediction | BusError]:
    """Each scan comes with its masks, which are read only if the model needs them."""
    for image, masks in scans:
        try:
            yield predictor.predict(image, masks or None, explain=explain)
        except BusError as error:
            yield error


def to_table(predictor: Predictor, results: Iterable[Prediction | BusError]) -> pd.DataFrame:
    rows = [
        {"error": str(result)} if isinstance(result, BusError) else result.row() | {"error": ""} for result in results
    ]
    return pd.DataFrame(rows, columns=[*predictor.columns, "error"])
