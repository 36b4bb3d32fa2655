"""What a comparison shows: each method with its intervals, and the paired differences between methods."""

import copy
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bus_core.evaluation.bootstrap import Estimate, GroupBootstrap, differences
from bus_core.evaluation.cases import Cases, binary_view, rate_columns
from bus_core.evaluation.scores import Scores
from bus_core.results.comparison import ENTRY, Comparison

DRAWN = ["auc", "f1", "balanced_accuracy"]
"""The measures whose intervals come from the bootstrap. The others are rates, which `decision.rate` bounds."""


class Analysis:
    """Tables are indexed by, or refer to, the method numbers of `Scores`."""

    def __init__(self, comparison: Comparison) -> None:
        self.scores = scores = Scores(comparison)
        self.comparison, self.facts, self.design, self.tested = (
            scores.comparison,
            scores.facts,
            scores.design,
            scores.tested,
        )
        self.bootstrap = GroupBootstrap(scores.groups, self.tested, self.facts.seed)
        self.drawn_measures = [name for name in DRAWN if name in scores.measures]

    @cached_property
    def _binary(self) -> "Analysis":
        return Analysis(binary_view(self.comparison))

    @property
    def binary(self) -> "Analysis":
        """The analysis of the positive class against the rest, with the same method numbers."""
        return self if self.scores.target.is_binary else self._binary

    def with_threshold(self, method: int, value: float) -> "Analysis":
        """A copy for the analyses of one method, which is called positive from the calibrated probability `value`.

        `summary` and the paired tests stay as they are.
        """
        changed = copy.copy(self)
        changed.summary, changed._drawn = self.summary, self._drawn
        if self.scores.target.is_binary:
            changed.scores = self.scores.with_threshold(method, value)
        else:
            changed._binary = self._binary.with_threshold(method, value)
        return changed

    def draw(self, methods: Sequence[Sequence[Cases]], names: Sequence[str]) -> dict[str, Estimate]:
        """Each named metric at `facts.threshold`, by method and fold. `methods` has the cases of each one's folds."""
        fixed = [[fold.at(self.facts.threshold) for fold in folds] for folds in methods]
        estimate = self.bootstrap.estimate(
            lambda weights: [[[fold.metric(name, weights) for fold in folds] for folds in fixed] for name in names]
        )
        return {name: estimate[number] for number, name in enumerate(names)}

    def measures(self, methods: Sequence[Sequence[Cases]], drawn: dict[str, Estimate]) -> pd.DataFrame:
        """A row for each method: the mean over folds of each of `Scores.measures`, with `_low` and `_high`."""
        parts: list[Any] = [drawn[name].mean(axis=1).columns(name) for name in self.drawn_measures]
        if self.scores.target.is_binary:
            parts.append(rate_columns([fold.at(self.facts.threshold) for fold in folds]) for folds in methods)
            parts.append(rate_columns(folds, suffix="_at_threshold") for folds in methods)
        else:
            parts.append(rate_columns(folds, ["accuracy"]) for folds in methods)
        table = pd.concat(map(pd.DataFrame, parts), axis=1)
        return table[[name + end for name in self.scores.measures for end in ("", "_low", "_high")]]

    @cached_property
    def _drawn(self) -> dict[str, Estimate]:
        return self.draw(self.scores.cases, sorted({*self.drawn_measures, self.scores.metric}))

    @property
    def by_fold(self) -> Estimate:
        """The ranking metric, by method and fold."""
        return self._drawn[self.scores.metric]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`Scores.summary` with each metric's `_low` and `_high`, and the method's number as `entry`."""
        table = self.scores.summary
        if not table.empty:
            table = table.assign(**self.measures(self.scores.cases, self._drawn))
        return table.assign(entry=table.index)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The part of `summary` that may be compared, the highest test score first."""
        return self.summary[self.summary["ranked"]]

    @cached_property
    def favourites(self) -> pd.DataFrame:
        """`ranked` in the order of `decision.by_preference`. The first row is `Scores.winner`."""
        return self.ranked.loc[self.scores.preferred.query("ranked").index]

    def _picks(self, candidates: Sequence[int]) -> np.ndarray:
        """The candidate with the best validation score in each fold. Ties go to the one that was listed first.

        One choice for all folds would read test labels, since one fold's validation scans are another's test scans.
        """
        methods = np.sort(candidates)
        return methods[np.nan_to_num(self.scores.validation_scores[methods], nan=-1).argmax(axis=0)]

    def _chosen(self, choices: Sequence[Sequence[int]]) -> Estimate:
        """For each set of candidates, the test score of picking one in each fold on validation."""
        picks = np.array([self._picks(candidates) for candidates in choices])
        return self.by_fold[picks, np.arange(picks.shape[1])].mean(axis=1)

    def _differences(self, choices: Sequence[Sequence[int]], first: ArrayLike, second: ArrayLike) -> pd.DataFrame:
        """`bootstrap.differences` between `_chosen` sets, and whether the two have `identical` scores."""
        twins = self.scores.identical
        picks = np.array([[twins.get(method, method) for method in self._picks(own)] for own in choices])
        identical = (picks[np.asarray(first, dtype=int)] == picks[np.asarray(second, dtype=int)]).all(axis=1)
        return differences(self._chosen(choices), first, second, self.bootstrap.groups).assign(identical=identical)

    def _picks_in_words(self, candidates: Sequence[int]) -> str:
        """`linear`, or `linear in 2, gcn/split in 1` where the folds disagree."""
        picked = self.scores.methods.loc[self._picks(candidates)[[len(fold.scans) > 0 for fold in self.scores.test]]]
        heads = picked["head"].mask(picked["uses_graph"], picked["head"] + "/" + picked["context"])
        names = Counter(heads).most_common()
        return names[0][0] if len(names) == 1 else ", ".join(f"{name} in {folds}" for name, folds in names)

    @cached_property
    def expected(self) -> dict[str, float]:
        """`score`, `score_low` and `score_high` of choosing among all ranked methods fold by fold."""
        return self._chosen([self.ranked.index]).figure("score")

    @cached_property
    def leads(self) -> pd.DataFrame:
        """The test leader minus each other method. Test scores picked the leader, so Holm corrects for all pairs."""
        first, second = np.triu_indices(len(self.ranked), 1)
        pairs = self._differences([[method] for method in self.ranked.index], first, second)
        return pairs[first == 0].set_index(self.ranked.index[1:])

    @cached_property
    def encoder_pairs(self) -> pd.DataFrame:
        """Every pair of encoders, each with the head that validation picks in each fold; the best first."""
        choices = self.ranked.groupby("encoder").groups
        order = np.argsort(-self._chosen(list(choices.values())).value, kind="stable")
        first, second = (order[side] for side in np.triu_indices(len(order), 1))
        sides = np.array([(encoder, self._picks_in_words(methods)) for encoder, methods in choices.items()])
        columns = ["first", "first_head", "second", "second_head"]
        table = pd.DataFrame(np.c_[sides[first], sides[second]], columns=columns)
        return table.join(self._differences(list(choices.values()), first, second))

    @cached_property
    def same_head_pairs(self) -> pd.DataFrame:
        """Every pair of encoders under one head and context; graph heads first, as in the papers."""
        methods = self.ranked.assign(place=range(len(self.ranked)))[[*ENTRY, "uses_graph", "place"]]
        heads = methods.sort_index().sort_values("uses_graph", ascending=False, kind="stable")[ENTRY[1:]]
        pairs = heads.drop_duplicates().merge(methods).merge(methods, on=ENTRY[1:]).query("place_x < place_y")
        table = pairs[[*ENTRY[1:], "encoder_x", "encoder_y"]].set_axis([*ENTRY[1:], "first", "second"], axis=1)
        tests = self._differences([[method] for method in methods.index], pairs["place_x"], pairs["place_y"])
        return table.reset_index(drop=True).join(tests)

    @cached_property
    def graph_gains(self) -> pd.DataFrame:
        """Each graph head minus the baseline on the same embeddings that validation picks in each fold."""
        baselines = self.ranked[~self.ranked["uses_graph"]].groupby("encoder").groups
        graphs = self.ranked[self.ranked["uses_graph"] & self.ranked["encoder"].isin(list(baselines))]
        if graphs.empty:
            return pd.DataFrame()
        choices = [*([method] for method in graphs.index), *baselines.values()]
        baseline = len(graphs) + pd.Index(list(baselines)).get_indexer(graphs["encoder"])
        gains = self._differences(choices, np.arange(len(graphs)), baseline)
        words = {encoder: self._picks_in_words(methods) for encoder, methods in baselines.items()}
        table = graphs[ENTRY].assign(baseline=graphs["encoder"].map(words)).join(gains.set_index(graphs.index))
        return table.rename(columns={"first_score": "graph_score", "second_score": "baseline_score"})
