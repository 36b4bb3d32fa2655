"""A comparison's predictions as one matrix per fold, and what each entry scored."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bus_core.evaluation.bootstrap import weighted_measures
from bus_core.evaluation.metrics import MEASURES, threshold_for
from bus_core.results.comparison import ENTRY, Comparison

MIN_EDGES = 30
"""The homophily of fewer edges is noise, or that of a few duplicates."""


@dataclass(frozen=True)
class Split:
    """The validation or test scans of one fold."""

    scans: np.ndarray
    """Row numbers in `Comparison.scans`."""
    labels: np.ndarray
    probabilities: np.ndarray
    """Entries by scans; NaN where an entry has no prediction."""

    def of(self, entry: int) -> tuple[np.ndarray, np.ndarray]:
        """Labels and probabilities of the scans that an entry scored."""
        scored = ~np.isnan(self.probabilities[entry])
        return self.labels[scored], self.probabilities[entry, scored]


class Pooled(NamedTuple):
    """One entry's test scans, fold after fold. Each array has a value for each scan."""

    scans: np.ndarray
    """Row numbers in `Comparison.scans`, and so in the weights of a bootstrap draw."""
    labels: np.ndarray
    probabilities: np.ndarray
    thresholds: np.ndarray
    """That of the scan's fold, from `Scores.thresholds`."""
    folds: np.ndarray
    """Counted from 0, as in `Scores.test`."""


class Scores:
    """Entries are numbered in the order of their first prediction, and folds from 0."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.facts = comparison, comparison.facts
        rows = comparison.predictions
        entry = rows.groupby(ENTRY, sort=False, observed=True).ngroup().to_numpy()
        self._names = rows[ENTRY].iloc[np.unique(entry, return_index=True)[1]].astype(str)
        scan = pd.Index(comparison.scans["scan"]).get_indexer(rows["scan"])
        labels = comparison.scans["label"].to_numpy(dtype=int)
        probability, fold = rows["probability"].to_numpy(dtype=float), rows["fold"].to_numpy(dtype=int)

        def split(chosen: np.ndarray) -> Split:
            scans, column = np.unique(scan[chosen], return_inverse=True)
            matrix = np.full((len(self._names), len(scans)), np.nan)
            matrix[entry[chosen], column] = probability[chosen]
            return Split(scans, labels[scans], matrix)

        tested = (rows["split"] == "test").to_numpy(dtype=bool)
        folds = range(1, len(comparison.facts.fold_names) + 1)
        self.test = [split(tested & (fold == number)) for number in folds]
        self.validation = [split(~tested & (fold == number)) for number in folds]
        self.tested = np.unique(scan[tested])
        """The row numbers of all test scans."""

    @cached_property
    def entries(self) -> pd.DataFrame:
        """ENTRY, the columns of its `HeadRow` and `OriginRow`, and these:

        - `folds`: how many it scored whole; `complete`: all of them.
        - `listed`: it is no side experiment and has read no test label; `ranked`: it also lacks no fold.
        - `by_source`: it is given masks, which each source draws in its own way, so its headline figures
          are not pooled over sources.
        """
        table = self._names
        for more in (self.comparison.heads, self.comparison.origins):
            table = table.merge(more.drop_duplicates(["encoder", "head"]), on=["encoder", "head"], how="left")
        texts, flags = ["experiment", "code", "recipe"], ["leaks", "uses_graph", "needs_mask"]
        table[texts], table[flags] = table[texts].fillna("").astype(str), table[flags].eq(True)
        table["by_source"] = table["needs_mask"] & (self.comparison.scans["source"].iloc[self.tested].nunique() > 1)
        whole = [~np.isnan(fold.probabilities).any(axis=1) for fold in self.test if len(fold.scans)]
        table["folds"] = np.sum(whole, axis=0, dtype=int)
        table["complete"] = table["folds"] == len(self.test)
        table["listed"] = ~table["leaks"] & (table["experiment"] == "")
        # A fold that failed for all entries leaves them comparable.
        table["ranked"] = table["listed"] & (table["folds"] == len(whole))
        return table

    @cached_property
    def thresholds(self) -> np.ndarray:
        """Entries by folds: the highest threshold that reaches `facts.sensitivity` on the fold's validation scans.

        NaN where none of them is positive. An external evaluation has the model's own threshold.
        """
        facts = self.facts
        thresholds = np.full((len(self._names), len(self.test)), facts.threshold)
        if facts.protocol != "external":
            for entry, fold in np.ndindex(thresholds.shape):
                thresholds[entry, fold] = threshold_for(*self.validation[fold].of(entry), facts.sensitivity)
        return thresholds

    def pooled(self, entry: int) -> Pooled:
        """All ranked entries have the same scans in the same order. Others have NaN for what they did not score."""
        parts = [(fold.scans, fold.labels, fold.probabilities[entry]) for fold in self.test]
        scans, labels, probabilities = map(np.concatenate, zip(*parts, strict=True))
        folds = np.repeat(np.arange(len(self.test)), [len(fold.scans) for fold in self.test])
        return Pooled(scans, labels, probabilities, self.thresholds[entry, folds], folds)

    @property
    def has_validation_thresholds(self) -> bool:
        return self.facts.protocol != "external" and not np.isnan(self.thresholds).all()

    def _measures(self, labels: np.ndarray, probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return weighted_measures(labels, probabilities, np.ones((len(labels), 1)), self.facts.threshold, chosen)[:, 0]

    def _measure(self, splits: list[Split]) -> pd.DataFrame:
        rows = [
            (entry, fold + 1, chosen, *self._measures(*splits[fold].of(entry), np.asarray(chosen)))
            for (entry, fold), chosen in np.ndenumerate(self.thresholds)
            if not np.isnan(splits[fold].probabilities[entry]).all()
        ]
        types = {"entry": int, "fold": int} | dict.fromkeys(["threshold", *MEASURES], float)
        return pd.DataFrame(rows, columns=list(types)).astype(types)

    def by_source(self, entry: int) -> pd.DataFrame:
        """The MEASURES on the test scans of all folds, indexed by source."""
        test = self.pooled(entry)
        sources = self.comparison.scans["source"].to_numpy()[test.scans]
        rows = {
            source: self._measures(test.labels[own], test.probabilities[own], test.thresholds[own])
            for source in sorted(set(sources))
            for own in [sources == source]
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=MEASURES)

    @cached_property
    def results(self) -> pd.DataFrame:
        """`entry`, ENTRY, `fold`, its `threshold`, the test MEASURES, and those of the graph where there is one."""
        table = self._measure(self.test).join(self.entries[ENTRY], on="entry")
        keys = [*ENTRY, "fold"]
        graphs = self.comparison.graphs
        types = dict.fromkeys(graphs.columns, float) | dict.fromkeys(ENTRY, str) | {"fold": int}
        return table.merge(graphs.astype(types), on=keys, how="left")

    @cached_property
    def validation_results(self) -> pd.DataFrame:
        """`entry`, `fold` and the validation MEASURES."""
        return self._measure(self.validation)

    @cached_property
    def metric(self) -> str:
        """What entries are ranked by: AUC, unless no test fold has both classes."""
        return "auc" if self.results["auc"].notna().any() else "accuracy"

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`entries` with the mean and `_sd` over folds of each test metric; ranked ones first, best first."""
        folds = self.results.groupby("entry")[[*MEASURES, "homophily"]]
        table = self.entries.join(folds.mean()).join(folds.std().add_suffix("_sd"))
        # The others are not sorted by score, since that would look like a rank.
        table["merit"] = table[self.metric].where(table["ranked"])
        order = ["ranked", "merit", "leaks", "experiment"]
        return table.sort_values(order, ascending=[False, False, True, True]).drop(columns="merit")

    @property
    def simulated(self) -> bool:
        return self.facts.cohort.simulated
