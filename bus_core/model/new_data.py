"""The labelled scans that `bus evaluate` and `bus adapt` give to a finished model."""

from collections.abc import Iterator, Mapping
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd

from bus_core.config import DataOptions
from bus_core.data.cohort import Cohort, Data, read_cohort, with_masks
from bus_core.data.metadata import SourceMetadata
from bus_core.data.overlap import leave_out_seen
from bus_core.errors import BusError
from bus_core.model.figures import auc_figure
from bus_core.model.prediction import Prediction
from bus_core.model.predictor import Predictor
from bus_core.utils.progress import track
from bus_core.utils.text import series

REVERSED_AUC = 0.25
"""Below this AUC, labels count as reversed even where the scans are too few for its interval to exclude 0.5."""


def read_data(data: Data | Cohort, options: DataOptions, predictor: Predictor) -> Cohort:
    """The cohort, with the model's classes. The options may repeat those, but not change them."""
    task: dict[str, Any] = {"classes": predictor.classes}
    if "organ" not in options.model_fields_set:
        task["organ"] = predictor.manifest.study.cohort.organ
    named = options.classes if "classes" in options.model_fields_set else predictor.classes
    if (classes := data.facts.classes if isinstance(data, Cohort) else named) != predictor.classes:
        raise BusError(
            f"The model's classes are {series(predictor.classes)}. Leave out --classes, and say what your labels "
            f"mean, as in --label {classes[1]}={predictor.classes[1]}."
        )
    return data if isinstance(data, Cohort) else read_cohort(data, options.model_copy(update=task))


def usable_scans(
    predictor: Predictor, cohort: Cohort, memory: Mapping[str, np.ndarray], sources: list[SourceMetadata]
) -> Cohort:
    """The scans that are not in `memory`, and that have what the model needs."""
    cohort = leave_out_seen(memory, cohort, [source.name for source in sources])
    if not cohort.scans:
        cause = "The model was trained on all of these scans or their patients. Give it data that is new to it."
        raise BusError(" ".join([cause, *map(str, cohort.facts.notes)]))
    return with_masks(cohort, "this model") if predictor.manifest.encoder.needs_mask else cohort


def reversed_labels(scores: pd.DataFrame, classes: tuple[str, str]) -> str:
    """A warning if the model's `probability` is far below chance for `label`; otherwise ""."""
    if scores["label"].nunique() < 2:
        return ""
    auc, (negative, positive) = auc_figure(scores), classes
    if auc.value >= REVERSED_AUC and (auc.high is None or auc.high >= 0.5):
        return ""
    return (
        f"The model is far below chance on these labels: its AUC is {auc}. Check whether {negative} and {positive} "
        f"are swapped. If 0 means {positive} in the sheet, add --label {quote(f'0={positive}')} "
        f"--label {quote(f'1={negative}')}."
    )


def predict_cohort(predictor: Predictor, cohort: Cohort) -> Iterator[Prediction]:
    columns = {name: cohort.column(name) for name in predictor.manifest.encoder.columns}
    for row, scan in enumerate(track(cohort.scans, "Scoring")):
        values = {name: cells[row] for name, cells in columns.items()}
        yield predictor.predict(scan.file, scan.masks or None, columns=values)
