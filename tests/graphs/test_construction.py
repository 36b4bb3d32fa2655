import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.neighbors import NearestNeighbors

from bus_core.errors import BusError
from bus_core.graphs import construction
from bus_core.graphs.construction import above, cosine_points, drop_anomalies, spearman_points, top_k, undirected
from bus_core.targets import UNLABELLED

X = torch.randn(50, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(construction, "BLOCK_CELLS", 350)


def test_neighbours_are_scikit_learns():
    search = NearestNeighbors(n_neighbors=7, metric="cosine").fit(X[:40])
    points = cosine_points(X)
    assert np.array_equal(top_k(points[:40], 7)[0].view(40, 7), search.kneighbors()[1])
    assert np.array_equal(top_k(points[40:], 7, among=points[:40])[0].view(10, 7), search.kneighbors(X[40:])[1])


def test_an_edge_needs_one_end_to_choose_it():
    points = cosine_points(torch.tensor([[1.0, 0], [1, 0.1], [0, 1]]))
    assert undirected(top_k(points, 1), 3).T.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(("size", "edges"), [(1, 0), (4, 6)])
def test_a_small_graph_has_the_neighbours_that_there_are(size, edges):
    assert undirected(top_k(cosine_points(X[:size]), 7), size).shape == (2, edges)


def test_spearman_with_ties_is_scipys():
    tied = X.round()
    expected = np.argwhere(np.triu(spearmanr(tied, axis=1).statistic >= 0.5 - 1e-9, 1))
    assert np.array_equal(undirected(above(spearman_points(tied), 0.5), 50).T, expected)


def test_a_constant_row_is_isolated_unless_there_is_no_threshold():
    points = spearman_points(torch.cat([torch.ones(1, 8), X[:5]]))
    assert 0 not in above(points, 0.01)
    assert undirected(above(points, None), 6).shape[1] == 15


def test_a_graph_too_dense_is_refused(monkeypatch):
    monkeypatch.setattr(construction, "MAX_EDGES", 1000)
    with pytest.raises(BusError, match=r"over 1,000 edges.*Raise the head's `threshold`"):
        above(spearman_points(X), None)


def test_edge_filter_by_hand():
    points = torch.tensor([[1.0, 0], [1, 0], [0, 1], [1, 0]])
    edges = undirected(above(points, None), 4)
    kept = drop_anomalies(edges, points, torch.tensor([0, 1, 0, UNLABELLED]))
    # 0-1 is strong across classes, and 0-2 weak within one.
    assert kept.T.tolist() == [[0, 3], [1, 2], [1, 3], [2, 3]]
