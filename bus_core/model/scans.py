"""Labelled scans for a finished model: reads them, scores them, and checks that labels and inputs make sense."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor

from bus_core import cautions
from bus_core.cautions import Caution
from bus_core.config import ClinicalOptions, DataOptions
from bus_core.data.cohort import Cohort, read_cohort, with_masks
from bus_core.data.discovery.listing import Data
from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.data.metadata import SourceMetadata
from bus_core.data.scan import Scan, by_file
from bus_core.encoders.inputs.leaks import gives_label_away
from bus_core.errors import BusError
from bus_core.model.inference.batch import Case, score_cases
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.inference.prediction import Prediction
from bus_core.thresholds.figures import auc_estimate
from bus_core.utils.text import series

REVERSED_AUC = 0.25
"""Below this AUC, labels count as reversed even where the scans are too few for its interval to exclude 0.5."""


def read_data(data: Data | Cohort, options: DataOptions, model: Ensemble) -> Cohort:
    """The cohort, with the model's classes. The options may repeat those classes, but not change them."""
    defaults = {"organ", "frames"} - options.model_fields_set
    task = model.manifest.model_dump(include={"classes", "positive", *defaults})
    if options.positive not in ("", model.target.positive):
        raise BusError("A model keeps the positive class of its study. Leave out --positive.")
    named = options.classes if "classes" in options.model_fields_set else model.classes
    if (classes := data.facts.classes if isinstance(data, Cohort) else named) != model.classes:
        raise BusError(
            f"The model's classes are {series(model.classes)}. Leave out --classes, and say what your labels "
            f"mean, as in --label {classes[-1]}={model.classes[-1]}."
        )
    inputs = [*model.encoder.columns, *(options.subgroups if isinstance(options, ClinicalOptions) else ())]
    return data if isinstance(data, Cohort) else read_cohort(data, options.model_copy(update=task), inputs=inputs)


def usable_scans(
    model: Ensemble, cohort: Cohort, seen: TrainingFingerprints | None, sources: list[SourceMetadata]
) -> Cohort:
    """The scans that have what the model needs, and that are not among the `seen` scans and patients of `sources`."""
    if seen:
        cohort = seen.leave_out_seen(cohort, [source.name for source in sources])
    else:
        cohort = cohort.noting(cautions.model.no_training_record())
    if not cohort.scans:
        cause = "The model was trained on all of these scans or their patients. Give it data that is new to it."
        raise BusError(" ".join([cause, *map(str, cohort.facts.notes)]))
    return with_masks(cohort, "this model") if model.encoder.needs_mask else cohort


def predict_scans(
    model: Ensemble, cohort: Cohort, scans: list[Scan], explain: bool = False
) -> Iterator[tuple[list[Scan], Prediction]]:
    """The frames of each file among `scans`, and its prediction. A figure must cover all, so an error is raised."""
    ids, files = [scan.id for scan in cohort.scans], by_file(scans)
    columns = {name: dict(zip(ids, cohort.column(name), strict=True)) for name in model.encoder.columns}
    cases = []
    for first, *more in files:
        values = {name: cells.get(first.id, "") for name, cells in columns.items()}
        frame = None if more else first.facts.frame
        cases.append(Case(first.file, first.masks, None, values, frame, cohort.facts.frames, first.pixel_size_mm))
    for frames, result in zip(files, score_cases(model, cases, explain, progress=True), strict=True):
        if isinstance(result, BusError):
            raise result
        yield frames, result


def reversed_labels(scores: pd.DataFrame, classes: tuple[str, ...]) -> Caution | None:
    """A caution if the model's `probability` is far below chance for `label`."""
    if len(classes) > 2 or scores["label"].nunique() < 2:
        return None
    auc = auc_estimate(scores)
    is_reversed = auc.value < REVERSED_AUC or (auc.high is not None and auc.high < 0.5)
    return cautions.model.far_below_chance(str(auc), *classes) if is_reversed else None


def check_columns(model: Ensemble, embeddings: Tensor, scans: pd.DataFrame) -> None:
    """Refuse a model with a `column:` input that gives the label away, as a study of an earlier release may have.

    `embeddings` has the shape (scans, width), and `scans` has `group` and `label`.
    """
    independent = ~scans.duplicated(["group", "label"]).to_numpy()
    labels = scans["label"].to_numpy()[independent]
    for header in model.encoder.columns:
        rows = embeddings.numpy()[independent][:, column_headers(model) == header]
        is_gap = ~rows.any(1)  # A missing number is embedded as 0.
        codes = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
        if gives_label_away(codes, labels, categorical=rows.shape[1] > 1) or gives_label_away(is_gap, labels, True):
            raise BusError(
                f"The column `{header}` gives the label away, so the figures of {model.encoder.name} mean nothing. "
                f"Use a model without `column:{header}`; `bus promote` chooses one with --encoder."
            )


def column_headers(model: Ensemble) -> np.ndarray:
    """For each dimension of the embedding, the header of the sheet's column that it comes from, or ""."""
    headers = ["".join(part.columns) for part in model.encoder.parts for _ in range(part.sections)]
    return np.repeat(headers, model.manifest.widths)
