"""What each method of a comparison scored, and which one wins. A method is an encoder with a head, in one context."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.evaluation.calibration import calibrate, fit_platt, fit_temperature, temper, uncalibrate
from bus_core.evaluation.cases import Cases, Split, is_scored, joined, pool_clips, probabilities_of
from bus_core.evaluation.decision import by_preference
from bus_core.evaluation.design import Design
from bus_core.evaluation.metrics import AT_THRESHOLD, MACRO_METRICS, MEASURES, confusion, defined_mean, score
from bus_core.results.comparison import ENTRY, Comparison

SAME = 1e-6
"""Two probabilities that are this close differ only by rounding."""
MIN_EDGES = 30
"""The homophily of fewer edges is noise, or that of a few duplicates."""


class Scores:
    """Methods are numbered in the order of their first prediction. A table's column `entry` holds that number.

    A clip counts as one scan: `comparison` is the given one after `pool_clips`.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison = pool_clips(comparison)
        self.facts, self.design, self.target = (
            comparison.facts,
            Design.of(comparison.facts),
            comparison.facts.cohort.target,
        )
        self.measures = MEASURES if self.target.is_binary else MACRO_METRICS
        """The names of the test figures in `results` and `summary`."""
        rows = comparison.predictions
        method = rows.groupby(ENTRY, sort=False, observed=True).ngroup().to_numpy()
        self._names = rows[ENTRY].iloc[np.unique(method, return_index=True)[1]].astype(str)
        scan = pd.Index(comparison.scans["scan"]).get_indexer(rows["scan"])
        self.labels = comparison.scans["label"].to_numpy(dtype=int)
        self.groups = pd.factorize(comparison.scans["group"])[0]
        probability, fold = probabilities_of(rows), rows["fold"].to_numpy(dtype=int)

        def split(chosen: np.ndarray) -> Split:
            scans, column = np.unique(scan[chosen], return_inverse=True)
            matrix = np.full((len(self._names), len(scans), *probability.shape[1:]), np.nan)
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
        self.has_validation_thresholds = self.design.trains and self.target.is_binary and any(self.validation_cases)

    @cached_property
    def thresholds(self) -> np.ndarray:
        """Methods by folds. NaN where a fold has no positive validation scan, and with more than two classes."""
        if not self.target.is_binary:
            return np.full((len(self._names), len(self.test)), np.nan)
        methods = range(len(self._names))
        return np.array([[self.design.threshold(*fold.of(method)) for fold in self.validation] for method in methods])

    def with_threshold(self, method: int, value: float) -> "Scores":
        """A copy whose `cases` call a method positive from the calibrated probability `value`. Two classes only."""
        changed = copy.copy(self)
        changed.summary, changed.results, changed.thresholds = self.summary, self.results, self.thresholds.copy()
        changed.thresholds[method] = [uncalibrate(value, *fit_platt(*fold.of(method)[:2])) for fold in self.validation]
        changed.cases = [*self.cases]
        changed.cases[method] = [fold.scored() for fold in changed._cases(method)]
        return changed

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
        return joined(self._cases(method))

    def calibrated(self, method: int, fold: int, probabilities: np.ndarray) -> np.ndarray:
        """As a promoted model calibrates them, on the fold's validation scans. Without any, they stay as they are."""
        known = self.validation[fold].of(method)[:2]
        if not len(known[0]):
            return probabilities
        if self.target.is_binary:
            return calibrate(probabilities, *fit_platt(*known))
        return temper(probabilities, fit_temperature(*known))

    def shipped(self, method: int) -> Cases:
        """`pooled` with the `calibrated` probabilities that a promoted model would give, and without thresholds."""
        folds = [self.calibrated(method, number, fold.probabilities[method]) for number, fold in enumerate(self.test)]
        return self.pooled(method)._replace(probabilities=np.concatenate(folds)).at(np.nan)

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
        whole = [[is_scored(own).all() for own in fold.probabilities] for fold in self.test if len(fold.scans)]
        table["folds"] = np.sum(whole, axis=0, dtype=int)
        table["complete"] = table["folds"] == len(self.test)
        table["listed"] = ~table["leaks"] & (table["experiment"] == "")
        # A fold that failed for all methods leaves them comparable.
        table["ranked"] = table["listed"] & (table["folds"] == len(whole))
        return table

    def _measures(self, test: Cases) -> list[float]:
        values = list(score(test.labels, test.probabilities, self.facts.threshold).values())
        if self.target.is_binary:
            chosen = confusion(test.labels, test.probabilities, test.thresholds)
            values += [float(chosen.metric(name)) for name in AT_THRESHOLD]
        return values

    def by_source(self, method: int) -> pd.DataFrame:
        """The `measures` on the test scans of all folds, indexed by source."""
        test = self.pooled(method).scored()
        sources = self.comparison.scans["source"].to_numpy()[test.scans]
        rows = {source: self._measures(test.where(sources == source)) for source in sorted(set(sources))}
        return pd.DataFrame.from_dict(rows, orient="index", columns=self.measures)

    @cached_property
    def results(self) -> pd.DataFrame:
        """`entry`, ENTRY, `fold`, its `threshold`, the test `measures`, and those of the graph where there is one."""
        rows = [
            (method, fold, test.thresholds[0], *self._measures(test))
            for method, folds in enumerate(self.cases)
            for fold, test in enumerate(folds, start=1)
            if len(test.scans)
        ]
        types = {"entry": int, "fold": int} | dict.fromkeys(["threshold", *self.measures], float)
        table = pd.DataFrame(rows, columns=list(types)).astype(types).join(self.methods[ENTRY], on="entry")
        graphs = self.comparison.graphs.drop(columns="used")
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
        """What methods are ranked by: AUC, unless no test fold has two classes."""
        return "auc" if self.results["auc"].notna().any() else "accuracy"

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`methods` with each test metric's mean and `_sd` over folds, and the mean `validation_score`.

        The ranked methods come first, with the highest test score at the top.
        """
        folds = self.results.groupby("entry")[[*self.measures, "homophily"]]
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

    @cached_property
    def identical(self) -> dict[int, int]:
        """For each method that gives every scan the scores of a preferred method, the most preferred such method.

        A gated graph head whose gate stays shut is its linear probe, for example.
        """
        parts = [fold.probabilities for fold in (*self.test, *self.validation) if len(fold.scans)]
        if not parts:
            return {}
        sample = np.nan_to_num(np.concatenate([part[:, :10] for part in parts], axis=1).reshape(len(self._names), -1))
        order, twins = self.preferred.index.to_numpy(), dict[int, int]()
        for place, method in enumerate(order.tolist()):
            for other in order[:place][np.abs(sample[order[:place]] - sample[method]).max(axis=1) <= SAME].tolist():
                if all(np.allclose(part[method], part[other], 0, SAME, equal_nan=True) for part in parts):
                    twins[method] = twins.get(other, other)
                    break
        return twins
