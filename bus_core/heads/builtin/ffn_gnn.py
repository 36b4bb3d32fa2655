"""The GNN of Chowa et al. (2023)."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from bus_core.graphs.construction import Graph, adjacency
from bus_core.heads.base import Dropout, GraphBatch, Head
from bus_core.heads.catalogue import FfnGnnSettings

ACTIVATIONS = {"elu": nn.ELU, "relu": nn.ReLU, "tanh": nn.Tanh}
DENSE_FROM = 0.03
"""The share of all pairs from which a dense product beats a sparse one."""


class FfnGnn(Head):
    """With three graph layers it has the paper's nine FFN blocks: one before them, two in each, two after."""

    Settings = FfnGnnSettings

    def __init__(self, settings: FfnGnnSettings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.input = ffn_block(sum(widths), settings)
        self.layers = nn.ModuleList(GraphLayer(settings) for _ in range(settings.layers))
        self.blocks = nn.ModuleList(ffn_block(settings.width, settings) for _ in range(2))
        self.output = nn.Linear(settings.width, self.class_count)

    def forward(self, batch: GraphBatch) -> Tensor:
        neighbour_mean = mean_adjacency(batch.graph)
        x = self.input(batch.x)
        for layer in self.layers:
            x = x + layer(x, neighbour_mean)
        for block in self.blocks:
            x = x + block(x)
        return self.output(x[batch.rows])


def ffn_block(inputs: int, settings: FfnGnnSettings) -> nn.Sequential:
    """Batch normalisation, dropout and a dense layer."""
    return nn.Sequential(
        nn.BatchNorm1d(inputs),
        Dropout(settings.dropout),
        nn.Linear(inputs, settings.width),
        ACTIVATIONS[settings.activation](),
    )


class GraphLayer(nn.Module):
    """Prepare messages, average them over neighbours, combine them with the node, update and normalise."""

    def __init__(self, settings: FfnGnnSettings) -> None:
        super().__init__()
        self.prepare = ffn_block(settings.width, settings)
        self.lstm = ConvLstm() if settings.combination == "convlstm" else None
        self.update = ffn_block(settings.width * (1 if self.lstm else 2), settings)

    def forward(self, x: Tensor, neighbour_mean: Tensor) -> Tensor:
        steps = [neighbour_mean @ self.prepare(x), x]
        return normalize(self.update(self.lstm(steps) if self.lstm else torch.cat(steps, 1)), dim=1)


class ConvLstm(nn.Module):
    """An LSTM over a sequence of vectors whose four gates are convolutions of width 3 along each vector."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Conv1d(2, 4, kernel_size=3, padding=1)

    def forward(self, steps: list[Tensor]) -> Tensor:
        state = cell = torch.zeros_like(steps[0])
        for step in steps:
            entry, forget, exit_, candidate = self._convolve(torch.stack([step, state]))
            cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
            state = exit_.sigmoid() * cell.tanh()
        return state

    def _convolve(self, channels: Tensor) -> Tensor:
        """As a product with shifted copies: on a CPU, that takes little over half as long as `Conv1d`."""
        padded = pad(channels, (1, 1))
        windows = torch.stack([padded[..., :-2], channels, padded[..., 2:]], 1).view(6, -1)
        assert self.gates.bias is not None
        return torch.addmm(self.gates.bias[:, None], self.gates.weight.flatten(1), windows).view(4, *channels.shape[1:])


@lru_cache(maxsize=2)
def mean_adjacency(graph: Graph) -> Tensor:
    """The matrix that averages each node's neighbours; an isolated node gets zeros."""
    messages, weights = graph.messages(), graph.message_weights()
    degrees = torch.zeros(graph.size).index_add(0, messages[1], weights)
    matrix = adjacency(messages, weights / degrees[messages[1]], graph.size)
    return matrix.to_dense() if messages.shape[1] > DENSE_FROM * graph.size**2 else matrix
