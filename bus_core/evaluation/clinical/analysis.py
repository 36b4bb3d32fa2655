"""The clinical questions about a comparison, each computed once."""

from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.comparators import comparators_of, compare
from bus_core.evaluation.clinical.shortcuts import Shortcuts, grouped_folds
from bus_core.evaluation.clinical.units import by_unit
from bus_core.evaluation.clinical.utility import decision_curve, utility


class ClinicalAnalysis:
    """`method` is the number of the ranked method that is compared with readers and put to clinical use."""

    def __init__(self, analysis: Analysis, method: int) -> None:
        self.analysis, self.method = analysis, method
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
        """`Shortcuts.table`. A significant row has the test leader's `auc_within`, as `leader_auc` and so on."""
        comparison, scores = self.analysis.comparison, self.analysis.scores
        scans, leader = comparison.scans.assign(label=scores.labels), scores.pooled(self.analysis.ranked.index[0])
        if scores.design.trains:
            used = (comparison.folds.query(f"fold == {number + 1}")["scan"] for number in range(len(scores.test)))
            rows = zip((np.flatnonzero(scans["scan"].isin(own)) for own in used), scores.test, strict=True)
            folds = [(np.setdiff1d(own, test.scans), test.scans) for own, test in rows]
        else:
            folds = grouped_folds(scans, comparison.facts.seed)
        appearance = comparison.appearance.pivot_table("value", "scan", "name").reindex(scans["scan"])
        shortcuts = Shortcuts(scans, appearance, folds, comparison.facts.seed)
        # A study may test a scan in several folds. An evaluation's probabilities serve every fold of the shortcuts.
        by_fold = np.full((len(folds), len(scans)), np.nan)
        by_fold[leader.folds if scores.design.trains else slice(None), leader.scans] = leader.probabilities
        table = shortcuts.table()
        within = {row: shortcuts.auc_within(name, by_fold) for row, name in table["name"][table["significant"]].items()}
        return table.join(pd.DataFrame.from_dict(within, orient="index").add_prefix("leader_"))
