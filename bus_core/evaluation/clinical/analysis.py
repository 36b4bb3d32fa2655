"""The clinical questions about a comparison, each computed once."""

from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.comparators import comparators_of, compare
from bus_core.evaluation.clinical.shortcuts import Fold, Shortcuts, grouped_folds
from bus_core.evaluation.clinical.units import by_unit
from bus_core.evaluation.clinical.utility import decision_curve, utility


class ClinicalAnalysis:
    """`entry` is the number of the ranked method that is compared with readers and put to clinical use."""

    def __init__(self, analysis: Analysis, method: int) -> None:
        self.analysis, self.method = analysis, method
        self.entry = method  # TEMPORARY
        self.by_name = comparators_of(analysis.comparison)
        """Each `Comparator`, by its name."""
        unrated = np.full(len(analysis.comparison.scans), np.nan)
        self.ratings = self.by_name[birads.NAME].scores if birads.NAME in self.by_name else unrated

    @cached_property
    def units(self) -> pd.DataFrame:
        return by_unit(self.analysis, self.method)

    @cached_property
    def comparators(self) -> pd.DataFrame:
        return compare(self.analysis, self.method, list(self.by_name.values()))

    @cached_property
    def added_value(self) -> pd.DataFrame:
        return birads.added_value(self.analysis, self.method, self.ratings)

    @cached_property
    def utility(self) -> pd.DataFrame:
        return utility(self.analysis, self.method, self.ratings)

    @cached_property
    def decision_curve(self) -> pd.DataFrame:
        return decision_curve(self.analysis, self.method, self.ratings)

    @cached_property
    def shortcuts(self) -> pd.DataFrame:
        """`Shortcuts.table`. A significant one has the leader's `Shortcuts.auc_within`, as `leader_auc` and so on."""
        comparison, folds = self.analysis.comparison, self._folds()
        appearance = comparison.appearance.pivot_table("value", "scan", "name").reindex(comparison.scans["scan"])
        shortcuts = Shortcuts(comparison.scans, appearance, folds, comparison.facts.seed)
        table, leader = shortcuts.table(), self.analysis.scores.pooled(self.analysis.ranked.index[0])
        # A scan may be tested in several folds. An evaluation's probabilities serve every fold of the shortcuts.
        by_fold = np.full((len(folds), len(comparison.scans)), np.nan)
        by_fold[leader.folds if self.analysis.design.trains else slice(None), leader.scans] = leader.probabilities
        within = {row: shortcuts.auc_within(name, by_fold) for row, name in table["name"][table["significant"]].items()}
        return table.join(pd.DataFrame.from_dict(within, orient="index").add_prefix("leader_"))

    def _folds(self) -> list[Fold]:
        scans, stored = self.analysis.comparison.scans, self.analysis.comparison.folds
        if not self.analysis.design.trains:
            return grouped_folds(scans, self.analysis.facts.seed)
        folds = []
        for number, test in enumerate(self.analysis.scores.test, start=1):
            used = scans["scan"].isin(stored["scan"][stored["fold"] == number])
            folds.append((np.setdiff1d(np.flatnonzero(used), test.scans), test.scans))
        return folds
