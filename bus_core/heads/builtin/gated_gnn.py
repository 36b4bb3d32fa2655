"""A graph head that keeps a scan's own evidence, and learns how far to trust its neighbours."""

import torch
from torch import Tensor

from bus_core.graphs.construction import cosine_points, top_k
from bus_core.heads.base import GraphBatch, TrainingData
from bus_core.heads.builtin.linear import Linear, weighted_loss
from bus_core.heads.catalogue import GatedGnnSettings

GATES = torch.linspace(0, 0.5, 11)
SMOOTHING = 0.5
"""Similarity that votes for each class, so that far neighbours say little."""
GATE_PENALTY = 8.0
"""The penalty on the gate g, as GATE_PENALTY * g^2 in the validation scans' summed loss."""


class GatedGnn(Linear):
    """A class's logit is (1 - g) * own + g * vote, where `own` is the linear head's logit and

        vote = log(SMOOTHING + the sum of s_j over the neighbours of that class)

    with s_j the cosine similarity, times the scan's weight. The gate is learned on validation scans, because a
    fine-tuned encoder fits its training scans too well to show what neighbours add. At g = 0 this is the linear head.
    """

    Settings = GatedGnnSettings
    labels: Tensor
    gate: Tensor
    vote_weights: Tensor

    def __init__(self, settings: GatedGnnSettings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.register_buffer("labels", torch.zeros(0, dtype=torch.long))
        self.register_buffer("gate", torch.zeros(()))
        self.register_buffer("vote_weights", torch.ones(1), persistent=settings.balance != "none")

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        self.labels = data.train_labels
        self.vote_weights, weights = self.scan_weights(data)
        own, vote = super().forward(data.validation), self._vote(data.validation, self._gate_links(data))
        losses = [weighted_loss(own.lerp(vote, gate), data.validation_labels, weights) for gate in GATES]
        self.gate = GATES[(torch.stack(losses) + GATE_PENALTY * GATES**2).argmin()].clone()

    def forward(self, batch: GraphBatch) -> Tensor:
        return super().forward(batch).lerp(self._vote(batch, batch.graph.links), self.gate)

    def _gate_links(self, data: TrainingData) -> Tensor:
        """With `balance: sources`, link each validation scan only to other sources, as a new hospital's scan is."""
        batch, links = data.validation, []
        if self.settings.balance == "none" or len(data.train_sources.unique()) < 2:
            return batch.graph.links
        points = cosine_points(batch.x)
        for source in data.validation_sources.unique():
            own, others = batch.rows[data.validation_sources == source], (data.train_sources != source).nonzero()[:, 0]
            neighbours, owners = top_k(points[own], self.settings.k, among=points[others])
            links.append(torch.stack([others[neighbours], own[owners]]))
        return torch.cat(links, 1)

    def _vote(self, batch: GraphBatch, links: Tensor) -> Tensor:
        similarity = torch.cat([torch.cosine_similarity(*batch.x[part]) for part in links.split(4096, dim=1)])
        classes = torch.eye(self.class_count)[self.labels] * self.vote_weights[:, None]
        votes = classes[links[0]] * similarity.clamp(min=0)[:, None]
        support = torch.zeros(batch.graph.size, self.class_count).index_add(0, links[1], votes)
        return (support[batch.rows] + SMOOTHING).log()
