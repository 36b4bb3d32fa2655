"""What a comparison shows: each method with its intervals, and the paired differences between methods."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.evaluation.bootstrap import Estimate, GroupBootstrap, differences
from bus_core.evaluation.cases import Cases, rate_columns
from bus_core.evaluation.metrics import MEASURES
from bus_core.evaluation.scores import Scores
from bus_core.results.comparison import ENTRY, Comparison

DRAWN = ["auc", "f1"]
"""The MEASURES whose intervals come from the bootstrap. The others are rates, which `decision.rate` bounds."""


class Analysis:
    """Tables are indexed by, or refer to, the method numbers of `Scores`."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.facts = comparison, comparison.facts
        self.scores = Scores(comparison)
        self.design, self.tested = self.scores.design, self.scores.tested
        self.bootstrap = GroupBootstrap(self.scores.groups, self.tested, self.facts.seed)

    def draw(self, methods: Sequence[Sequence[Cases]], names: Sequence[str]) -> dict[str, Estimate]:
        """Each named metric at `facts.threshold`, by method and fold. `methods` has the cases of each one's folds."""
        fixed = [[fold.at(self.facts.threshold) for fold in folds] for folds in methods]
        estimate = self.bootstrap.estimate(
            lambda weights: [[[fold.metric(name, weights) for fold in folds] for folds in fixed] for name in names]
        )
        return {name: estimate[number] for number, name in enumerate(names)}

    def measures(self, methods: Sequence[Sequence[Cases]], drawn: dict[str, Estimate]) -> pd.DataFrame:
        """A row for each method: the mean over folds of each of the MEASURES, with `_low` and `_high`."""
        fixed = (rate_columns([fold.at(self.facts.threshold) for fold in folds]) for folds in methods)
        chosen = (rate_columns(folds, suffix="_at_threshold") for folds in methods)
        parts = [fixed, chosen, *(drawn[name].mean(axis=1).columns(name) for name in DRAWN)]
        table = pd.concat(map(pd.DataFrame, parts), axis=1)
        return table[[name + end for name in MEASURES for end in ("", "_low", "_high")]]

    @cached_property
    def _drawn(self) -> dict[str, Estimate]:
        return self.draw(self.scores.cases, sorted({*DRAWN, self.scores.metric}))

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
        pairs = differences(self.by_fold[self.ranked.index].mean(axis=1), first, second, self.bootstrap.groups)
        return pairs[first == 0].set_index(self.ranked.index[1:])

    @cached_property
    def encoder_pairs(self) -> pd.DataFrame:
        """Every pair of encoders, each with the head that validation picks in each fold; the best first."""
        choices = self.ranked.groupby("encoder").groups
        estimate = self._chosen(list(choices.values()))
        order = np.argsort(-estimate.value, kind="stable")
        first, second = (order[side] for side in np.triu_indices(len(order), 1))
        sides = np.array([(encoder, self._picks_in_words(methods)) for encoder, methods in choices.items()])
        columns = ["first", "first_head", "second", "second_head"]
        table = pd.DataFrame(np.c_[sides[first], sides[second]], columns=columns)
        return table.join(differences(estimate, first, second, self.bootstrap.groups))

    @cached_property
    def same_head_pairs(self) -> pd.DataFrame:
        """Every pair of encoders under one head and context; graph heads first, as in the papers."""
        methods = self.ranked.assign(place=range(len(self.ranked)))[[*ENTRY, "uses_graph", "place"]]
        heads = methods.sort_index().sort_values("uses_graph", ascending=False, kind="stable")[ENTRY[1:]]
        pairs = heads.drop_duplicates().merge(methods).merge(methods, on=ENTRY[1:]).query("place_x < place_y")
        estimate = self.by_fold[self.ranked.index].mean(axis=1)
        table = pairs[[*ENTRY[1:], "encoder_x", "encoder_y"]].set_axis([*ENTRY[1:], "first", "second"], axis=1)
        tests = differences(estimate, pairs["place_x"], pairs["place_y"], self.bootstrap.groups)
        return table.reset_index(drop=True).join(tests)

    @cached_property
    def graph_gains(self) -> pd.DataFrame:
        """Each graph head minus the baseline on the same embeddings that validation picks in each fold."""
        baselines = self.ranked[~self.ranked["uses_graph"]].groupby("encoder").groups
        graphs = self.ranked[self.ranked["uses_graph"] & self.ranked["encoder"].isin(list(baselines))]
        if graphs.empty:
            return pd.DataFrame()
        estimate = self._chosen([*([method] for method in graphs.index), *baselines.values()])
        baseline = len(graphs) + pd.Index(list(baselines)).get_indexer(graphs["encoder"])
        gains = differences(estimate, np.arange(len(graphs)), baseline, self.bootstrap.groups)
        words = {encoder: self._picks_in_words(methods) for encoder, methods in baselines.items()}
        table = graphs[ENTRY].assign(baseline=graphs["encoder"].map(words)).join(gains.set_index(graphs.index))
        return table.rename(columns={"first_score": "graph_score", "second_score": "baseline_score"})
