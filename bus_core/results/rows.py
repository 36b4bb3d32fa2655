"""The rows that runs store. The writer, the reader and the report all take their columns from here.

A field with a default may be missing from an older run. Folds count from 1. A label is a class's position, from 0.
"""

import math
from typing import Any, NamedTuple


class ScanRow(NamedTuple):
    scan: str
    source: str
    group: str
    label: int
    birads: str = ""
    device: str = ""
    patient: str = ""
    """Equal for the scans of one patient, and "" if unknown. Made from scan ids, never from the patient's id."""
    lesion: str = ""
    """Likewise for the views of one lesion."""
    clip: str = ""
    """Equal for the frames of one clip, and "" for a still."""
    frame: int = 0
    """The frame's number in its clip, from 0."""


class FoldRow(NamedTuple):
    """A scan that takes no part in a fold has no row."""

    fold: int
    scan: str
    split: str
    """`train`, `validation` or `test`."""


class ComparatorRow(NamedTuple):
    """A reader's or an outside model's score, higher for the positive class. A yes-or-no call is 1 or 0."""

    name: str
    scan: str
    score: float
    kind: str = ""
    """`reader`, `aided` or `model`. Runs of formats 1 and 2 did not record it."""
    unaided: str = ""
    """For the kind `aided`: the name of the same reader's column without the aid."""


class SubgroupRow(NamedTuple):
    """A scan's level in a column that the user named as a subgroup. Numbers are stored as ranges."""

    name: str
    scan: str
    level: str
    quartiles: tuple[float, ...] = ()
    """Of a numeric column, over the patients of the scan's column of Table 1. No scan's own value is stored."""


class AppearanceRow(NamedTuple):
    """A measurement of something that is not tissue, such as the image's width or its burnt-in text."""

    name: str
    scan: str
    value: float


class HeadRow(NamedTuple):
    head: str
    kind: str
    description: str
    settings: dict[str, Any]
    """As asked for, without those that were searched."""
    uses_graph: bool
    experiment: str = ""
    """The title of a side experiment, which is never ranked."""
    leaks: bool = False
    """It has read test labels, and is never ranked."""
    fitted_settings: dict[str, Any] | None = None
    """All settings of this fold's model."""


class OriginRow(NamedTuple):
    """How an encoder and head were made. These may differ among the studies that one report joins."""

    encoder: str
    head: str
    code: str
    """The version of bus-graph."""
    recipe: str
    """The fine-tuning settings in words, or "" if nothing was fine-tuned."""
    needs_mask: bool
    """It is given the masks of the test scans."""
    runs: tuple[str, ...] = ()
    """The ids of the runs that hold its folds."""


class PredictionRow(NamedTuple):
    head: str
    context: str
    split: str
    """`validation` or `test`."""
    scan: str
    probability: float
    """The probability of the positive class. It is NaN if there are several classes and none is the positive one."""
    probabilities: tuple[float, ...] = ()
    """With more than two classes: one for each."""


def probability_fields(probabilities: Any, positive: int | None) -> tuple[float, tuple[float, ...]]:
    """The last two fields of a `PredictionRow`, from one probability, or a list with one for each class."""
    if isinstance(probabilities, float):
        return probabilities, ()
    return math.nan if positive is None else probabilities[positive], tuple(probabilities)


class GraphRow(NamedTuple):
    """Measured on the edges that touch a test scan; `graphs.homophily.describe` defines each field."""

    head: str
    context: str
    edges: float
    homophily: float
    chance: float
    adjusted: float
    benign: float
    malignant: float
    between_groups: float
    within_source: float
    used: bool | None = None
    """Whether the neighbours had any weight in the scores. Formats 1 and 2 did not record it."""


class CurveRow(NamedTuple):
    """One epoch. Fine-tuning the encoder itself has the head `encoder`."""

    head: str
    context: str
    epoch: int
    train_loss: float
    validation_loss: float
    train_accuracy: float
    validation_accuracy: float
    validation_auc: float = math.nan


class TrialRow(NamedTuple):
    head: str
    sampler: str
    """`tpe`, `gp`, `grid` or `stepwise`."""
    trial: int
    state: str
    """`complete` or `pruned`."""
    chosen: bool
    factor: str
    """The setting that a `stepwise` trial varies."""
    params: dict[str, Any]
    score: float = math.nan
    """Validation AUC. No field of a trial involves a test label."""
    accuracy: float = math.nan
    edges: float = math.nan
    homophily: float = math.nan


class ImportanceRow(NamedTuple):
    head: str
    setting: str
    importance: float


class EdgeRow(NamedTuple):
    """Part of the first fold's Spearman graph, between scan ids, to draw."""

    head: str
    source: str
    target: str


class DiceRow(NamedTuple):
    """How well the found lesion of a test scan matches its mask."""

    scan: str
    dice: float


class LesionScoreRow(NamedTuple):
    """The probability that a scan shows a lesion. Normal scans have no `ScanRow`, so their facts are here."""

    split: str
    """`validation` or `test`."""
    scan: str
    source: str
    group: str
    clip: str
    normal: bool
    score: float
    left_out_score: float
    """From a probe that was fitted without the scan's source. NaN if the other sources have too few normal scans."""


class FailureRow(NamedTuple):
    encoder: str
    fold: int
    reason: str
    head: str = ""
    """The head that failed while the others of its job finished, or "" if the whole job failed."""


STUDY_TABLES: dict[str, Any] = {
    "scans": ScanRow,
    "folds": FoldRow,
    "comparators": ComparatorRow,
    "subgroups": SubgroupRow,
    "appearance": AppearanceRow,
}
"""Stored once for a study."""

JOB_TABLES: dict[str, Any] = {
    "heads": HeadRow,
    "predictions": PredictionRow,
    "graphs": GraphRow,
    "curves": CurveRow,
    "trials": TrialRow,
    "importances": ImportanceRow,
    "edges": EdgeRow,
    "dice": DiceRow,
    "lesion_scores": LesionScoreRow,
}
"""Stored for each job. The reader adds the columns `encoder` and `fold`."""

COLUMNS: dict[str, list[str]] = {
    **{name: list(row._fields) for name, row in STUDY_TABLES.items()},
    **{name: ["encoder", "fold", *row._fields] for name, row in JOB_TABLES.items()},
    "repeats": ["seed", "sweep", "value", "encoder", "fold", *PredictionRow._fields],
    "origins": list(OriginRow._fields),
    "failures": list(FailureRow._fields),
}
"""The columns of each table of a `Comparison`. `repeats` has the predictions of further seeds and of sweeps."""
