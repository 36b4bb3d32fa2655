"""The labelled scans that `bus evaluate` and `bus adapt` give to a finished model."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from bus_core.config import DataOptions
from bus_core.data.cohort import Cohort, with_masks
from bus_core.data.metadata import SourceMetadata
from bus_core.data.overlap import leave_out_seen
from bus_core.errors import BusError
from bus_core.model.prediction import Prediction
from bus_core.model.predictor import Predictor
from bus_core.utils.progress import track
from bus_core.utils.text import series

Options = TypeVar("Options", bound=DataOptions)


def for_model(options: Options, predictor: Predictor) -> Options:
    """The options with the model's task, which they may repeat but not change."""
    task: dict[str, Any] = {"classes": predictor.classes}
    if "classes" in options.model_fields_set and options.classes != predictor.classes:
        raise BusError(
            f"The model's classes are {series(predictor.classes)}. Leave out --classes, and say what your labels "
            f"mean, as in --label {options.classes[1]}={predictor.classes[1]}."
        )
    if "organ" not in options.model_fields_set:
        task["organ"] = predictor.manifest.study.cohort.organ
    return options.model_copy(update=task)


def usable_scans(
    predictor: Predictor, cohort: Cohort, memory: Mapping[str, np.ndarray], sources: list[SourceMetadata]
) -> Cohort:
    """The scans that are not in `memory`, and that have what the model needs."""
    cohort = leave_out_seen(memory, cohort, [source.name for source in sources])
    if not cohort.scans:
        raise BusError("The model was trained on all of these scans or their patients. Give it data that is new to it.")
    return with_masks(cohort, "this model") if predictor.manifest.encoder.needs_mask else cohort


def predict_cohort(predictor: Predictor, cohort: Cohort) -> Iterator[Prediction]:
    columns = {name: cohort.column(name) for name in predictor.manifest.encoder.columns}
    for row, scan in enumerate(track(cohort.scans, "Scoring")):
        values = {name: cells[row] for name, cells in columns.items()}
        yield predictor.predict(scan.file, scan.masks or None, columns=values)
