"""A graph over scans."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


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

    def pairs(self) -> Tensor:
        return torch.cat([self.edges, self.links], 1)


def adjacency(messages: Tensor, weights: Tensor, size: int) -> Tensor:
    """The sparse matrix A for which A @ x sums each node's weighted messages; it costs no memory per message."""
    from torch_geometric.utils import to_torch_csr_tensor  # Slow to import, and most models do not need it.

    return to_torch_csr_tensor(messages.flip(0), weights, size=(size, size))
