"""A head with all that it needs around it: the scaler, the training scans and their graph."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from bus_core.config import Context
from bus_core.errors import BusError
from bus_core.graphs.builders import GRAPHS, Links, Nodes, checked_links
from bus_core.graphs.construction import Graph, cosine_points, is_anomalous, no_pairs, spearman_points
from bus_core.heads.base import TWO_CLASSES, GraphBatch, Head, TrainingData, logits_of, new_head
from bus_core.heads.catalogue import (
    HEADS,
    graph_class,
    head_kind,
    needs_training_embeddings,
    shown_name,
    stored_settings,
)
from bus_core.heads.estimator import Estimator
from bus_core.heads.settings import EstimatorSettings, GraphSettings, NeighbourSettings, Settings
from bus_core.heads.training import Epoch, Watcher
from bus_core.targets import UNLABELLED, Target
from bus_core.utils.plugins import is_plugin, load_class, naming_faults


@dataclass(frozen=True, eq=False)
class Embedded:
    """The embeddings of one fold."""

    embeddings: Tensor
    widths: list[int]
    train: Tensor
    validation: Tensor
    labels: Tensor
    """UNLABELLED outside `train` and `validation`, except for a side experiment that measures the effect of a leak.
    A sweep also hides or changes labels within `train`."""
    sources: Tensor | None = None
    """Each scan's source, as a number."""
    variants: Tensor | None = None
    """Shape (variants, scans, width): embeddings of altered copies of each scan, whose mean is `embeddings`."""
    target: Target = TWO_CLASSES
    unlabelled: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    """The rows of the scans without a label that are on the training side."""
    codes: dict[str, Tensor] = field(default_factory=dict)
    """What `Nodes.code` gives, for each scan."""


@dataclass(frozen=True)
class HeadScores:
    probabilities: np.ndarray
    """As from `Classifier.predict`."""
    edges: np.ndarray
    """The edges that touch a scored scan, as rows of the fold's embeddings. Empty if the head ignores them."""
    weights: np.ndarray
    read_graph: bool


class Classifier(nn.Module):
    """Scores embeddings with a head. `Trainer` makes a trained one, and `restore` a stored one."""

    mean: Tensor
    scale: Tensor
    reference: Tensor
    """The embeddings of the labelled training scans."""
    unlabelled: Tensor
    """Those of the other scans on the training side. They follow `reference` as the nodes of the training graph."""
    edges: Tensor
    edge_weights: Tensor

    def __init__(
        self, kind: str, settings: Settings, widths: list[int], reference: Tensor, target: Target = TWO_CLASSES
    ) -> None:
        """`reference` has the shape (scans, width): the training scans' embeddings."""
        super().__init__()
        self.kind, self.settings, self.widths, self.target = kind, settings, widths, target
        self.graph = settings.graph_settings()
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("scale", torch.ones(sum(widths)))
        self.register_buffer("reference", reference)
        self.register_buffer("unlabelled", reference[:0])
        self.register_buffer("edges", no_pairs())
        self.register_buffer("edge_weights", torch.empty(0))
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
        # Formats 1 and 2 had neither scans without a label nor weights.
        none, ones = torch.empty(0, sum(widths)), torch.ones(state["edges"].shape[1])
        state = {"reference": none, "unlabelled": none, "edge_weights": ones} | state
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
        """Whether a score draws on the most similar training scans. A user's head may ignore its graph."""
        if not (is_offered := isinstance(self.settings, NeighbourSettings)) or not is_plugin(self.kind):
            return is_offered
        self._probabilities(batch := self._new_scans(self.mean[None]))
        return batch.graph_was_read

    @property
    def has_shut_gate(self) -> bool:
        """With a gate of 0, `gated-gnn` is the linear head."""
        return self.kind == "gated-gnn" and not self.network.gate

    def fit(self, fold: Embedded, context: Context, watch: Watcher | None = None) -> list[Epoch]:
        """Train for one context, whose validation scans decide when to stop."""
        labels = fold.labels.clone()
        if not (self.graph and self.graph.edge_filter == "leak"):
            labels.fill_(UNLABELLED)[fold.train] = fold.labels[fold.train]
        spread, mean = torch.std_mean(fold.embeddings[fold.train].double(), dim=0, correction=0)
        self.mean, self.scale = mean.float(), torch.where(spread > 1e-8, spread, 1).float()
        known = self._known(fold)
        rows = known[labels[known] != UNLABELLED]
        self.reference, self.unlabelled = fold.embeddings[rows], fold.embeddings[known[len(rows) :]]
        if context == "joint":
            self._joint_graph = self._graph(fold, torch.arange(len(labels)), labels)
            train = self._batch(fold, rows, context)[0]
        else:
            graph = self._graph(fold, known, labels)
            self.edges, self.edge_weights = graph.edges, graph.weights
            train = GraphBatch(self.standardise(fold.embeddings[known]), graph, torch.arange(len(rows)))
        sources = torch.zeros_like(fold.labels) if fold.sources is None else fold.sources
        variants = fold.embeddings[None] if fold.variants is None else fold.variants
        data = TrainingData(
            train=train,
            train_labels=fold.labels[rows],
            validation=self._batch(fold, fold.validation, context)[0],
            validation_labels=fold.labels[fold.validation],
            train_sources=sources[rows],
            validation_sources=sources[fold.validation],
            train_variants=self.standardise(variants[:, rows]),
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
        probabilities, graph = self._probabilities(batch), batch.offered
        pairs, weights = torch.cat([graph.edges, graph.links], 1), torch.cat([graph.weights, graph.link_weights])
        used = torch.isin(pairs, batch.rows).any(0) & batch.graph_was_read
        return HeadScores(probabilities, nodes[pairs[:, used]].numpy(), weights[used].numpy(), batch.graph_was_read)

    def predict(self, embeddings: Tensor) -> np.ndarray:
        """Score new scans of the shape (scans, width), each linked to training scans.

        Returns the positive class's probability, of the shape (scans,), or with more classes (scans, classes).
        """
        return self._probabilities(self._new_scans(embeddings))

    def gradient(self, embeddings: Tensor, labels: Tensor) -> Tensor | None:
        """How each new scan's embedding raises the logit of its label over the mean of the other logits.

        It has the shape of `embeddings`. None for a plug-in, and for a head that counts votes or passes labels on.
        """
        return self._gradient(self._new_scans(embeddings), labels)

    def gradient_in(self, fold: Embedded, rows: Tensor, labels: Tensor) -> Tensor | None:
        """`gradient` for the fold's `rows`, in the context `single`."""
        return self._gradient(self._batch(fold, rows, "single")[0], labels)

    def training_graph(self, fold: Embedded) -> tuple[np.ndarray, np.ndarray]:
        """The edges on which the head was trained, as rows of the fold's embeddings, and their weights."""
        if graph := self._joint_graph:
            return graph.edges.numpy(), graph.weights.numpy()
        return self._known(fold)[self.edges].numpy(), self.edge_weights.numpy()

    def standardise(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean) / self.scale

    @torch.no_grad()
    def _probabilities(self, batch: GraphBatch) -> np.ndarray:
        with self._naming_faults():
            probabilities = logits_of(self.network, batch).double().softmax(1)
        if probabilities.isnan().any():
            raise BusError(f"The head {shown_name(self.kind)} gave scores that are not numbers. Check its settings.")
        return (probabilities[:, 1] if self.target.is_binary else probabilities).numpy()

    @torch.enable_grad()
    def _gradient(self, batch: GraphBatch, labels: Tensor) -> Tensor | None:
        if self.kind not in HEADS or isinstance(self.network, Estimator):
            return None
        logits = self.network(replace(batch, x=(x := batch.x.clone().requires_grad_())))
        if not logits.requires_grad:
            return None
        own = logits[range(len(labels)), labels]
        margins = own - (logits.sum(1) - own) / (len(self.target) - 1)
        return torch.autograd.grad(margins.sum(), x)[0][batch.rows] / self.scale

    def _new_scans(self, embeddings: Tensor) -> GraphBatch:
        if needs_training_embeddings(self.kind):
            return self._attached(embeddings, {}, {})
        return GraphBatch(self.standardise(embeddings), Graph(len(embeddings)), torch.arange(len(embeddings)))

    def _known(self, fold: Embedded) -> Tensor:
        """The rows to which a new scan may be linked: the labelled training scans and, in a graph, then the others."""
        has_label = fold.labels[fold.train] != UNLABELLED
        others = [fold.train[~has_label], fold.unlabelled] if isinstance(self.settings, GraphSettings) else []
        return torch.cat([fold.train[has_label], *others])

    def _batch(self, fold: Embedded, rows: Tensor, context: Context) -> tuple[GraphBatch, Tensor]:
        """The batch in which `rows` are scored, and the fold's row for each of its nodes."""
        if context == "single":
            known = self._known(fold)
            batch = self._attached(fold.embeddings[rows], _codes(fold, rows), _codes(fold, known))
            return batch, torch.cat([known, rows])
        if context == "split":
            x = self.standardise(fold.embeddings[rows])
            return GraphBatch(x, self._graph(fold, rows), torch.arange(len(rows))), rows
        assert self._joint_graph, "a head scores in the joint context only if it was trained in it"
        x = self.standardise(fold.embeddings)
        return GraphBatch(x, self._joint_graph, rows), torch.arange(len(x))

    def _attached(self, embeddings: Tensor, codes: dict[str, Tensor], known_codes: dict[str, Tensor]) -> GraphBatch:
        """The known scans, then the new scans, each linked to its neighbours among the known ones."""
        raw = torch.cat([self.reference, self.unlabelled, embeddings])
        x, known = self.standardise(raw), len(raw) - len(embeddings)
        graph = Graph(len(x), self.edges, self.edge_weights)
        if self.graph:
            old, new = (x if self.graph.scaled else raw).clone().tensor_split([known])
            links, weights = _links(self.graph, Nodes(new, codes), Nodes(old, known_codes))
            graph = replace(graph, links=links + torch.tensor([[0], [known]]), link_weights=weights)
        return GraphBatch(x, graph, torch.arange(known, len(x)))

    def _graph(self, fold: Embedded, rows: Tensor, labels: Tensor | None = None) -> Graph:
        """The graph within the fold's `rows`. `labels` are those that the edge filter may read."""
        if not isinstance(settings := self.settings, GraphSettings):
            return Graph(len(rows))
        x = self.standardise(fold.embeddings[rows]) if settings.scaled else fold.embeddings[rows]
        nodes = Nodes(x, _codes(fold, rows))
        edges, weights = _links(settings, nodes, nodes)
        if labels is not None and settings.edge_filter != "none":
            points = spearman_points(x) if settings.graph == "spearman" else cosine_points(x)
            kept = ~is_anomalous(edges, points, labels[rows])
            edges, weights = edges[:, kept], weights[kept]
        return Graph(len(rows), edges, weights)

    def _naming_faults(self) -> AbstractContextManager[None]:
        advice = "" if self.target.is_binary else f" Mind that `self.class_count` is {len(self.target)} in this study."
        return nullcontext() if self.kind in HEADS else naming_faults(self.kind, advice)


def _codes(fold: Embedded, rows: Tensor) -> dict[str, Tensor]:
    return {name: codes[rows] for name, codes in fold.codes.items()}


def _links(settings: GraphSettings, scans: Nodes, known: Nodes) -> Links:
    name = settings.graph
    with nullcontext() if name in GRAPHS else naming_faults(name):
        return checked_links((GRAPHS.get(name) or graph_class(name))(settings), scans, known)
