"""Figures with 95% intervals, from tables with `probability`, `label` and `group`."""

import math

import pandas as pd
from scipy.special import betaincinv

from bus_core.evaluation.bootstrap import GroupBootstrap, weighted_auc
from bus_core.tracking.manifest import Figure


def figure(name: str, value: float, low: float, high: float) -> Figure:
    return Figure(name=name, value=value) if math.isnan(low) else Figure(name=name, value=value, low=low, high=high)


def auc_figure(scores: pd.DataFrame, name: str = "AUC") -> Figure:
    """With an interval by bootstrap over groups. Both classes must be there."""
    labels, probabilities = scores["label"].to_numpy(), scores["probability"].to_numpy()
    estimates = GroupBootstrap(scores["group"]).run(lambda drawn: {"": weighted_auc(labels, probabilities, drawn)})
    return figure(name, *(float(column[0]) for column in estimates[""].columns("").values()))


def rates(scores: pd.DataFrame, threshold: float | pd.Series) -> list[Figure]:
    """Sensitivity and specificity by scan, for the classes that are there.

    The intervals are Clopper and Pearson's, with the number of groups as the sample size. Unlike the bootstrap's, they
    hold near 100%.
    """
    right = (scores["probability"] >= threshold) == scores["label"]
    figures = []
    for name, label in (("sensitivity", 1), ("specificity", 0)):
        if (rows := scores["label"] == label).any():
            share, groups = right[rows].mean(), scores.loc[rows, "group"].nunique()
            hits, misses = share * groups, (1 - share) * groups
            low = betaincinv(hits, misses + 1, 0.025) if hits else 0
            high = betaincinv(hits + 1, misses, 0.975) if misses else 1
            figures.append(Figure(name=name, value=share, low=low, high=high))
    return figures
