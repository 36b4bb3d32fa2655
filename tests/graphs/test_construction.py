import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.neighbors import NearestNeighbors

from bus_core.errors import BusError
from bus_core.graphs import construction
from bus_core.graphs.builders import GRAPHS, GraphBuilder, Nodes, checked_links
from bus_core.graphs.construction import above, cosine_points, is_anomalous, spearman_points, top_k
from bus_core.heads.settings import GRAPH_SETTINGS, GraphSettings
from bus_core.targets import UNLABELLED

X = torch.randn(50, 8, generator=torch.Generator().manual_seed(0))


def links(graph, x, known=None, **settings):
    """Row 0 of `known` is the scan after the last of `x`. Scans 0 to 2, 3 to 5 and so on share a lesion."""
    codes = torch.arange(100)
    scans, *others = (
        Nodes(own, {"scan": codes[start:][: len(own)], "lesion": codes[start:][: len(own)] // 3})
        for own, start in ((x, 0), (known, len(x)))
        if own is not None
    )
    return checked_links(GRAPHS[graph](GraphSettings(**settings)), scans, others[0] if others else scans)[0]


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(construction, "BLOCK_CELLS", 350)


def test_neighbours_are_scikit_learns():
    search = NearestNeighbors(n_neighbors=7, metric="cosine").fit(X[:40])
    points = cosine_points(X)
    assert np.array_equal(top_k(points[:40], 7)[0].view(40, 7), search.kneighbors()[1])
    assert np.array_equal(top_k(points[40:], 7, among=points[:40])[0].view(10, 7), search.kneighbors(X[40:])[1])


def test_an_edge_needs_one_end_to_choose_it():
    x = torch.tensor([[1.0, 0], [1, 0.1], [0, 1]])
    assert links("cosine", x, k=1).T.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(("size", "edges"), [(1, 0), (4, 6)])
def test_a_small_graph_has_the_neighbours_that_there_are(size, edges):
    assert links("cosine", X[:size]).shape == (2, edges)


def test_spearman_with_ties_is_scipys():
    tied = X.round()
    expected = np.argwhere(np.triu(spearmanr(tied, axis=1).statistic >= 0.5 - 1e-9, 1))
    assert np.array_equal(links("spearman", tied, threshold=0.5).T, expected)


def test_a_constant_row_is_isolated_unless_there_is_no_threshold():
    points = spearman_points(torch.cat([torch.ones(1, 8), X[:5]]))
    assert 0 not in above(points, 0.01)
    assert links("spearman", points).shape[1] == 15


def test_a_graph_too_dense_is_refused(monkeypatch):
    monkeypatch.setattr(construction, "MAX_EDGES", 1000)
    with pytest.raises(BusError, match=r"over 1,000 edges.*Raise the head's `threshold`"):
        above(spearman_points(X), None)


def test_edge_filter_by_hand():
    points = torch.tensor([[1.0, 0], [1, 0], [0, 1], [1, 0]])
    edges = links("spearman", points)
    kept = edges[:, ~is_anomalous(edges, points, torch.tensor([0, 1, 0, UNLABELLED]))]
    # 0-1 is strong across classes, and 0-2 weak within one.
    assert kept.T.tolist() == [[0, 3], [1, 2], [1, 3], [2, 3]]


def test_every_graph_is_listed_for_planning():
    assert GRAPHS.keys() == GRAPH_SETTINGS.keys()


def test_mutual_neighbours_are_scikit_learns_also_for_a_scan_that_joins_alone():
    def mutual(x):
        chosen = NearestNeighbors(n_neighbors=5, metric="cosine").fit(x).kneighbors_graph().toarray()
        return chosen * chosen.T

    assert np.array_equal(links("mutual", X, k=5).T, np.argwhere(np.triu(mutual(X))))
    expected = np.array([mutual(torch.cat([X[10:], new[None]]))[-1, :-1] for new in X[:10]])
    assert np.array_equal(links("mutual", X[:10], X[10:], k=5).T, np.argwhere(expected.T))


def test_views_of_one_lesion_are_linked():
    assert links("lesion", X[:5]).T.tolist() == [[0, 1], [0, 2], [1, 2], [3, 4]]
    assert links("lesion", X[:4], X[4:9]).T.tolist() == [[0, 3], [1, 3]]


def test_the_random_graph_has_k_links_for_each_scan_and_ignores_the_embeddings():
    edges = links("random", X[:20], X[20:], k=4)
    assert edges[1].bincount().tolist() == [4] * 20
    assert torch.equal(edges, links("random", 0 * X[:20], 0 * X[20:], k=4))


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (torch.zeros(2, 1), "two tensors"),
        ((torch.zeros(2, 1), torch.ones(1)), "whole numbers"),
        (([[0], [50]], [1]), "row that does not exist"),
        (([[0], [1]], [-1]), "negative"),
    ],
)
def test_a_faulty_graph_is_told_why(returned, message):
    class Faulty(GraphBuilder):
        def link(self, scans, known):
            return returned

    nodes = Nodes(X, {})
    with pytest.raises(BusError, match=message):
        checked_links(Faulty(None), nodes, nodes)
