"""A head with all that it needs around it: the scaler, the training scans and their graph."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from bus_core.config import Context
from bus_core.graphs import construction
from bus_core.graphs.edge_filter import UNKNOWN, drop_anomalies
from bus_core.graphs.graph import Graph, no_pairs
from bus_core.heads.base import GraphBatch, Network, TrainingData
from bus_core.heads.catalogue import HEADS, Settings
from bus_core.utils.training import Epoch, Watcher


@dataclass(frozen=True, eq=False)
class Embedded:
    """The embeddings of one fold."""

    embeddings: Tensor
    widths: list[int]
    train: Tensor
    validation: Tensor
    labels: Tensor
    """UNKNOWN outside `train` and `validation`, except for the one head that shows what a leak is worth."""
    sources: Tensor | None = None
    """Each scan's source, as a number."""
    variants: Tensor | None = None
    """Shape (variants, scans, width): embeddings of altered copies of each scan, whose mean is `embeddings`."""


@dataclass(frozen=True)
class Scores:
    probabilities: np.ndarray
    edges: np.ndarray
    """The edges that touch a scored scan, as rows of the fold's embeddings."""


class Classifier(nn.Module):
    mean: Tensor
    scale: Tensor
    reference: Tensor
    edges: Tensor

    def __init__(self, kind: str, settings: Settings, widths: list[int], reference: Tensor) -> None:
        """`reference` holds the embeddings of the training scans, the only ones that the scaler sees."""
        super().__init__()
        self.settings = settings
        spread, mean = torch.std_mean(reference.double(), dim=0, correction=0)
        self.register_buffer("mean", mean.float())
        self.register_buffer("scale", torch.where(spread > 1e-8, spread, 1).float())
        self.register_buffer("reference", reference)
        self.register_buffer("edges", no_pairs())
        network = import_module(f"bus_core.heads.{HEADS[kind].module}").NETWORK
        self.network: Network = network(settings, widths, len(reference))
        self._everyone: Graph | None = None

    @classmethod
    def restore(cls, kind: str, settings: dict[str, Any], widths: list[int], state: dict[str, Tensor]) -> Self:
        classifier = cls(kind, Settings(**settings), widths, state["reference"])
        classifier.edges = state["edges"]
        classifier.load_state_dict(state)
        return classifier.eval()

    def fit(self, fold: Embedded, context: Context, watch: Watcher | None = None) -> list[Epoch]:
        """Train for one context, whose validation scans decide when to stop."""
        labels = fold.labels.clone()
        if self.settings.edge_filter != "leak":
            labels.fill_(UNKNOWN)[fold.train] = fold.labels[fold.train]
        if context == "joint":
            self._everyone = self._graph(fold.embeddings, labels)
            train = self._scene(fold, fold.train, context)[0]
        else:
            self.edges = self._graph(self.reference, labels[fold.train]).edges
            graph = Graph(len(self.reference), self.edges)
            train = GraphBatch(self.standardise(self.reference), graph, torch.arange(graph.size))
        validation = self._scene(fold, fold.validation, context)[0]
        sources = torch.zeros_like(fold.labels) if fold.sources is None else fold.sources
        variants = self.reference[None] if fold.variants is None else fold.variants[:, fold.train]
        data = TrainingData(
            train,
            fold.labels[fold.train],
            validation,
            fold.labels[fold.validation],
            sources[fold.train],
            sources[fold.validation],
            self.standardise(variants),
        )
        curve = self.network.fit(data, watch)
        self.eval()
        return curve

    def score(self, fold: Embedded, rows: Tensor, context: Context) -> Scores:
        scene, nodes = self._scene(fold, rows, context)
        pairs = scene.graph.pairs()
        touching = pairs[:, torch.isin(pairs, scene.rows).any(0)]
        return Scores(self._probabilities(scene), nodes[touching].numpy())

    def predict(self, embeddings: Tensor) -> np.ndarray:
        """The probability of malignancy of new scans, each linked to training scans only."""
        return self._probabilities(self._attached(embeddings))

    def training_edge_count(self) -> int:
        return (self._everyone.edges if self._everyone else self.edges).shape[1]

    def standardise(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean) / self.scale

    @torch.no_grad()
    def _probabilities(self, scene: GraphBatch) -> np.ndarray:
        return self.network(scene).double().softmax(1)[:, 1].numpy()

    def _scene(self, fold: Embedded, rows: Tensor, context: Context) -> tuple[GraphBatch, Tensor]:
        """The scene in which `rows` are scored, and the fold's row for each of its nodes."""
        if context == "single":
            return self._attached(fold.embeddings[rows]), torch.cat([fold.train, rows])
        if context == "split":
            own = fold.embeddings[rows]
            return GraphBatch(self.standardise(own), self._graph(own), torch.arange(len(rows))), rows
        assert self._everyone, "a head scores in the joint context only if it was trained in it"
        return GraphBatch(self.standardise(fold.embeddings), self._everyone, rows), torch.arange(len(fold.embeddings))

    def _attached(self, embeddings: Tensor) -> GraphBatch:
        known, size = len(self.reference), len(self.reference) + len(embeddings)
        links = no_pairs()
        if self.settings.graph:
            links = self._pairs(self._points(embeddings), among=self._points(self.reference))
            links[1] += known
        x = self.standardise(torch.cat([self.reference, embeddings]))
        return GraphBatch(x, Graph(size, self.edges, links), torch.arange(known, size))

    def _graph(self, embeddings: Tensor, labels: Tensor | None = None) -> Graph:
        if not self.settings.graph:
            return Graph(len(embeddings))
        points = self._points(embeddings)
        edges = construction.undirected(self._pairs(points), len(points))
        if labels is not None and self.settings.edge_filter != "none":
            edges = drop_anomalies(edges, points, labels)
        return Graph(len(points), edges)

    def _points(self, embeddings: Tensor) -> Tensor:
        x = self.standardise(embeddings) if self.settings.scaled else embeddings
        return construction.cosine_points(x) if self.settings.graph == "cosine" else construction.spearman_points(x)

    def _pairs(self, points: Tensor, among: Tensor | None = None) -> Tensor:
        if self.settings.graph == "cosine":
            return construction.top_k(points, self.settings.k, among)
        return construction.above(points, self.settings.threshold, among)
