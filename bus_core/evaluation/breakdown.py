"""Where ranked entries fail. Here the test scans of all folds are pooled."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import weighted_confusion, weighted_scores
from bus_core.evaluation.calibration import brier, choose_threshold, reliability
from bus_core.evaluation.metrics import METRICS, confusion, ratio
from bus_core.results.comparison import ENTRY

TARGET_SENSITIVITY = 0.9
FACTORS = ["source", "device", "birads"]
UNKNOWN = "not recorded"
MIN_SCANS = 5
"""Drawing from fewer scans of a class cannot show how that class varies."""


class Breakdown:
    """Each table has an `entry` column, and keeps the order of `entries`."""

    def __init__(self, analysis: Analysis, entries: Sequence[int]) -> None:
        self.analysis, self.entries = analysis, list(entries)
        folds = analysis.scores.test
        self.scans = np.concatenate([fold.scans for fold in folds])
        self.labels = np.concatenate([fold.labels for fold in folds])
        self.probabilities = {
            entry: np.concatenate([fold.probabilities[entry] for fold in folds]) for entry in self.entries
        }

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        names = self.analysis.scores.entries[ENTRY].reset_index(names="entry")
        return names.merge(table, on="entry", how="right")

    def _levels(self) -> dict[tuple[str, str], np.ndarray]:
        """The pooled positions of each source, device and BI-RADS category."""
        scans = self.analysis.comparison.scans.iloc[self.scans]
        levels = {}
        for factor in FACTORS:
            values = scans[factor].fillna("").astype(str).to_numpy()
            if (values != "").any():
                for level in sorted(set(values), key=lambda name: (name == "", name)):
                    levels[factor, level or UNKNOWN] = np.flatnonzero(values == level)
        return levels

    def subgroups(self) -> pd.DataFrame:
        """`factor`, `level`, its `benign` and `malignant` scans, and the METRICS with their intervals."""
        levels, threshold = self._levels(), self.analysis.facts.threshold

        def statistic(weights: np.ndarray) -> dict[str, np.ndarray]:
            values = np.empty((len(METRICS), len(self.entries), len(levels), weights.shape[1]), weights.dtype)
            for column, part in enumerate(levels.values()):
                labels, share = self.labels[part], weights[self.scans[part]]
                for row, scores in enumerate(self.probabilities.values()):
                    values[:, row, column] = weighted_scores(labels, scores[part], share, threshold)
            return dict(zip(METRICS, values, strict=True))

        counts = [(*key, *np.bincount(self.labels[part], minlength=2)) for key, part in levels.items()]
        rows = [(entry, *level) for entry in self.entries for level in counts]
        table = pd.DataFrame(rows, columns=["entry", "factor", "level", "benign", "malignant"])
        for name, estimate in self.analysis.bootstrap.run(statistic).items():
            table = table.assign(**estimate.columns(name))
        classes = table[["benign", "malignant"]]
        support = {"sensitivity": table["malignant"], "specificity": table["benign"], "accuracy": classes.sum(axis=1)}
        for name in METRICS:
            table.loc[support.get(name, classes.min(axis=1)) < MIN_SCANS, [f"{name}_low", f"{name}_high"]] = np.nan
        return self._named(table)

    def thresholds(self, entry: int) -> np.ndarray:
        """For each pooled scan, the threshold that reaches the target on its own fold's validation scans.

        NaN where that fold has no malignant validation scan.
        """
        scores = self.analysis.scores
        chosen = [
            choose_threshold(labels, probabilities, TARGET_SENSITIVITY) if labels.any() else np.nan
            for labels, probabilities in (fold.of(entry) for fold in scores.validation)
        ]
        return np.repeat(chosen, [len(fold.scans) for fold in scores.test])

    def calibration(self) -> pd.DataFrame:
        """`brier`, `calibration_error`, and the test `sensitivity` and `specificity` at `thresholds`."""
        thresholds = {entry: self.thresholds(entry) for entry in self.entries}

        def statistic(weights: np.ndarray) -> dict[str, np.ndarray]:
            share, rows = weights[self.scans], []
            for entry, scores in self.probabilities.items():
                known = ~np.isnan(thresholds[entry])
                kept = share if known.all() else share[known]
                rates = weighted_confusion(self.labels[known], scores[known], kept, thresholds[entry][known]).rates()
                errors = ((scores - self.labels) ** 2).astype(share.dtype)
                rows.append([ratio(errors @ share, share.sum(axis=0)), rates["sensitivity"], rates["specificity"]])
            return dict(zip(["brier", "sensitivity", "specificity"], np.swapaxes(rows, 0, 1), strict=True))

        errors = [reliability(self.labels, scores).error for scores in self.probabilities.values()]
        table = pd.DataFrame({"entry": self.entries, "calibration_error": errors})
        for name, estimate in self.analysis.bootstrap.run(statistic).items():
            table = table.assign(**estimate.columns(name))
        return self._named(table)

    @property
    def uninformed_brier(self) -> float:
        """The Brier score of giving every scan the share of malignant ones."""
        return brier(self.labels, self.labels.mean())

    def confusions(self) -> pd.DataFrame:
        """The four cells, and every rate that follows from them."""
        rows = []
        for entry, scores in self.probabilities.items():
            matrix = confusion(self.labels, scores, self.analysis.facts.threshold)
            rows.append({"entry": entry, **matrix._asdict(), **matrix.all_rates()})
        return self._named(pd.DataFrame(rows))
