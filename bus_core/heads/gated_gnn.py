"""A graph head that keeps a scan's own evidence, and learns how far to trust its neighbours."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.nn import SimpleConv

from bus_core.heads.base import GraphBatch, TrainingData, as_logits
from bus_core.heads.catalogue import Settings
from bus_core.heads.linear import Linear
from bus_core.utils.training import Epoch, Watcher

GATES = torch.linspace(0, 0.5, 11)
SMOOTHING = 0.5
"""Similarity that votes for neither class, so that far neighbours say little."""
GATE_PENALTY = 8.0
"""The price of the gate g, as GATE_PENALTY * g^2 in the validation scans' summed loss."""


class GatedGnn(Linear):
    """logit = (1 - g) * own + g * vote, where `own` is the linear probe's and

        vote = log((SMOOTHING + sum of s_j over malignant neighbours) / (SMOOTHING + sum of s_j over benign ones))

    with s_j the cosine similarity. The probe and a fine-tuned encoder fit their training scans too well to show what
    neighbours add, so the gate is learned on validation scans. At g = 0 this is the linear probe.
    """

    labels: Tensor
    gate: Tensor
    vote_weights: Tensor

    def __init__(self, settings: Settings, widths: list[int], train_count: int) -> None:
        super().__init__(settings, widths, train_count)
        self.register_buffer("labels", torch.zeros(train_count, dtype=torch.long))
        self.register_buffer("gate", torch.zeros(()))
        self.register_buffer("vote_weights", torch.ones(train_count), persistent=settings.balance != "none")
        self.gather = SimpleConv(aggr="sum")

    def fit(self, data: TrainingData, watch: Watcher | None = None) -> list[Epoch]:
        super().fit(data)
        self.labels = data.train_labels
        self.vote_weights, weights = self.scan_weights(data)
        own, vote = super().forward(data.validation)[:, 1], self._vote(data.validation)
        labels = data.validation_labels.float()
        losses = [
            binary_cross_entropy_with_logits(own.lerp(vote, gate), labels, weights, reduction="sum") for gate in GATES
        ]
        self.gate = GATES[(torch.stack(losses) + GATE_PENALTY * GATES**2).argmin()].clone()
        return []

    def forward(self, scene: GraphBatch) -> Tensor:
        return as_logits(super().forward(scene)[:, 1].lerp(self._vote(scene), self.gate))

    def _vote(self, scene: GraphBatch) -> Tensor:
        links = scene.graph.links
        similarity = torch.cat([torch.cosine_similarity(*scene.x[part]) for part in links.split(4096, dim=1)])
        classes = torch.eye(2)[self.labels] * self.vote_weights[:, None]
        support = self.gather((classes, None), links, similarity.clamp(min=0), size=(len(classes), scene.graph.size))
        return (support[scene.rows] + SMOOTHING).log().diff()[:, 0]


NETWORK = GatedGnn
