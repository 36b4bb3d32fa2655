"""A head with all that it needs around it: the scaler, the training scans and their graph."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from bus_core.config import Context
from bus_core.errors import BusError
from bus_core.graphs import construction
from bus_core.graphs.construction import Graph, no_pairs
from bus_core.heads.base import TWO_CLASSES, GraphBatch, Head, TrainingData, logits_of, new_head
from bus_core.heads.catalogue import HEADS, head_kind, needs_training_embeddings, shown_name, stored_settings
from bus_core.heads.estimator import Estimator
from bus_core.heads.settings import EstimatorSettings, GraphSettings, NeighbourSettings, Settings
from bus_core.heads.training import Epoch, Watcher
from bus_core.targets import UNLABELLED, Target
from bus_core.utils.plugins import load_class, naming_faults


@dataclass(frozen=True, eq=False)
class Embedded:
    """The embeddings of one fold."""

    embeddings: Tensor
    widths: list[int]
    train: Tensor
    validation: Tensor
    labels: Tensor
    """UNLABELLED outside `train` and `validation`, except for a side experiment that measures the effect of a leak."""
    sources: Tensor | None = None
    """Each scan's source, as a number."""
    variants: Tensor | None = None
    """Shape (variants, scans, width): embeddings of altered copies of each scan, whose mean is `embeddings`."""
    target: Target = TWO_CLASSES


@dataclass(frozen=True)
class HeadScores:
    probabilities: np.ndarray
    """As from `Classifier.predict`."""
    edges: np.ndarray
    """The edges that touch a scored scan, as rows of the fold's embeddings."""


class Classifier(nn.Module):
    """Scores embeddings with a head. `Trainer` makes a trained one, and `restore` a stored one."""

    mean: Tensor
    scale: Tensor
    reference: Tensor
    edges: Tensor

    def __init__(
        self, kind: str, settings: Settings, widths: list[int], reference: Tensor, target: Target = TWO_CLASSES
    ) -> None:
        """`reference` has the shape (scans, width): the training scans' embeddings, to which the scaler is fitted."""
        super().__init__()
        self.kind, self.settings, self.widths, self.target = kind, settings, widths, target
        self.graph = settings.graph_settings()
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("scale", torch.ones(sum(widths)))
        self.register_buffer("reference", reference)
        self.register_buffer("edges", no_pairs())
        with self._naming_faults():
            self.network: Head = (
                new_head(Estimator, target, settings, widths, kind)
                if isinstance(settings, EstimatorSettings)
                else new_head(load_class(head_kind(kind).path), target, settings, widths)
            )
        self._joint_graph: Graph | None = None

    @classmethod
    def restore(
        cls,
        kind: str,
        settings: dict[str, Any],
        widths: list[int],
        state: dict[str, Tensor],
        target: Target = TWO_CLASSES,
    ) -> Self:
        """The trained head, from the settings and the `state_dict()` that a run or a model stored.

        `state` may lack `reference`, unless the head `needs_training_embeddings`.
        """
        if "reference" not in state and needs_training_embeddings(kind):
            raise BusError(
                f"The head {shown_name(kind)} needs the embeddings of its training scans, which are missing."
            )
        state = {"reference": torch.empty(0, sum(widths))} | state
        classifier = cls(kind, stored_settings(kind, settings), widths, state["reference"], target)
        for name, _ in classifier.named_buffers():
            if name in state:  # Its size may depend on the training scans.
                owner, _, buffer = name.rpartition(".")
                setattr(classifier.get_submodule(owner), buffer, torch.empty_like(state[name]))
        try:
            classifier.load_state_dict(state)
        except RuntimeError as error:
            raise BusError(
                f"The stored weights do not fit the head {shown_name(kind)} as it is now. Use the version of its "
                "class that was trained, or repeat the study."
            ) from error
        if isinstance(classifier.network, Estimator):
            classifier.network.refit(classifier.standardise(classifier.reference))
        return classifier.eval()

    @property
    def description(self) -> str:
        return head_kind(self.kind).description

    @property
    def uses_neighbours(self) -> bool:
        """Whether a score draws on the most similar training scans."""
        return isinstance(self.settings, NeighbourSettings)

    def fit(self, fold: Embedded, context: Context, watch: Watcher | None = None) -> list[Epoch]:
        """Train for one context, whose validation scans decide when to stop."""
        labels = fold.labels.clone()
        if not (self.graph and self.graph.edge_filter == "leak"):
            labels.fill_(UNLABELLED)[fold.train] = fold.labels[fold.train]
        spread, mean = torch.std_mean(self.reference.double(), dim=0, correction=0)
        self.mean, self.scale = mean.float(), torch.where(spread > 1e-8, spread, 1).float()
        x = self.standardise(self.reference)
        if context == "joint":
            self._joint_graph = self._graph(fold.embeddings, labels)
            train = self._batch(fold, fold.train, context)[0]
        else:
            self.edges = self._graph(self.reference, labels[fold.train]).edges
            train = GraphBatch(x, Graph(len(x), self.edges), torch.arange(len(x)))
        sources = torch.zeros_like(fold.labels) if fold.sources is None else fold.sources
        data = TrainingData(
            train=train,
            train_labels=fold.labels[fold.train],
            validation=self._batch(fold, fold.validation, context)[0],
            validation_labels=fold.labels[fold.validation],
            train_sources=sources[fold.train],
            validation_sources=sources[fold.validation],
            train_variants=x[None] if fold.variants is None else self.standardise(fold.variants[:, fold.train]),
            target=fold.target,
            watch=watch,
        )
        with self._naming_faults():
            curve = self.network.fit(data)
        self.eval()
        return curve if isinstance(curve, list) else []

    def score(self, fold: Embedded, rows: Tensor, context: Context) -> HeadScores:
        """Score the fold's `rows` in a context."""
        batch, nodes = self._batch(fold, rows, context)
        pairs = torch.cat([batch.graph.edges, batch.graph.links], 1)
        touching = pairs[:, torch.isin(pairs, batch.rows).any(0)]
        return HeadScores(self._probabilities(batch), nodes[touching].numpy())

    def predict(self, embeddings: Tensor) -> np.ndarray:
        """Score new scans of the shape (scans, width), each linked to training scans.

        Returns the positive class's probability, of the shape (scans,), or with more classes (scans, classes).
        """
        return self._probabilities(self._attached(embeddings))

    def training_edge_count(self) -> int:
        return (self._joint_graph.edges if self._joint_graph else self.edges).shape[1]

    def standardise(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean) / self.scale

    @torch.no_grad()
    def _probabilities(self, batch: GraphBatch) -> np.ndarray:
        with self._naming_faults():
            probabilities = logits_of(self.network, batch).double().softmax(1)
        if probabilities.isnan().any():
            raise BusError(f"The head {shown_name(self.kind)} gave scores that are not numbers. Check its settings.")
        return (probabilities[:, 1] if self.target.is_binary else probabilities).numpy()

    def _batch(self, fold: Embedded, rows: Tensor, context: Context) -> tuple[GraphBatch, Tensor]:
        """The batch in which `rows` are scored, and the fold's row for each of its nodes."""
        if context == "single":
            return self._attached(fold.embeddings[rows]), torch.cat([fold.train, rows])
        if context == "split":
            own = fold.embeddings[rows]
            return GraphBatch(self.standardise(own), self._graph(own), torch.arange(len(rows))), rows
        assert self._joint_graph, "a head scores in the joint context only if it was trained in it"
        x = self.standardise(fold.embeddings)
        return GraphBatch(x, self._joint_graph, rows), torch.arange(len(x))

    def _attached(self, embeddings: Tensor) -> GraphBatch:
        """The training scans, then the new scans, each linked to its neighbours among the training scans."""
        known, size = len(self.reference), len(self.reference) + len(embeddings)
        links = no_pairs()
        if graph := self.graph:
            links = _pairs(graph, self._points(graph, embeddings), among=self._points(graph, self.reference))
            links[1] += known
        x = self.standardise(torch.cat([self.reference, embeddings]))
        return GraphBatch(x, Graph(size, self.edges, links), torch.arange(known, size))

    def _graph(self, embeddings: Tensor, labels: Tensor | None = None) -> Graph:
        if not self.graph:
            return Graph(len(embeddings))
        points = self._points(self.graph, embeddings)
        edges = construction.undirected(_pairs(self.graph, points), len(points))
        if labels is not None and self.graph.edge_filter != "none":
            edges = construction.drop_anomalies(edges, points, labels)
        return Graph(len(points), edges)

    def _points(self, graph: GraphSettings, embeddings: Tensor) -> Tensor:
        x = self.standardise(embeddings) if graph.scaled else embeddings
        return construction.cosine_points(x) if graph.graph == "cosine" else construction.spearman_points(x)

    def _naming_faults(self) -> AbstractContextManager[None]:
        advice = "" if self.target.is_binary else f" Mind that `self.class_count` is {len(self.target)} in this study."
        return nullcontext() if self.kind in HEADS else naming_faults(self.kind, advice)


def _pairs(graph: GraphSettings, points: Tensor, among: Tensor | None = None) -> Tensor:
    if graph.graph == "cosine":
        return construction.top_k(points, graph.k, among)
    return construction.above(points, graph.threshold, among)
