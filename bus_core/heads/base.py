"""What a head is: a network from z-scored embeddings, and perhaps their graph, to a logit for each class."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bus_core.errors import BusError
from bus_core.graphs.construction import Graph
from bus_core.heads.settings import TrainingSettings
from bus_core.heads.training import Epoch, Scored, Training, Watcher, shuffled_batches
from bus_core.targets import Target

TWO_CLASSES = Target(("negative", "positive"))
OPTIMISERS = {"adam": torch.optim.Adam, "nadam": torch.optim.NAdam, "rmsprop": torch.optim.RMSprop}


@dataclass(frozen=True)
class GraphBatch:
    """A graph with its nodes' features, and the nodes to be scored."""

    x: Tensor
    """Shape (nodes, width): z-scored embeddings."""
    offered: Graph
    """Heads read it as `graph`."""
    rows: Tensor
    """Shape (scored nodes,): rows of `x`."""

    @cached_property
    def graph(self) -> Graph:
        return self.offered

    @property
    def graph_was_read(self) -> bool:
        return "graph" in vars(self)

    @property
    def edge_weight(self) -> Tensor:
        """Shape (messages,): the weight of each column of `edge_index`."""
        return self.graph.message_weights()

    @property
    def edge_index(self) -> Tensor:
        """Shape (2, messages): senders, then receivers, as PyTorch Geometric takes them. There are no self-loops."""
        return self.graph.messages()


@dataclass(frozen=True)
class TrainingData:
    """All that a head may learn from. Test labels are not in it. Labels and sources follow their batch's `rows`."""

    train: GraphBatch
    train_labels: Tensor
    validation: GraphBatch
    validation_labels: Tensor
    train_sources: Tensor
    """Each training scan's source, as a number."""
    validation_sources: Tensor
    train_variants: Tensor
    """Shape (variants, training scans, width): z-scored embeddings of altered copies, or of the scans alone."""
    target: Target = TWO_CLASSES
    watch: Watcher | None = None
    """Called after each epoch, so that a search can end a weak trial."""


class Head(nn.Module, ABC):
    """The base of built-in heads and of plug-ins. All that it learns must be in its `state_dict()`."""

    Settings: ClassVar[type] = TrainingSettings
    class_count: int = len(TWO_CLASSES)
    """The number of the study's classes. It is set before `__init__` runs."""

    def __init__(self, settings: Any, widths: list[int]) -> None:
        """`settings` is an instance of `Settings`. `widths` has the width of each section of the embedding."""
        super().__init__()
        self.settings = settings
        self.widths = widths

    @abstractmethod
    def forward(self, batch: GraphBatch) -> Tensor:
        """Shape (len(batch.rows), class_count): a logit for each class, in the order of the study's classes."""

    def fit(self, data: TrainingData) -> list[Epoch] | None:
        """Minimise cross-entropy, and keep the best epoch on the validation scans. Returns the learning curve."""
        settings, whole = self.settings, data.train
        if not isinstance(settings, TrainingSettings):
            raise BusError(f"Derive {type(self).__name__}.Settings from TrainingSettings, or write a method `fit`.")

        def batches() -> Iterator[Scored]:
            for part in shuffled_batches(len(whole.rows), settings.batch_size or len(whole.rows)):
                yield logits_of(self, GraphBatch(whole.x, whole.graph, whole.rows[part])), data.train_labels[part]

        def validate() -> Scored:
            return logits_of(self, data.validation), data.validation_labels

        optimiser = OPTIMISERS[settings.optimiser](
            self.parameters(), lr=settings.learning_rate, weight_decay=settings.weight_decay, foreach=True
        )
        epochs = range(settings.epochs)
        return Training(self, optimiser, settings.patience, settings.stop_on).run(batches, validate, epochs, data.watch)


def new_head(cls: type[Head], target: Target, *arguments: Any) -> Head:
    """`cls(*arguments)`, for the target's number of classes. A plug-in's `__init__` has no argument for it."""
    head = cls.__new__(cls)
    head.class_count = len(target)
    cls.__init__(head, *arguments)
    return head


def logits_of(head: Head, batch: GraphBatch) -> Tensor:
    logits: Tensor = head(batch)
    if logits.shape != (shape := (len(batch.rows), head.class_count)):
        raise BusError(
            f"{type(head).__name__}.forward gave the shape {tuple(logits.shape)}. Return a logit for each of "
            f"`batch.rows` and each of the `self.class_count` classes, here the shape {shape}."
        )
    return logits


def as_logits(scores: Tensor) -> Tensor:
    """A logit for each class. Scores of the shape (scans,) are the log odds of the second of two classes."""
    return torch.stack([torch.zeros_like(scores), scores], 1) if scores.ndim == 1 else scores


class Dropout(nn.Dropout):
    """The same as PyTorch's, whose Bernoulli sampler takes several times as long on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return x * torch.rand_like(x).ge_(self.p).div_(1 - self.p)
