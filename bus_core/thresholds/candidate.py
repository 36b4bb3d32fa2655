"""The method of a study that becomes a model: its choice and its calibration, both on validation scans."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.config import Context
from bus_core.errors import BusError
from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.calibration import calibrate, fit_platt, fit_temperature, temper
from bus_core.evaluation.cases import pool_clips, probabilities_of
from bus_core.evaluation.decision import rate
from bus_core.evaluation.design import Design
from bus_core.evaluation.scores import Scores
from bus_core.formats.model import Estimate
from bus_core.results.comparison import Comparison
from bus_core.targets import Target
from bus_core.thresholds.figures import estimate


@dataclass(frozen=True)
class Candidate:
    encoder: str
    head: str
    validation_auc: float
    comparison: Comparison
    """The study, with the predictions of this encoder and head alone. A clip has a row for each frame."""
    trained_in: Context
    """The context whose validation scores stopped the head's training."""

    @property
    def target(self) -> Target:
        return self.comparison.facts.cohort.target

    @property
    def scans(self) -> pd.DataFrame:
        return self.comparison.scans

    def scores(self, split: str, frames: bool = False) -> pd.DataFrame:
        """`fold`, the scores and the columns of `ScanRow`, for the `validation` or `test` scans.

        A clip has one row, unless its `frames` are asked for.
        """
        comparison = self.comparison if frames else self._pooled
        rows = comparison.predictions.query("split == @split")
        return rows[["fold", "scan", "probability", "probabilities"]].merge(comparison.scans)

    @cached_property
    def calibration(self) -> dict[int, tuple[float, float]]:
        """Each fold's slope and intercept: Platt's for two classes, and for more the inverse of a temperature."""
        validation, lines = self.scores("validation"), {}
        for fold in range(1, len(self.comparison.facts.fold_names) + 1):
            own = validation[validation["fold"] == fold]
            scored = own["label"], probabilities_of(own)
            lines[fold] = fit_platt(*scored) if self.target.is_binary else (fit_temperature(*scored), 0.0)
        return lines

    def against_the_rest(self, split: str) -> pd.DataFrame:
        """`scores` with the calibrated `probability` of the positive class, and `label` 1 for that class."""
        rows, view = self.scores(split), self.target.binary_view()
        slope, intercept = np.reshape([self.calibration[fold] for fold in rows["fold"]], (-1, 2)).T
        if self.target.is_binary:
            return rows.assign(probability=calibrate(rows["probability"], slope, intercept))
        tempered = [temper(own, factor) for own, factor in zip(rows["probabilities"], slope, strict=True)]
        return rows.assign(probability=[own[view.positive_label] for own in tempered], label=view.labels(rows["label"]))

    def class_sensitivities(self) -> dict[str, Estimate]:
        """With several classes: for each, the share of its test scans for which it is the most probable class."""
        test = self.scores("test")
        right, figures = probabilities_of(test).argmax(1) == test["label"], {}
        for label, own in test.groupby("label"):
            name, share = self.target.name_of(label), rate(right[own.index], own["group"])
            figures[name] = estimate(f"sensitivity for {name}", share.value, share.low, share.high)
        return figures

    def test_figure(self, metric: str, name: str) -> Estimate | None:
        """The report's figure: the mean over test folds. None if no fold has the classes that it needs."""
        value, low, high = self._summary[[metric, f"{metric}_low", f"{metric}_high"]]
        return None if math.isnan(value) else estimate(name, value, low, high)

    @property
    def test_auc(self) -> Estimate | None:
        return self.test_figure("auc", "AUC" if self.target.is_binary else "macro AUC")

    @cached_property
    def _summary(self) -> pd.Series:
        return Analysis(self.comparison).summary.iloc[0]

    @cached_property
    def _pooled(self) -> Comparison:
        return pool_clips(self.comparison)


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
