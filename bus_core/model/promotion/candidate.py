"""Chooses what to promote, on validation scans."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from bus_core.config import Context
from bus_core.errors import BusError
from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.design import Design
from bus_core.evaluation.scores import Scores
from bus_core.formats.model import Estimate
from bus_core.model.figures import estimate
from bus_core.results.comparison import Comparison


@dataclass(frozen=True)
class Candidate:
    encoder: str
    head: str
    validation_auc: float
    comparison: Comparison
    """The study, with the predictions of this encoder and head alone."""
    trained_in: Context
    """The context whose validation scores stopped the head's training."""

    def scores(self, split: str) -> pd.DataFrame:
        """`fold`, `probability` and the columns of `ScanRow`, for the `validation` or `test` scans."""
        rows = self.comparison.predictions
        return rows.loc[rows["split"] == split, ["fold", "scan", "probability"]].merge(self.comparison.scans)

    @cached_property
    def test_auc(self) -> Estimate | None:
        """The report's figure: the mean over test folds. None if no test fold has both classes."""
        value, low, high = Analysis(self.comparison).summary.iloc[0][["auc", "auc_low", "auc_high"]]
        return None if math.isnan(value) else estimate("AUC", value, low, high)


def choose(comparison: Comparison, encoder: str = "", head: str = "") -> Candidate:
    """The report's winner, among the methods that match what is named and have finished every fold."""
    heads = comparison.heads
    if not Design.of(comparison.facts).trains:
        raise BusError("That run evaluated a finished model, and trained none. Name a study with --run, or run one.")
    if heads.empty:
        raise BusError("No job of the study has finished. Repeat its command first.")
    for column, name in (("encoder", encoder), ("head", head)):
        if name and name not in set(heads[column]):
            raise BusError(f"The study has no {column} {name!r}. It has: {', '.join(heads[column].unique())}.")
        heads = heads[heads[column] == name] if name else heads
    if heads["leaks"].all():
        raise BusError(f"The head {head} has read test labels, and cannot be promoted. Choose another.")
    methods = Scores(comparison).preferred.query("complete and context == 'single'").merge(heads[["encoder", "head"]])
    if (methods := methods if head else methods.query("listed")).empty:
        raise BusError("No such head has finished every fold in the context `single`. Run or complete its study first.")
    encoder, head, auc = methods.iloc[0][["encoder", "head", "validation_score"]]
    predictions = comparison.predictions.query("encoder == @encoder and head == @head and context != 'joint'")
    own = replace(
        comparison,
        predictions=predictions.query("context == 'single'"),
        heads=comparison.heads.query("encoder == @encoder and head == @head"),
        origins=comparison.origins.query("encoder == @encoder and head == @head"),
        failures=comparison.failures[:0],
    )
    return Candidate(encoder, head, float(auc), own, predictions["context"].iloc[0])
