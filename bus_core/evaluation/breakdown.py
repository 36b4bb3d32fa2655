"""Where methods fail: by subgroup, in calibration, and in finding the lesion. The folds are pooled here."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import DRAWN, Analysis
from bus_core.evaluation.calibration import reliability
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
        self.uninformed_brier = float(self.tests[0].labels.var())
        """The Brier score of giving every scan the share of positive ones."""
        self._names = analysis.scores.methods.loc[self.methods, ENTRY].reset_index(names="entry")

    def subgroups(self) -> pd.DataFrame:
        """`factor`, `level`, its numbers of `negative` and `positive` scans, and the MEASURES with their intervals."""
        scans, labels = self.tests[0].scans, self.tests[0].labels
        levels = {key: inside[scans] for key, inside in subgroups(self.analysis.comparison).items()}
        levels = {key: inside for key, inside in levels.items() if inside.any()}
        counts = [(*key, *np.bincount(labels[inside], minlength=2)) for key, inside in levels.items()]
        table = self._names.merge(pd.DataFrame(counts, columns=["factor", "level", "negative", "positive"]), "cross")
        parts = [[test.where(inside)] for test in self.tests for inside in levels.values()]
        table = table.join(self.analysis.measures(parts, self.analysis.draw(parts, DRAWN)))
        few = table[["negative", "positive"]].min(axis=1) < MIN_SCANS
        table.loc[few, [name + end for name in DRAWN for end in ("_low", "_high")]] = np.nan
        return table

    def calibration(self) -> pd.DataFrame:
        """`calibration_error`, `brier`, and the test `sensitivity` and `specificity` at `Scores.thresholds`."""

        def brier(weights: np.ndarray) -> np.ndarray:
            drawn = weights[self.tests[0].scans]
            errors = np.array([(test.probabilities - test.labels) ** 2 for test in self.tests], dtype=drawn.dtype)
            return ratio(errors @ drawn, drawn.sum(axis=0))

        errors = [reliability(test.labels, test.probabilities).error for test in self.tests]
        table = self._names.assign(calibration_error=errors, **self.analysis.bootstrap.estimate(brier).columns("brier"))
        return table.join(pd.DataFrame(rate_columns([test], ["sensitivity", "specificity"]) for test in self.tests))

    def confusions(self) -> pd.DataFrame:
        """The four cells at `facts.threshold`, and every rate that follows from them."""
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
