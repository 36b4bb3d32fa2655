"""Links scans by similarity. Neighbours are exact, and no all-pairs matrix is ever held."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bus_core.graphs import limit
from bus_core.graphs.graph import no_pairs

BLOCK_CELLS = 2**24
_ROUNDING = 1e-6
"""Rank correlations take few values, and one that equals the threshold must count as reaching it."""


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
    """Pairs (neighbour, point) whose similarity reaches the threshold; without one, all pairs."""
    floor = (-2 if threshold is None else threshold) - _ROUNDING
    repeats = 2 if among is None else 1
    pairs, count = [no_pairs()], 0
    for start, block in _similarities(points, among):
        reached = block >= floor
        count += int(reached.count_nonzero())
        if count <= limit.MAX_EDGES * repeats:
            owners, neighbours = reached.nonzero().T
            pairs.append(torch.stack([neighbours, owners + start]))
    limit.check_edge_count(count // repeats)
    return torch.cat(pairs, 1)


def undirected(pairs: Tensor, size: int) -> Tensor:
    """Each edge once, lower node first, whichever of its ends chose it."""
    codes = (pairs.amin(0) * size + pairs.amax(0)).unique()
    return torch.stack([codes // size, codes % size])


def _similarities(points: Tensor, among: Tensor | None) -> Iterator[tuple[int, Tensor]]:
    others = points if among is None else among
    rows = max(BLOCK_CELLS // len(others), 1)
    for start in range(0, len(points), rows):
        block = points[start : start + rows] @ others.T
        if among is None:
            block.diagonal(start).fill_(-torch.inf)
        yield start, block
