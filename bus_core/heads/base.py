"""What a head is: a network from z-scored embeddings, and perhaps their graph, to two logits."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bus_core.graphs.graph import Graph
from bus_core.heads.catalogue import Settings
from bus_core.utils.training import Epoch, Scored, Watcher, shuffled_batches, train

OPTIMISERS = {"adam": torch.optim.Adam, "nadam": torch.optim.NAdam, "rmsprop": torch.optim.RMSprop}


@dataclass(frozen=True)
class GraphBatch:
    """A graph with its nodes' features, and the nodes to be scored."""

    x: Tensor
    graph: Graph
    rows: Tensor


@dataclass(frozen=True)
class TrainingData:
    """All that a head may learn from. Test labels are not in it."""

    train: GraphBatch
    train_labels: Tensor
    validation: GraphBatch
    validation_labels: Tensor
    train_sources: Tensor
    """Each training scan's source, as a number."""
    validation_sources: Tensor
    train_variants: Tensor
    """Shape (variants, training scans, width): z-scored embeddings of altered copies, or of the scans alone."""


class Network(nn.Module, ABC):
    def __init__(self, settings: Settings, widths: list[int], train_count: int) -> None:
        """`widths` has one entry for each of the encoders that were joined into the embedding."""
        super().__init__()
        self.settings = settings
        self.widths = widths

    @abstractmethod
    def forward(self, scene: GraphBatch) -> Tensor:
        """Logits of the scene's rows."""

    def fit(self, data: TrainingData, watch: Watcher | None = None) -> list[Epoch]:
        settings, scene = self.settings, data.train

        def batches() -> Iterator[Scored]:
            for batch in shuffled_batches(len(scene.rows), settings.batch_size or len(scene.rows)):
                yield self(GraphBatch(scene.x, scene.graph, scene.rows[batch])), data.train_labels[batch]

        def validate() -> Scored:
            return self(data.validation), data.validation_labels

        optimiser = OPTIMISERS[settings.optimiser](
            self.parameters(), lr=settings.learning_rate, weight_decay=settings.weight_decay, foreach=True
        )
        return train(
            self, optimiser, batches, validate, range(settings.epochs), settings.patience, settings.stop_on, watch
        )


def as_logits(log_odds: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(log_odds), log_odds], 1)


class Dropout(nn.Dropout):
    """The same as PyTorch's, whose Bernoulli sampler takes several times as long on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return x * torch.rand_like(x).ge_(self.p).div_(1 - self.p)
