"""How often a graph's edges join scans of one class, and how much of that is to be expected anyway."""

import math

import numpy as np


def edge_homophily(edges: np.ndarray, labels: np.ndarray) -> float:
    """h = |{(i, j) in E : y_i = y_j}| / |E|, or NaN without edges.

    >>> edge_homophily(np.array([[0, 1], [1, 2]]), np.array([0, 0, 1]))
    0.5
    """
    return _share(labels[edges[0]] == labels[edges[1]])


def describe(edges: np.ndarray, labels: np.ndarray, groups: np.ndarray, sources: np.ndarray) -> dict[str, float]:
    """Edge homophily h, and the figures that help to read it.

    chance          c = p^2 + (1 - p)^2, where p is the share of edge ends that are positive
    adjusted        (h - c) / (1 - c): 0 for random wiring at any prevalence
    benign          the share of negative scans' neighbours that are negative; `malignant` likewise for positive ones
    between_groups  h without the edges inside a group, which join views of one lesion
    within_source   the share of edges that stay in one source
    """
    ends = labels[edges]
    same = ends[0] == ends[1]
    homophily, malignant = _share(same), _share(ends)
    chance = malignant**2 + (1 - malignant) ** 2
    groups, sources = (np.unique(names, return_inverse=True)[1] for names in (groups, sources))
    same_at_each_end = np.stack([same, same])
    return {
        "edges": edges.shape[1],
        "homophily": homophily,
        "chance": chance,
        "adjusted": (homophily - chance) / (1 - chance) if chance < 1 else math.nan,
        "benign": _share(same_at_each_end[ends == 0]),
        "malignant": _share(same_at_each_end[ends == 1]),
        "between_groups": _share(same[groups[edges[0]] != groups[edges[1]]]),
        "within_source": edge_homophily(edges, sources),
    }


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if flags.size else math.nan
