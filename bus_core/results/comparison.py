"""Everything a report is made from: jobs that share their scans and folds, as plain tables."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd
from pydantic import BaseModel

from bus_core.cautions import Caution
from bus_core.data.metadata import CohortMetadata
from bus_core.results.rows import COLUMNS

ENTRY = ["encoder", "head", "context"]
"""The columns that name one row of the results table."""


class StudyMetadata(BaseModel):
    """How a comparison was made."""

    name: str
    cohort: CohortMetadata
    protocol: str
    """`cv`, `holdout`, `leave-source-out`, `given`, or `external` for a frozen model on new data."""
    fold_names: list[str]
    """One for each fold, which count from 1. Under `leave-source-out` it is the tested source."""
    seed: int
    command: str
    """The command that repeats it."""
    versions: dict[str, str]
    encoders: dict[str, str]
    """A sentence on each encoder, for the methods paragraph."""
    threshold: float = 0.5
    """The probability from which a scan counts as positive: the papers' 0.5, or a frozen model's own."""
    sensitivity: float = 0.9
    """The target for thresholds that are chosen on validation scans."""
    prevalence: float | None = None
    """The share of positive cases at which predictive values are also given."""
    margin: float | None = None
    """By how much the model may be worse than the average reader, in a test of non-inferiority."""
    test_from: str = ""
    """The first day of the test period, as the user typed it, if the split is by date."""
    shuffled: bool = False
    """The labels were randomly permuted, as a control."""
    run_id: str = ""
    date: str = ""
    """The run and its day. The reader fills both in."""
    notes: list[Caution] = []
    """What a reader must know before trusting the figures."""


def _empty(name: str) -> Callable[[], pd.DataFrame]:
    return lambda: pd.DataFrame(columns=COLUMNS[name])


@dataclass(frozen=True)
class Comparison:
    """`results.rows` describes each table. A table may be empty, but has its columns."""

    facts: StudyMetadata
    scans: pd.DataFrame = field(default_factory=_empty("scans"))
    folds: pd.DataFrame = field(default_factory=_empty("folds"))
    comparators: pd.DataFrame = field(default_factory=_empty("comparators"))
    subgroups: pd.DataFrame = field(default_factory=_empty("subgroups"))
    appearance: pd.DataFrame = field(default_factory=_empty("appearance"))
    heads: pd.DataFrame = field(default_factory=_empty("heads"))
    origins: pd.DataFrame = field(default_factory=_empty("origins"))
    predictions: pd.DataFrame = field(default_factory=_empty("predictions"))
    repeats: pd.DataFrame = field(default_factory=_empty("repeats"))
    graphs: pd.DataFrame = field(default_factory=_empty("graphs"))
    curves: pd.DataFrame = field(default_factory=_empty("curves"))
    trials: pd.DataFrame = field(default_factory=_empty("trials"))
    importances: pd.DataFrame = field(default_factory=_empty("importances"))
    edges: pd.DataFrame = field(default_factory=_empty("edges"))
    dice: pd.DataFrame = field(default_factory=_empty("dice"))
    lesion_scores: pd.DataFrame = field(default_factory=_empty("lesion_scores"))
    failures: pd.DataFrame = field(default_factory=_empty("failures"))
