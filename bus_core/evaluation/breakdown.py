"""Where ranked entries fail. Here the test scans of all folds are pooled."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import weighted_confusion, weighted_measures
from bus_core.evaluation.calibration import brier, reliability
from bus_core.evaluation.metrics import MEASURES, confusion, ratio
from bus_core.evaluation.subgroups import subgroups
from bus_core.results.comparison import ENTRY

MIN_SCANS = 5
"""Drawing from fewer scans of a class cannot show how that class varies."""


class Breakdown:
    """Each table has an `entry` column, and keeps the order of `entries`, of which there is at least one."""

    def __init__(self, analysis: Analysis, entries: Sequence[int]) -> None:
        self.analysis, self.entries = analysis, list(entries)
        self.tests = [analysis.scores.pooled(entry) for entry in self.entries]
        self.scans, self.labels = self.tests[0].scans, self.tests[0].labels

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        names = self.analysis.scores.entries[ENTRY].reset_index(names="entry")
        return names.merge(table, on="entry", how="right")

    def subgroups(self) -> pd.DataFrame:
        """`factor`, `level`, its numbers of `negative` and `positive` scans, and the MEASURES with their intervals."""
        threshold, members = self.analysis.facts.threshold, subgroups(self.analysis.comparison)
        levels = {
            key: np.flatnonzero(inside[self.scans]) for key, inside in members.items() if inside[self.scans].any()
        }

        def statistic(weights: np.ndarray) -> dict[str, np.ndarray]:
            values = np.empty((len(MEASURES), len(self.entries), len(levels), weights.shape[1]), weights.dtype)
            for column, part in enumerate(levels.values()):
                labels, share = self.labels[part], weights[self.scans[part]]
                for row, test in enumerate(self.tests):
                    scores, chosen = test.probabilities[part], test.thresholds[part]
                    values[:, row, column] = weighted_measures(labels, scores, share, threshold, chosen)
            return dict(zip(MEASURES, values, strict=True))

        counts = [(*key, *np.bincount(self.labels[part], minlength=2)) for key, part in levels.items()]
        rows = [(entry, *level) for entry in self.entries for level in counts]
        table = pd.DataFrame(rows, columns=["entry", "factor", "level", "negative", "positive"])
        classes = table[["negative", "positive"]]
        support = {"sensitivity": table["positive"], "specificity": table["negative"], "accuracy": classes.sum(axis=1)}
        for name, estimate in self.analysis.bootstrap.run(statistic).items():
            table = table.assign(**estimate.columns(name))
            few = support.get(name.removesuffix("_at_threshold"), classes.min(axis=1)) < MIN_SCANS
            table.loc[few, [f"{name}_low", f"{name}_high"]] = np.nan
        return self._named(table)

    def calibration(self) -> pd.DataFrame:
        """`brier`, `calibration_error`, and the test `sensitivity` and `specificity` at `Scores.thresholds`."""

        def statistic(weights: np.ndarray) -> dict[str, np.ndarray]:
            share, rows = weights[self.scans], []
            for test in self.tests:
                rates = weighted_confusion(test.labels, test.probabilities, share, test.thresholds).rates()
                errors = ((test.probabilities - test.labels) ** 2).astype(share.dtype)
                rows.append([ratio(errors @ share, share.sum(axis=0)), rates["sensitivity"], rates["specificity"]])
            return dict(zip(["brier", "sensitivity", "specificity"], np.swapaxes(rows, 0, 1), strict=True))

        errors = [reliability(test.labels, test.probabilities).error for test in self.tests]
        table = pd.DataFrame({"entry": self.entries, "calibration_error": errors})
        for name, estimate in self.analysis.bootstrap.run(statistic).items():
            table = table.assign(**estimate.columns(name))
        return self._named(table)

    @property
    def uninformed_brier(self) -> float:
        """The Brier score of giving every scan the share of positive ones."""
        return brier(self.labels, np.full(len(self.labels), self.labels.mean()))

    def confusions(self) -> pd.DataFrame:
        """The four cells at `facts.threshold`, and every rate that follows from them."""
        rows = []
        for entry, test in zip(self.entries, self.tests, strict=True):
            matrix = confusion(test.labels, test.probabilities, self.analysis.facts.threshold)
            rows.append({"entry": entry, **matrix._asdict(), **matrix.all_rates()})
        return self._named(pd.DataFrame(rows))
