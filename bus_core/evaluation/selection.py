"""Choices between entries. They read validation scans only."""

from collections.abc import Sequence

import numpy as np

from bus_core.evaluation.bootstrap import defined_mean
from bus_core.evaluation.scores import Scores


class Selection:
    """Ties, and folds without validation scans, go to the entry that was listed first."""

    def __init__(self, scores: Scores) -> None:
        results = scores.validation_results
        self.merit = np.full((len(scores.entries), len(scores.test)), np.nan)
        """Validation AUC, entries by folds; accuracy in a fold whose validation scans are of one class."""
        self.merit[results["entry"], results["fold"] - 1] = results["auc"].fillna(results["accuracy"])
        self.possible = not results.empty

    def in_each_fold(self, candidates: Sequence[int]) -> np.ndarray:
        """Each fold's own best. One choice for all folds would read test labels, since one fold's
        validation scans are another's test scans."""
        entries = np.sort(candidates)
        return entries[np.nan_to_num(self.merit[entries], nan=-1).argmax(axis=0)]

    def overall(self, candidates: Sequence[int]) -> list[int]:
        """The candidates by falling mean over folds."""
        entries = np.sort(np.asarray(candidates, dtype=int))
        return entries[np.argsort(-defined_mean(self.merit[entries], axis=1), kind="stable")].tolist()
