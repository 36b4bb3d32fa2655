"""What each method of a comparison scored, and which one wins. A method is an encoder with a head, in one context."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.evaluation.calibration import calibrate, fit_platt
from bus_core.evaluation.cases import Cases, Split
from bus_core.evaluation.decision import by_preference
from bus_core.evaluation.design import Design
from bus_core.evaluation.metrics import AT_THRESHOLD, MEASURES, confusion, defined_mean, score
from bus_core.results.comparison import ENTRY, Comparison

MIN_EDGES = 30
"""The homophily of fewer edges is noise, or that of a few duplicates."""


class Scores:
    """Methods are numbered in the order of their first prediction. A table's column `entry` holds that number."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.facts, self.design = comparison, comparison.facts, Design.of(comparison.facts)
        rows = comparison.predictions
        method = rows.groupby(ENTRY, sort=False, observed=True).ngroup().to_numpy()
        self._names = rows[ENTRY].iloc[np.unique(method, return_index=True)[1]].astype(str)
        scan = pd.Index(comparison.scans["scan"]).get_indexer(rows["scan"])
        self.labels = self.facts.cohort.target.binary_view().labels(comparison.scans["label"].to_numpy(dtype=int))
        """For each row of `comparison.scans`, 1 for the target's positive class and 0 for the rest."""
        self.groups = pd.factorize(comparison.scans["group"])[0]
        probability, fold = rows["probability"].to_numpy(dtype=float), rows["fold"].to_numpy(dtype=int)

        def split(chosen: np.ndarray) -> Split:
            scans, column = np.unique(scan[chosen], return_inverse=True)
            matrix = np.full((len(self._names), len(scans)), np.nan)
            matrix[method[chosen], column] = probability[chosen]
            return Split(scans, self.labels[scans], matrix, self.groups[scans])

        tested = (rows["split"] == "test").to_numpy(dtype=bool)
        numbers = range(1, len(self.facts.fold_names) + 1)
        self.validation, self.test = ([split(part & (fold == n)) for n in numbers] for part in (~tested, tested))
        self.tested = np.unique(scan[tested])
        """The row numbers of all test scans."""
        self.validation_cases = [len(set(own.groups[own.labels == 1])) for own in self.validation if len(own.scans)]
        """The number of positive groups in each fold that has validation scans."""
        self.has_validation = bool(self.validation_cases)
        self.has_validation_thresholds = self.design.trains and any(self.validation_cases)

    @cached_property
    def thresholds(self) -> np.ndarray:
        """Methods by folds. NaN where a fold has no positive validation scan."""
        methods = range(len(self._names))
        return np.array([[self.design.threshold(*fold.of(method)) for fold in self.validation] for method in methods])

    def _cases(self, method: int) -> Iterator[Cases]:
        for fold, (scans, labels, probabilities, groups) in enumerate(self.test):
            thresholds, folds = (np.broadcast_to(one, len(scans)) for one in (self.thresholds[method, fold], fold))
            yield Cases(scans, labels, probabilities[method], thresholds, folds, groups)

    @cached_property
    def cases(self) -> list[list[Cases]]:
        """For each method and fold, the test scans that the method scored."""
        return [[fold.scored() for fold in self._cases(method)] for method in range(len(self._names))]

    def pooled(self, method: int) -> Cases:
        """The test scans of all folds, in the same order for every method. What a method did not score is NaN."""
        return Cases(*map(np.concatenate, zip(*self._cases(method), strict=True)))

    def calibrated(self, method: int, fold: int, split: Split) -> np.ndarray:
        """By Platt's method on the fold's validation scans. Without any, the probabilities stay as they are."""
        return calibrate(split.probabilities[method], *fit_platt(*self.validation[fold].of(method)[:2]))

    @cached_property
    def methods(self) -> pd.DataFrame:
        """ENTRY, the columns of each method's `HeadRow` and `OriginRow`, and these:

        - `folds`: how many folds the method scored whole; `complete`: all of them.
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
        # A fold that failed for all methods leaves them comparable.
        table["ranked"] = table["listed"] & (table["folds"] == len(whole))
        return table

    def _measures(self, test: Cases) -> list[float]:
        chosen = confusion(test.labels, test.probabilities, test.thresholds)
        fixed = score(test.labels, test.probabilities, self.facts.threshold)
        return [*fixed.values(), *(float(chosen.metric(name)) for name in AT_THRESHOLD)]

    def by_source(self, method: int) -> pd.DataFrame:
        """The MEASURES on the test scans of all folds, indexed by source."""
        test = self.pooled(method).scored()
        sources = self.comparison.scans["source"].to_numpy()[test.scans]
        rows = {source: self._measures(test.where(sources == source)) for source in sorted(set(sources))}
        return pd.DataFrame.from_dict(rows, orient="index", columns=MEASURES)

    @cached_property
    def results(self) -> pd.DataFrame:
        """`entry`, ENTRY, `fold`, its `threshold`, the test MEASURES, and those of the graph where there is one."""
        rows = [
            (method, fold, test.thresholds[0], *self._measures(test))
            for method, folds in enumerate(self.cases)
            for fold, test in enumerate(folds, start=1)
            if len(test.scans)
        ]
        types = {"entry": int, "fold": int} | dict.fromkeys(["threshold", *MEASURES], float)
        table = pd.DataFrame(rows, columns=list(types)).astype(types).join(self.methods[ENTRY], on="entry")
        graphs = self.comparison.graphs
        graph_types = dict.fromkeys(graphs.columns, float) | dict.fromkeys(ENTRY, str) | {"fold": int}
        return table.merge(graphs.astype(graph_types), on=[*ENTRY, "fold"], how="left")

    @cached_property
    def validation_scores(self) -> np.ndarray:
        """Methods by folds: the validation AUC, or the accuracy in a fold whose validation scans are of one class."""
        values = np.empty((len(self.methods), len(self.validation)))
        for method, fold in np.ndindex(values.shape):
            own = score(*self.validation[fold].of(method)[:2], self.facts.threshold)
            values[method, fold] = own["accuracy" if np.isnan(own["auc"]) else "auc"]
        return values

    @cached_property
    def metric(self) -> str:
        """What methods are ranked by: AUC, unless no test fold has both classes."""
        return "auc" if self.results["auc"].notna().any() else "accuracy"

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`methods` with each test metric's mean and `_sd` over folds, and the mean `validation_score`.

        The ranked methods come first, with the highest test score at the top.
        """
        folds = self.results.groupby("entry")[[*MEASURES, "homophily"]]
        table = self.methods.join(folds.mean()).join(folds.std().add_suffix("_sd"))
        table["validation_score"] = defined_mean(self.validation_scores, axis=1)
        # The others are not sorted by score, since that would look like a rank.
        table["merit"] = table[self.metric].where(table["ranked"])
        order = ["ranked", "merit", "leaks", "experiment"]
        return table.sort_values(order, ascending=[False, False, True, True]).drop(columns="merit")

    @cached_property
    def preferred(self) -> pd.DataFrame:
        """`summary` in the order of `decision.by_preference`."""
        return by_preference(self.summary)

    @property
    def winner(self) -> pd.Series | None:
        """The row of the method that the report follows and `bus promote` registers. Its `name` is its number."""
        ranked = self.preferred[self.preferred["ranked"]]
        return None if ranked.empty else ranked.iloc[0]
