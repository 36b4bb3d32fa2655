"""Links scans by similarity. Neighbours are exact, and no all-pairs matrix is ever held."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bus_core.errors import BusError
from bus_core.targets import UNLABELLED

MAX_EDGES = 10_000_000
BLOCK_CELLS = 2**24
STRONG, WEAK = 0.7, 0.4
"""The similarities of the edge filter."""
_ROUNDING = 1e-6
"""Rank correlations take few values, and one that equals the threshold must count as reaching it."""


def no_pairs() -> Tensor:
    return torch.empty(2, 0, dtype=torch.long)


@dataclass(frozen=True, eq=False)
class Graph:
    size: int
    edges: Tensor = field(default_factory=no_pairs)
    """Shape (2, E): each undirected edge once, lower node first. There are no loops."""
    links: Tensor = field(default_factory=no_pairs)
    """Shape (2, L): a training scan, then a new scan that is attached to it.

    Messages cross a link only towards the new scan, so new scans cannot reach each other.
    """

    def messages(self) -> Tensor:
        """Sender and receiver of every message."""
        return torch.cat([self.edges, self.edges.flip(0), self.links], 1)


def adjacency(messages: Tensor, weights: Tensor, size: int) -> Tensor:
    """The sparse matrix A for which A @ x sums each node's weighted messages; it costs no memory per message."""
    from torch_geometric.utils import to_torch_csr_tensor  # Slow to import, and most models do not need it.

    return to_torch_csr_tensor(messages.flip(0), weights, size=(size, size))


def cosine_points(x: Tensor) -> Tensor:
    """Unit vectors whose dot product is the cosine similarity of the rows."""
    return normalize(x, dim=1)


def spearman_points(x: Tensor) -> Tensor:
    """Unit vectors whose dot product is Spearman's correlation of the rows.

    Ties share their mean rank. A row of equal values correlates with nothing.
    """
    from scipy.stats import rankdata  # Its import is slow, and most models never need it.

    ranks = torch.from_numpy(rankdata(x.numpy(), axis=1))
    return normalize(ranks - ranks.mean(1, keepdim=True), dim=1).float()


def top_k(points: Tensor, k: int, among: Tensor | None = None) -> Tensor:
    """Pairs (neighbour, point): the k most similar rows of `among`, or of the other points.

    >>> top_k(cosine_points(torch.tensor([[1.0, 0], [1, 0.1], [0, 1]])), k=1).tolist()
    [[1, 0, 1], [0, 1, 2]]
    """
    k = min(k, len(points) - 1 if among is None else len(among))
    pairs = [no_pairs()]
    for start, block in _similarities(points, among):
        neighbours = block.topk(k, dim=1).indices
        owners = torch.arange(start, start + len(block)).repeat_interleave(k)
        pairs.append(torch.stack([neighbours.flatten(), owners]))
    return torch.cat(pairs, 1)


def above(points: Tensor, threshold: float | None, among: Tensor | None = None) -> Tensor:
    """Pairs (neighbour, point) whose similarity reaches the threshold; without a threshold, all pairs."""
    floor = (-2 if threshold is None else threshold) - _ROUNDING
    repeats = 2 if among is None else 1
    pairs, count = [no_pairs()], 0
    for start, block in _similarities(points, among):
        reached = block >= floor
        count += int(reached.count_nonzero())
        if count > MAX_EDGES * repeats:
            raise BusError(f"The graph would have over {MAX_EDGES:,} edges. Raise the head's `threshold`.")
        owners, neighbours = reached.nonzero().T
        pairs.append(torch.stack([neighbours, owners + start]))
    return torch.cat(pairs, 1)


def undirected(pairs: Tensor, size: int) -> Tensor:
    """Each edge once, lower node first, whichever of its ends chose it."""
    codes = (pairs.amin(0) * size + pairs.amax(0)).unique()
    return torch.stack([codes // size, codes % size])


def drop_anomalies(edges: Tensor, points: Tensor, labels: Tensor) -> Tensor:
    """The filter of Chowa et al. (2023): remove strong edges across classes, and weak edges within a class.

    An edge with an unlabelled end stays.
    """
    parts = edges.split(max(2**22 // points.shape[1], 1), dim=1)
    similarity = torch.cat([(points[one] * points[other]).sum(1) for one, other in parts])
    ends = labels[edges]
    anomalous = torch.where(ends[0] == ends[1], similarity < WEAK, similarity >= STRONG)
    return edges[:, ~(anomalous & (ends != UNLABELLED).all(0))]


def _similarities(points: Tensor, among: Tensor | None) -> Iterator[tuple[int, Tensor]]:
    others = points if among is None else among
    rows = max(BLOCK_CELLS // len(others), 1)
    for start in range(0, len(points), rows):
        block = points[start : start + rows] @ others.T
        if among is None:
            block.diagonal(start).fill_(-torch.inf)
        yield start, block
