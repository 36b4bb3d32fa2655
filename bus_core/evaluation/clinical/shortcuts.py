"""How well the label can be told from what is not tissue, such as the image's size or its burnt-in text."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bus_core.data.splits.splitter import GroupSplitter
from bus_core.evaluation.bootstrap import GroupBootstrap, holm
from bus_core.evaluation.metrics import ratio, weighted_auc
from bus_core.targets import Target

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


def grouped_folds(scans: pd.DataFrame, seed: int = 0) -> list[Fold]:
    """Cross-validation by `group`, for scans that have no folds. Each class is spread evenly over the folds."""
    return GroupSplitter(scans["label"], scans["group"], seed=seed).folds(FOLDS)


def find_shortcuts(
    scans: pd.DataFrame,
    appearance: pd.DataFrame,
    folds: Sequence[Fold],
    target: Target,
    seed: int = 0,
    probabilities: np.ndarray | None = None,
) -> pd.DataFrame:
    """`Shortcuts.table` for any number of classes. With more than two, each class is tested against the rest, and a
    shortcut's row is that of the `class` that it predicts most surely.

    Given a model's `probabilities` (folds by scans, and by classes if there are more than two), a significant row
    also has the model's `auc_within`, as `model_auc` and so on.
    """
    labels = [1] if target.is_binary else target.labels
    searches = {n: Shortcuts(scans.assign(label=scans["label"] == n), appearance, folds, seed) for n in labels}
    table = _corrected(pd.concat([one.table().assign(label=n) for n, one in searches.items()], ignore_index=True))
    table = table.loc[table.index.isin(table.sort_values("p").drop_duplicates("name").index)].reset_index(drop=True)
    if probabilities is not None:
        within = {
            row: searches[n].auc_within(name, probabilities if target.is_binary else probabilities[..., n])
            for row, name, n in table.loc[table["significant"], ["name", "label"]].itertuples()
        }
        table = table.join(pd.DataFrame.from_dict(within, orient="index").add_prefix("model_"))
    classes = table.pop("label").map(target.name_of)
    return table if target.is_binary else table.assign(**{"class": classes})


def _corrected(table: pd.DataFrame) -> pd.DataFrame:
    """With Holm's correction of every `p`; the significant shortcuts first, and then the highest AUC."""
    varied = table["p"].dropna()
    table = table.assign(p_holm=pd.Series(holm(varied), varied.index, dtype=float))
    table["significant"] = table["p_holm"] < ALPHA
    return table.sort_values(["significant", "auc"], ascending=False, kind="stable", ignore_index=True)


class Shortcuts:
    """`scans` has a binary `label`, `group`, `device` and `source`. `appearance` has the columns of
    `data.appearance.measure` for the same rows, or no columns.
    """

    def __init__(self, scans: pd.DataFrame, appearance: pd.DataFrame, folds: Sequence[Fold], seed: int = 0) -> None:
        cases = scans[["label", "group"]].reset_index(drop=True).astype({"label": int})
        self.labels, self.inputs = cases["label"].to_numpy(), _inputs(scans, appearance)
        usable = {n: fold for n, fold in enumerate(folds) if all(len(set(self.labels[rows])) == 2 for rows in fold)}
        self.held_out: dict[str, list[pd.DataFrame]] = {}
        """Each shortcut's `score` of each fold's test scans. Scans that it does not tell apart share a `stratum`."""
        for (name, inputs), (number, (train, test)) in product(self.inputs.items(), usable.items()):
            score = _score_levels if inputs.ndim == 1 else _score_measurements
            scores, strata = score(inputs[train], self.labels[train], inputs[test])
            self.held_out.setdefault(name, []).append(cases.loc[test].assign(fold=number, score=scores, stratum=strata))
        tested = np.concatenate([test for _, test in usable.values()]) if usable else slice(None)
        self._bootstrap = GroupBootstrap(pd.factorize(cases["group"])[0], tested, seed)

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
            return _corrected(pd.DataFrame({"name": [], "auc": [], "p": []}))
        by_fold = self._bootstrap.estimate(lambda weights: [_aucs(own, weights) for own in self.held_out.values()])
        table = pd.DataFrame({"name": list(self.held_out), **by_fold.mean(axis=1).columns("auc")})
        for label, column in enumerate(["negative", "positive"]):
            table[column] = [self._described(name, label) for name in self.held_out]
        table["p"] = [_rank_test(pd.concat(folds, ignore_index=True)) for folds in self.held_out.values()]
        return _corrected(table)

    def auc_within(self, name: str, probabilities: np.ndarray) -> dict[str, float]:
        """A model's `auc` over only those pairs of a negative and a positive scan that a shortcut does not tell apart.

        `probabilities` is folds by scans. `negative` and `positive` count the scans in such pairs; with fewer
        than MIN_SCANS of either, the AUC is NaN.
        """
        cases = pd.concat(self.held_out[name])
        cases["score"] = probabilities[cases["fold"], cases.index]
        cases = cases[cases.groupby(["fold", "stratum"])["label"].transform("nunique").to_numpy() == 2]
        negative, positive = np.bincount(self.labels[cases.index.unique()], minlength=2).tolist()
        if min(negative, positive) < MIN_SCANS:
            return {"negative": negative, "positive": positive, "auc": np.nan}
        strata = [own for _, own in cases.groupby(["fold", "stratum"])]

        def within(weights: np.ndarray) -> np.ndarray:
            pairs = np.prod([[weights[own.index[own["label"] == y]].sum(0) for own in strata] for y in (0, 1)], axis=0)
            return ratio(np.nansum(pairs * _aucs(strata, weights), axis=0), pairs.sum(axis=0))

        return {"negative": negative, "positive": positive} | self._bootstrap.estimate(within).figure("auc")


def _aucs(parts: list[pd.DataFrame], weights: np.ndarray) -> list[np.ndarray]:
    return [weighted_auc(own["label"].values, own["score"].values, weights, own.index.values) for own in parts]


def _rank_test(cases: pd.DataFrame) -> float:
    """The p of AUC > 0.5, with the variance taken over groups. NaN if the scores are all alike.

    The folds share what they were fitted on, which can double the chance of a high AUC. So p is doubled.
    """
    folds = cases.groupby("fold")
    share, size = folds["label"].transform("mean"), folds["label"].transform("size")
    excess = (cases["label"] - share) * (folds["score"].rank() - (size + 1) / 2) / (share * (1 - share) * size**2)
    by_group = excess.groupby(cases["group"]).sum()
    return float(np.minimum(1, 2 * ndtr(-ratio(by_group.sum(), np.linalg.norm(by_group)))))


def _inputs(scans: pd.DataFrame, appearance: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each shortcut, scans by measurements; or, for device and source, one name for each scan."""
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
