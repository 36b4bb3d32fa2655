"""The clinical questions about a comparison, each computed once."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.cases import pool, unit_numbers
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.comparators import comparators_of, compare
from bus_core.evaluation.clinical.readers import Readers
from bus_core.evaluation.clinical.shortcuts import find_shortcuts, grouped_folds
from bus_core.evaluation.clinical.units import by_unit
from bus_core.evaluation.clinical.utility import decision_curve, utility
from bus_core.results.comparison import ENTRY


class ClinicalAnalysis:
    """`method` is the number of the ranked method that is compared with readers and put to clinical use.

    All but `shortcuts` is about the target's positive class against the rest, and needs such a class.
    """

    def __init__(self, analysis: Analysis, method: int) -> None:
        self._all_classes, self.method = analysis, method
        self.by_name = comparators_of(analysis.comparison)
        """Each `Comparator`, by its name."""
        unrated = np.full(len(analysis.comparison.scans), np.nan)
        self.ratings = self.by_name[birads.NAME].scores if birads.NAME in self.by_name else unrated

    @property
    def analysis(self) -> Analysis:
        return self._all_classes.binary

    @cached_property
    def larger(self) -> dict[str, "ClinicalAnalysis"]:
        """The same analyses by `lesion` and by `patient`, for each of these that pools some smaller tested units."""
        scores, comparison = self.analysis.scores, self.analysis.comparison
        rows = comparison.predictions
        own = replace(comparison, predictions=rows[(rows[ENTRY] == scores.methods.loc[self.method, ENTRY]).all(axis=1)])
        sizes, analyses = {len(scores.tested)}, {}
        for unit in ("lesion", "patient"):
            if (size := len(set(unit_numbers(comparison.scans[unit])[scores.tested]))) not in sizes:
                sizes.add(size)
                pooled = Analysis(pool(own, unit))
                pooled.scores.thresholds = scores.thresholds[[self.method]]
                analyses[unit] = ClinicalAnalysis(pooled, 0)
        return analyses

    @cached_property
    def units(self) -> pd.DataFrame:
        return by_unit(self.analysis, self.method)

    @cached_property
    def comparators(self) -> pd.DataFrame:
        return compare(self.analysis, self.method, list(self.by_name.values()))

    @cached_property
    def readers(self) -> Readers:
        return Readers(self.analysis, self.method, self.by_name)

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
        """`find_shortcuts`, with the method's AUC among scans that a significant shortcut does not tell apart."""
        comparison, scores = self._all_classes.comparison, self._all_classes.scores
        scans, model = comparison.scans, scores.pooled(self.method)
        if scores.design.trains:
            used = (comparison.folds.query(f"fold == {number + 1}")["scan"] for number in range(len(scores.test)))
            rows = zip((np.flatnonzero(scans["scan"].isin(own)) for own in used), scores.test, strict=True)
            folds = [(np.setdiff1d(own, test.scans), test.scans) for own, test in rows]
        else:
            folds = grouped_folds(scans, comparison.facts.seed)
        appearance = comparison.appearance.pivot_table("value", "scan", "name").reindex(scans["scan"])
        # A study may test a scan in several folds. An evaluation's probabilities serve every fold of the shortcuts.
        by_fold = np.full((len(folds), len(scans), *model.probabilities.shape[1:]), np.nan)
        by_fold[model.folds if scores.design.trains else slice(None), model.scans] = model.probabilities
        return find_shortcuts(scans, appearance, folds, scores.target, comparison.facts.seed, by_fold)
