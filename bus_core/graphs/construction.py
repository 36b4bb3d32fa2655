"""Links scans by similarity. Neighbours are exact, and no all-pairs matrix is ever held."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from bus_core.errors import BusError
from bus_core.targets import UNLABELLED

MAX_EDGES = 10_000_000
BLOCK_CELLS = 2**24
STRONG, WEAK = 0.7, 0.4
"""The similarities of the edge filter."""
ROUNDING = 1e-6
"""Rank correlations take few values, and one that equals the threshold must count as reaching it."""


def no_pairs() -> Tensor:
    return torch.empty(2, 0, dtype=torch.long)


@dataclass(frozen=True, eq=False)
class Graph:
    size: int
    edges: Tensor = field(default_factory=no_pairs)
    """Shape (2, E): each undirected edge once, lower node first. There are no loops."""
    weights: Tensor = field(default_factory=lambda: torch.empty(0))
    links: Tensor = field(default_factory=no_pairs)
    """Shape (2, L): a known scan, then a new scan that is attached to it.

    Messages cross a link only towards the new scan, so new scans cannot reach each other.
    """
    link_weights: Tensor = field(default_factory=lambda: torch.empty(0))

    def messages(self) -> Tensor:
        """Sender and receiver of every message."""
        return torch.cat([self.edges, self.edges.flip(0), self.links], 1)

    def message_weights(self) -> Tensor:
        return torch.cat([self.weights, self.weights, self.link_weights])

    def normalised(self, loops: bool = False) -> tuple[Tensor, Tensor]:
        """The messages and weights of D^-1/2 A D^-1/2, where `loops` adds I to A.

        A new scan's row is what it would be had that scan alone joined the graph.
        """
        own = torch.arange(self.size if loops else 0).expand(2, -1)
        messages = torch.cat([own, self.messages()], 1)
        weights = torch.cat([torch.ones(own.shape[1]), self.message_weights()])
        degrees = torch.zeros(self.size).index_add(0, messages[1], weights)
        senders = degrees[messages[0]] + pad(self.link_weights, (len(weights) - len(self.link_weights), 0))
        return messages, weights * (senders * degrees[messages[1]]).rsqrt()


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
    for start, block in _blocks(points, among):
        neighbours = block.topk(k, dim=1).indices
        owners = torch.arange(start, start + len(block)).repeat_interleave(k)
        pairs.append(torch.stack([neighbours.flatten(), owners]))
    return torch.cat(pairs, 1)


def above(points: Tensor, threshold: float | None, among: Tensor | None = None) -> Tensor:
    """Pairs (neighbour, point) whose similarity reaches the threshold; without a threshold, all pairs."""
    floor = (-2 if threshold is None else threshold) - ROUNDING
    repeats = 2 if among is None else 1
    pairs, count = [no_pairs()], 0
    for start, block in _blocks(points, among):
        reached = block >= floor
        count += int(reached.count_nonzero())
        _check_count(count // repeats)
        owners, neighbours = reached.nonzero().T
        pairs.append(torch.stack([neighbours, owners + start]))
    return torch.cat(pairs, 1)


def equal(codes: Tensor, among: Tensor) -> Tensor:
    """Pairs (row of `among`, row of `codes`) that have the same code.

    >>> equal(torch.tensor([5, 6]), among=torch.tensor([6, 7, 6])).tolist()
    [[0, 2], [1, 1]]
    """
    ordered, order = among.sort(stable=True)
    first = torch.searchsorted(ordered, codes)
    counts = torch.searchsorted(ordered, codes, right=True) - first
    _check_count(int(counts.sum()) // 2)
    owners = torch.repeat_interleave(counts)
    return torch.stack([order[(first + counts - counts.cumsum(0))[owners] + torch.arange(len(owners))], owners])


def distinct(pairs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair once, with the largest of its weights."""
    codes, pair = (pairs[0] * 2**31 + pairs[1]).unique(return_inverse=True)
    _check_count(len(codes))
    return torch.stack([codes // 2**31, codes % 2**31]), torch.zeros(len(codes)).scatter_reduce(
        0, pair, weights, "amax"
    )


def similarities(pairs: Tensor, among: Tensor, points: Tensor) -> Tensor:
    """The dot product of each pair of a row of `among` and a row of `points`."""
    parts = pairs.split(max(2**22 // points.shape[1], 1), dim=1)
    return torch.cat([(among[one] * points[other]).sum(1) for one, other in parts])


def is_anomalous(edges: Tensor, points: Tensor, labels: Tensor) -> Tensor:
    """The edges that Chowa et al. (2023) remove: strong ones across classes, and weak ones within a class.

    An edge with an unlabelled end stays.
    """
    similarity, ends = similarities(edges, points, points), labels[edges]
    return torch.where(ends[0] == ends[1], similarity < WEAK, similarity >= STRONG) & (ends != UNLABELLED).all(0)


def _check_count(edges: int) -> None:
    if edges > MAX_EDGES:
        raise BusError(
            f"The graph would have over {MAX_EDGES:,} edges. Raise the head's `threshold`, or link fewer scans."
        )


def _blocks(points: Tensor, among: Tensor | None) -> Iterator[tuple[int, Tensor]]:
    others = points if among is None else among
    rows = max(BLOCK_CELLS // len(others), 1)
    for start in range(0, len(points), rows):
        block = points[start : start + rows] @ others.T
        if among is None:
            block.diagonal(start).fill_(-torch.inf)
        yield start, block
