"""Where methods fail: by subgroup, in calibration, and in finding the lesion. The folds are pooled here."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.calibration import calibration_line, reliability
from bus_core.evaluation.cases import rate_columns
from bus_core.evaluation.metrics import confusion, ratio
from bus_core.results.comparison import ENTRY, Comparison

MIN_SCANS = 5
"""A bootstrap of fewer scans of a class cannot show how that class varies."""
FACTORS = ["source", "device", "birads"]
UNKNOWN = "not recorded"
POOR_DICE = 0.5


class Breakdown:
    """Each table keeps the order of `methods`, which are the numbers of one or more ranked methods."""

    def __init__(self, analysis: Analysis, methods: Sequence[int]) -> None:
        self.analysis, self.methods = analysis, list(methods)
        self.tests = [analysis.scores.pooled(method) for method in self.methods]
        self._target, self._names = (
            analysis.scores.target,
            analysis.scores.methods.loc[self.methods, ENTRY].reset_index(names="entry"),
        )
        labels = self.tests[0].labels
        self._truth = labels[:, None] if self._target.is_binary else labels[:, None] == self._target.labels
        self.uninformed_brier = float(self._truth.var(axis=0).sum())
        """The Brier score of giving every scan the shares of the classes."""

    def subgroups(self) -> pd.DataFrame:
        """`factor`, `level`, its numbers of scans, and `Scores.measures` with their intervals.

        Two classes are counted as `negative` and `positive`, and more as `scans` and `scans_CLASS`.
        """
        scans, labels, classes = self.tests[0].scans, self.tests[0].labels, self._target.classes
        levels = {key: inside[scans] for key, inside in subgroups(self.analysis.comparison).items()}
        levels = {key: inside for key, inside in levels.items() if inside.any()}
        names = ["negative", "positive"] if self._target.is_binary else [f"scans_{name}" for name in classes]
        counts = [(*key, *np.bincount(labels[inside], minlength=len(classes))) for key, inside in levels.items()]
        table = self._names.merge(pd.DataFrame(counts, columns=["factor", "level", *names]), "cross")
        if not self._target.is_binary:
            table["scans"] = table[names].sum(axis=1)
        parts, drawn = (
            [[test.where(inside)] for test in self.tests for inside in levels.values()],
            self.analysis.drawn_measures,
        )
        table = table.join(self.analysis.measures(parts, self.analysis.draw(parts, drawn)))
        few = table[names].isin(range(1, MIN_SCANS)).any(axis=1) | (table[names].gt(0).sum(axis=1) < 2)
        table.loc[few, [name + end for name in drawn for end in ("_low", "_high")]] = np.nan
        return table

    def calibration(self, calibrated: bool = False) -> pd.DataFrame:
        """`calibration_error` and `brier`, of the heads' own probabilities or of those of `Scores.shipped`.

        Two classes also have the `calibration_line`, and `sensitivity` and `specificity` at `Scores.thresholds`.
        With more classes, the Brier score is the sum over them.
        """
        tests = list(map(self.analysis.scores.shipped, self.methods)) if calibrated else self.tests
        squares = np.array([np.sum((np.c_[test.probabilities] - self._truth) ** 2, axis=1) for test in tests])

        def brier(weights: np.ndarray) -> np.ndarray:
            drawn = weights[tests[0].scans]
            return ratio(squares.astype(drawn.dtype) @ drawn, drawn.sum(axis=0))

        errors = [reliability(test.labels, test.probabilities).error for test in tests]
        table = self._names.assign(calibration_error=errors, **self.analysis.bootstrap.estimate(brier).columns("brier"))
        if not self._target.is_binary:
            return table
        rates = pd.DataFrame(rate_columns([test], ["sensitivity", "specificity"]) for test in self.tests)
        lines = pd.DataFrame(calibration_line(test.labels, test.probabilities, test.groups) for test in tests)
        return table.join([rates, lines])

    def confusions(self) -> pd.DataFrame:
        """The four cells at `facts.threshold`, and every rate that follows from them. Two classes only."""
        matrices = (confusion(test.labels, test.probabilities, self.analysis.facts.threshold) for test in self.tests)
        return self._names.join(pd.DataFrame(matrix._asdict() | matrix.all_rates() for matrix in matrices))


def subgroups(comparison: Comparison) -> dict[tuple[str, str], np.ndarray]:
    """For each factor and level, a boolean for each row of `comparison.scans`. A factor without values is left out."""
    scans = comparison.scans
    factors = {name: scans[name] for name in FACTORS}
    for name, rows in comparison.subgroups.groupby("name", sort=False):
        factors[name] = scans["scan"].map(rows.set_index("scan")["level"])
    members: dict[tuple[str, str], np.ndarray] = {}
    for name, column in factors.items():
        values = column.fillna("").astype(str).replace("", UNKNOWN).to_numpy()
        if levels := sorted(set(values) - {UNKNOWN}):
            if name not in FACTORS:  # By value, so that `9 to 12` comes before `13 to 20`.
                levels.sort(key=lambda level: list(map(float, re.findall(r"(?<![\w.])-?\d+(?:\.\d+)?", level))))
            members |= {(name, level): values == level for level in [*levels, UNKNOWN] if level in values}
    return members


def dice_by_source(analysis: Analysis) -> pd.DataFrame:
    """A row for each `encoder` and `source`: `scans`, the mean `dice` with its interval, the `median`, and the
    share of scans with a `poor` Dice."""
    scans = analysis.comparison.scans
    rows = analysis.comparison.dice.astype({"dice": float}).dropna(subset="dice").drop_duplicates(["encoder", "scan"])
    rows = rows.merge(scans[["scan", "source"]].assign(row=range(len(scans))), on="scan")
    parts = rows.assign(poor=rows["dice"] < POOR_DICE).groupby(["encoder", "source"])
    table = parts.agg(scans=("dice", "size"), median=("dice", "median"), poor=("poor", "mean"))

    def means(weights: np.ndarray) -> list[np.ndarray]:
        drawn = ((own["dice"].to_numpy(), weights[own["row"]]) for _, own in parts)
        return [ratio(dice @ counts, counts.sum(axis=0)) for dice, counts in drawn]

    return table.assign(**analysis.bootstrap.estimate(means).columns("dice")).reset_index()
