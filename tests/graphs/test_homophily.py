import numpy as np
import pytest
import torch
from torch_geometric.utils import homophily

from bus_core.graphs.homophily import describe, edge_homophily
from bus_core.targets import UNLABELLED


def test_a_path_by_hand():
    path = np.array([[0, 1, 2, 3], [1, 2, 3, 4]])
    facts = describe(path, np.array([0, 0, 0, 1, 1]), np.array(list("aabcd")), np.array(list("xxyyz")))
    chance = (5 / 8) ** 2 + (3 / 8) ** 2
    assert facts == pytest.approx(
        {
            "edges": 4,
            "homophily": 3 / 4,
            "chance": chance,
            "adjusted": (3 / 4 - chance) / (1 - chance),
            "benign": 4 / 5,
            "malignant": 2 / 3,
            "between_groups": 2 / 3,
            "within_source": 2 / 4,
        }
    )


def test_equal_to_pyg():
    random = np.random.default_rng(0)
    edges, labels = random.integers(30, size=(2, 200)), random.integers(3, size=30)
    assert edge_homophily(edges, labels) == pytest.approx(homophily(torch.tensor(edges), torch.tensor(labels)))


def test_three_classes_and_an_unlabelled_scan_by_hand():
    path, labels = np.array([[0, 1, 2, 3], [1, 2, 3, 4]]), np.array([0, 1, 2, 2, UNLABELLED])
    facts = describe(path, labels, np.arange(5), np.zeros(5), positive=2)
    assert [facts[name] for name in ("edges", "homophily", "chance", "benign", "malignant")] == pytest.approx(
        [4, 1 / 3, (1 + 4 + 9) / 36, 0, 2 / 3]
    )


def test_no_edges_no_homophily():
    assert np.isnan(describe(np.empty((2, 0), int), np.zeros(2), np.zeros(2), np.zeros(2))["adjusted"])
