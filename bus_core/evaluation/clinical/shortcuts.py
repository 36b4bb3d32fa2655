"""How well the label can be told from what is not tissue, such as the image's size or its burnt-in text."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bus_core.data.splits.splitter import GroupSplitter
from bus_core.evaluation.bootstrap import GroupBootstrap, holm
from bus_core.evaluation.metrics import ratio, weighted_auc

SIZE, ASPECT, COLOUR, MARKS = "image size", "aspect ratio", "colour", "text or calipers"
MEASURED = {
    SIZE: ["width", "height"],
    ASPECT: ["aspect"],
    COLOUR: ["colour"],
    MARKS: ["marks", "lower marks", "central marks"],
}
RECORDED = ["device", "source"]
ALPHA = 0.01
"""Stricter than for other tests: every study is searched, and most have no shortcut."""
FOLDS = 5
MIN_SCANS = 5
SPLIT_DEVIANCE = 10
"""The tree splits only where the deviance falls by this much, so that it does not add noise."""

Fold = tuple[np.ndarray, np.ndarray]
"""The row numbers of the scans to fit on, and of those to score."""


class HeldOut(NamedTuple):
    """One shortcut on the test scans of one fold."""

    number: int
    """The fold's place in the list of folds."""
    scans: np.ndarray
    scores: np.ndarray
    strata: np.ndarray
    """Equal for scans that the shortcut does not tell apart."""


def grouped_folds(scans: pd.DataFrame, seed: int = 0) -> list[Fold]:
    """Cross-validation by `group`, for scans that have no folds. Each class is spread evenly over the folds."""
    return GroupSplitter(scans["label"], scans["group"], seed=seed).folds(FOLDS)


class Shortcuts:
    """`scans` has `label`, `group`, `device` and `source`. `appearance` has the columns of
    `data.appearance.measure` for the same rows, or no columns.
    """

    def __init__(self, scans: pd.DataFrame, appearance: pd.DataFrame, folds: Sequence[Fold], seed: int = 0) -> None:
        self.labels, self._groups = scans["label"].to_numpy(dtype=int), pd.factorize(scans["group"])[0]
        self.inputs = _inputs(scans, appearance)
        """For each shortcut, scans by measurements; or, for device and source, one name for each scan."""
        usable = {n: fold for n, fold in enumerate(folds) if all(len(set(self.labels[rows])) == 2 for rows in fold)}
        self.held_out: dict[str, list[HeldOut]] = {}
        for (name, inputs), (number, (train, test)) in product(self.inputs.items(), usable.items()):
            score = _score_levels if inputs.ndim == 1 else _score_measurements
            fold = HeldOut(number, test, *score(inputs[train], self.labels[train], inputs[test]))
            self.held_out.setdefault(name, []).append(fold)
        tested = np.concatenate([test for _, test in usable.values()]) if usable else slice(None)
        self._bootstrap = GroupBootstrap(self._groups, tested, seed)

    def _described(self, name: str, label: int) -> str:
        """A measured shortcut in the scans of one class: a median, or the share of scans that have it."""
        if name not in MEASURED:
            return ""
        values = self.inputs[name][self.labels == label]
        if name in (COLOUR, MARKS):
            shares = np.mean(values > 0, axis=0)
            return f"{shares[0]:.0%} of scans" + (f", {shares[-1]:.0%} in the centre" if name == MARKS else "")
        return " \N{MULTIPLICATION SIGN} ".join(f"{round(median, 2):g}" for median in np.median(values, axis=0))

    def table(self) -> pd.DataFrame:
        """`name`, `auc` (the mean over folds) with its interval, `p`, `p_holm` and `significant`; the highest first.

        `negative` and `positive` describe the shortcut in each class, in words.
        """
        if not self.held_out:
            return pd.DataFrame({"name": [], "auc": [], "significant": np.zeros(0, dtype=bool)})

        def aucs(weights: np.ndarray) -> list[list[np.ndarray]]:
            return [
                [weighted_auc(self.labels[fold.scans], fold.scores, weights, fold.scans) for fold in folds]
                for folds in self.held_out.values()
            ]

        table = pd.DataFrame({"name": list(self.held_out), **self._bootstrap.estimate(aucs).mean(1).columns("auc")})
        for label, column in enumerate(["negative", "positive"]):
            table[column] = [self._described(name, label) for name in self.held_out]
        table["p"] = [self._p(folds) for folds in self.held_out.values()]
        varied = table["p"].dropna()
        table["p_holm"] = pd.Series(holm(varied), varied.index, dtype=float)
        table["significant"] = table["p_holm"] < ALPHA
        return table.sort_values(["significant", "auc"], ascending=False, kind="stable", ignore_index=True)

    def _p(self, folds: list[HeldOut]) -> float:
        """A rank test of AUC > 0.5, with the variance taken over groups. NaN if the scores are all alike.

        The folds share what they were fitted on, which can double the chance of a high AUC. So p is doubled.
        """
        excess = np.zeros(self._groups.max() + 1)
        for fold in folds:
            labels, ranks = self.labels[fold.scans], pd.Series(fold.scores).rank().to_numpy()
            pairs = labels.sum() * (1 - labels).sum()
            np.add.at(excess, self._groups[fold.scans], (labels - labels.mean()) * (ranks - ranks.mean()) / pairs)
        return float(np.minimum(1, 2 * ndtr(-ratio(excess.sum(), np.linalg.norm(excess)))))

    def auc_within(self, name: str, probabilities: np.ndarray) -> dict[str, float]:
        """A model's `auc` over only those pairs of a negative and a positive scan that a shortcut does not tell apart.

        `probabilities` is folds by scans. `negative` and `positive` count the scans in such pairs; with fewer
        than MIN_SCANS of either, the AUC is NaN.
        """
        strata = [
            (scans, probabilities[fold.number, scans])
            for fold in self.held_out[name]
            for scans in (fold.scans[fold.strata == stratum] for stratum in np.unique(fold.strata))
            if len(set(self.labels[scans])) == 2
        ]
        paired = list({scan for scans, _ in strata for scan in scans})
        negative, positive = np.bincount(self.labels[paired], minlength=2).tolist()
        if min(negative, positive) < MIN_SCANS:
            return {"negative": negative, "positive": positive, "auc": np.nan}

        def within(weights: np.ndarray) -> np.ndarray:
            wins, pairs = np.zeros((2, weights.shape[1]))
            for scans, scores in strata:
                labels, drawn = self.labels[scans], weights[scans]
                count = (labels @ drawn) * ((1 - labels) @ drawn)
                wins += count * np.nan_to_num(weighted_auc(labels, scores, drawn))
                pairs += count
            return ratio(wins, pairs)

        columns = self._bootstrap.estimate(within).columns("auc")
        return {"negative": negative, "positive": positive} | {key: float(one[0]) for key, one in columns.items()}


def _inputs(scans: pd.DataFrame, appearance: pd.DataFrame) -> dict[str, np.ndarray]:
    inputs = {}
    if not appearance.empty:
        measures = appearance.assign(aspect=appearance["width"] / appearance["height"]).fillna(0)
        inputs = {name: measures[columns].to_numpy(dtype=float) for name, columns in MEASURED.items()}
    names = scans[RECORDED].fillna("").astype(str)
    return inputs | {name: names[name].to_numpy() for name in RECORDED if names[name].nunique() > 1}


def _score_levels(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of positive scans in each level, with one average scan added."""
    levels, overall = pd.Series(labels).groupby(known), labels.mean()
    shares = (levels.sum() + overall) / (levels.size() + 1)
    return pd.Series(new).map(shares).fillna(overall).to_numpy(dtype=float), pd.factorize(new)[0]


def _score_measurements(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of two models: a logistic one on ranks finds a trend, and a small tree a range such as one size."""
    from sklearn.linear_model import LogisticRegression  # Slow to import, and only needed here.
    from sklearn.tree import DecisionTreeClassifier

    def ranks(values: np.ndarray) -> np.ndarray:
        columns = zip(np.sort(known, axis=0).T, values.T, strict=True)
        return np.array([a.searchsorted(b, "left") + a.searchsorted(b, "right") for a, b in columns]).T / len(known)

    trend = LogisticRegression().fit(ranks(known), labels)
    gain = SPLIT_DEVIANCE / (2 * np.log(2) * len(labels))
    tree = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=8, min_samples_leaf=MIN_SCANS, min_impurity_decrease=gain, random_state=0
    ).fit(known, labels)
    scores = (trend.predict_proba(ranks(new))[:, 1] + tree.predict_proba(new)[:, 1]).round(9) / 2
    fifths = np.quantile(scores, [0.2, 0.4, 0.6, 0.8]).searchsorted(scores)
    return scores, 5 * tree.apply(new) + fifths
