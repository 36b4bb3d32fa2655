"""How often a graph's edges join scans of one class, and how much of that is to be expected anyway."""

import math

import numpy as np

from bus_core.targets import UNLABELLED


def edge_homophily(edges: np.ndarray, labels: np.ndarray) -> float:
    """h = |{(i, j) in E : y_i = y_j}| / |E|, over the edges whose two ends have a label. NaN without such edges.

    `edges` has the shape (2, E) and holds rows of `labels`, which may have any number of classes.

    >>> edge_homophily(np.array([[0, 1, 2], [1, 2, 3]]), np.array([0, 0, 1, UNLABELLED]))
    0.5
    """
    one, other = labels[_labelled(edges, labels)]
    return _share(one == other)


def describe(
    edges: np.ndarray, labels: np.ndarray, groups: np.ndarray, sources: np.ndarray, positive: int | None = 1
) -> dict[str, float]:
    """Edge homophily h, and the figures that help to read it. `positive` is the positive class's label, if any.

    chance          c = the sum of p^2 over the classes, where p is a class's share of the edges' ends
    adjusted        (h - c) / (1 - c): 0 for random wiring at any prevalence
    malignant       the share of positive scans' neighbours that have the same class; `benign` for the other scans
    between_groups  h without the edges inside a group, which join views of one lesion
    within_source   the share of edges that stay in one source
    """
    groups, sources = (np.unique(names, return_inverse=True)[1] for names in (groups, sources))
    ends = labels[_labelled(edges, labels)]
    same = ends == ends[::-1]
    homophily = _share(same)
    chance = sum(_share(ends == label) ** 2 for label in np.unique(ends)) if ends.size else math.nan
    return {
        "edges": edges.shape[1],
        "homophily": homophily,
        "chance": chance,
        "adjusted": (homophily - chance) / (1 - chance) if chance < 1 else math.nan,
        "benign": math.nan if positive is None else _share(same[ends != positive]),
        "malignant": _share(same[ends == positive]),
        "between_groups": edge_homophily(edges[:, groups[edges[0]] != groups[edges[1]]], labels),
        "within_source": edge_homophily(edges, sources),
    }


def between_units(edges: np.ndarray, units: np.ndarray) -> np.ndarray:
    """One edge for each pair of linked units, such as clips. `units` has, for each scan, the scan that stands for it.

    >>> between_units(np.array([[0, 0, 1], [1, 2, 2]]), np.array([0, 0, 2])).tolist()
    [[0], [2]]
    """
    ends = np.sort(units[edges], axis=0)
    return np.unique(ends[:, ends[0] != ends[1]], axis=1) if (units != np.arange(len(units))).any() else edges


def _labelled(edges: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return edges[:, (labels[edges] != UNLABELLED).all(0)]


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if flags.size else math.nan
