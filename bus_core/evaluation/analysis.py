"""What a comparison shows: each entry with its intervals, and the paired differences between entries."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from bus_core.evaluation.bootstrap import Estimate, GroupBootstrap, defined_mean, weighted_measures
from bus_core.evaluation.metrics import MEASURES
from bus_core.evaluation.paired import differences
from bus_core.evaluation.scores import Scores
from bus_core.evaluation.selection import Selection
from bus_core.results.comparison import ENTRY, Comparison


class Analysis:
    """Tables are indexed by, or refer to, the entry numbers of `Scores`."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.facts = comparison, comparison.facts
        self.scores = Scores(comparison)
        self.selection = Selection(self.scores)
        self.tested = self.scores.tested
        self.bootstrap = GroupBootstrap(pd.factorize(comparison.scans["group"])[0], self.tested, self.facts.seed)

    def _fold_means(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        entries, folds = len(self.scores.entries), self.scores.test
        means = np.empty((len(MEASURES), entries, weights.shape[1]), dtype=weights.dtype)
        by_fold = np.empty((entries, len(folds), weights.shape[1]), dtype=weights.dtype)
        shares = [weights[fold.scans] for fold in folds]
        for entry in range(entries):
            values = np.array(
                [
                    weighted_measures(fold.labels, fold.probabilities[entry], share, self.facts.threshold, chosen)
                    for fold, share, chosen in zip(folds, shares, self.scores.thresholds[entry], strict=True)
                ]
            )
            means[:, entry] = defined_mean(values, axis=0)
            by_fold[entry] = values[:, MEASURES.index(self.scores.metric)]
        return {"by_fold": by_fold, **dict(zip(MEASURES, means, strict=True))}

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Each metric's mean over folds, by entry; and `by_fold`, the ranking metric by entry and fold."""
        return self.bootstrap.run(self._fold_means)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`Scores.summary` with each metric's `_low` and `_high`, the mean `validation_score`, and the `entry`."""
        table = self.scores.summary.copy()
        if not table.empty:
            for metric in MEASURES:
                table = table.assign(**self.estimates[metric][table.index].columns(metric))
        return table.assign(validation_score=defined_mean(self.selection.merit[table.index], axis=1), entry=table.index)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The part of `summary` that may be compared, the highest test score first."""
        return self.summary[self.summary["ranked"]]

    @cached_property
    def favourites(self) -> pd.DataFrame:
        """`ranked` in the order that validation prefers."""
        return self.ranked.loc[self.selection.overall(self.ranked.index)]

    def _chosen(self, choices: Sequence[Sequence[int]]) -> Estimate:
        """For each set of candidates, the test score of picking one in each fold on validation."""
        picks = np.array([self.selection.in_each_fold(candidates) for candidates in choices])
        return self.estimates["by_fold"][picks, np.arange(picks.shape[1])].mean(axis=1)

    def _picks_in_words(self, candidates: Sequence[int]) -> str:
        """`linear`, or `linear in 2, gcn/split in 1` where the folds disagree."""
        picked = [
            pick
            for pick, fold in zip(self.selection.in_each_fold(candidates), self.scores.test, strict=True)
            if len(fold.scans)
        ]
        names = Counter(self._head_names[pick] for pick in picked).most_common()
        return names[0][0] if len(names) == 1 else ", ".join(f"{name} in {folds}" for name, folds in names)

    @cached_property
    def _head_names(self) -> list[str]:
        entries = self.scores.entries
        return entries["head"].mask(entries["uses_graph"], entries["head"] + "/" + entries["context"]).tolist()

    @cached_property
    def expected(self) -> dict[str, float]:
        """`score`, `score_low` and `score_high` of choosing among all ranked entries fold by fold."""
        columns = self._chosen([self.ranked.index]).columns("score")
        return {name: float(values[0]) for name, values in columns.items()}

    @cached_property
    def leads(self) -> pd.DataFrame:
        """The leader minus each other entry. Test scores picked it, so the family is all pairs."""
        first, second = np.triu_indices(len(self.ranked), 1)
        estimate = self.estimates[self.scores.metric][self.ranked.index]
        pairs = differences(estimate, first, second, self.bootstrap.groups)
        return pairs[first == 0].set_index(self.ranked.index[1:])

    @cached_property
    def encoder_pairs(self) -> pd.DataFrame:
        """Every pair of encoders, each with the head that validation picks in each fold; the best first."""
        choices = self.ranked.groupby("encoder").groups
        estimate = self._chosen(list(choices.values()))
        order = np.argsort(-estimate.value, kind="stable")
        first, second = (order[side] for side in np.triu_indices(len(order), 1))
        names = np.array(list(choices), dtype=object)
        heads = np.array([self._picks_in_words(entries) for entries in choices.values()], dtype=object)
        table = pd.DataFrame(
            {"first": names[first], "first_head": heads[first], "second": names[second], "second_head": heads[second]}
        )
        return table.join(differences(estimate, first, second, self.bootstrap.groups))

    @cached_property
    def same_head_pairs(self) -> pd.DataFrame:
        """Every pair of encoders under one head and context; graph heads first, as in the papers."""
        listed = self.ranked.assign(place=np.arange(len(self.ranked))).sort_index()
        listed = listed.sort_values("uses_graph", ascending=False, kind="stable")
        pairs = [
            np.sort(same["place"])[np.array(np.triu_indices(len(same), 1))]
            for _, same in listed.groupby(["head", "context"], sort=False)
        ]
        first, second = np.concatenate(pairs, axis=1)
        table = self.ranked[["head", "context", "encoder"]].iloc[first].reset_index(drop=True)
        table = table.rename(columns={"encoder": "first"}).assign(second=self.ranked["encoder"].to_numpy()[second])
        estimate = self.estimates[self.scores.metric][self.ranked.index]
        return table.join(differences(estimate, first, second, self.bootstrap.groups))

    @cached_property
    def graph_gains(self) -> pd.DataFrame:
        """Each graph head minus the baseline on the same embeddings that validation picks in each fold."""
        baselines = self.ranked[~self.ranked["uses_graph"]].groupby("encoder").groups
        graphs = self.ranked[self.ranked["uses_graph"] & self.ranked["encoder"].isin(list(baselines))]
        if graphs.empty:
            return pd.DataFrame()
        estimate = self._chosen([*([entry] for entry in graphs.index), *baselines.values()])
        baseline = len(graphs) + pd.Index(list(baselines)).get_indexer(graphs["encoder"])
        gains = differences(estimate, np.arange(len(graphs)), baseline, self.bootstrap.groups)
        words = {encoder: self._picks_in_words(entries) for encoder, entries in baselines.items()}
        table = graphs[ENTRY].assign(baseline=graphs["encoder"].map(words)).join(gains.set_index(graphs.index))
        return table.rename(columns={"first_score": "graph_score", "second_score": "baseline_score"})
