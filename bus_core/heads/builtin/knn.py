"""A vote among the nearest training scans: the graph without any learning."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from bus_core.graphs.construction import cosine_points, top_k
from bus_core.heads.base import GraphBatch, Head, TrainingData
from bus_core.heads.settings import NeighbourSettings


class Knn(Head):
    Settings = NeighbourSettings
    points: Tensor
    labels: Tensor

    def __init__(self, settings: NeighbourSettings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.register_buffer("points", torch.zeros(0, sum(widths)))
        self.register_buffer("labels", torch.zeros(0))

    def fit(self, data: TrainingData) -> None:
        self.points = cosine_points(data.train.x[data.train.rows])
        self.labels = data.train_labels.float()

    def forward(self, batch: GraphBatch) -> Tensor:
        neighbours = top_k(cosine_points(batch.x[batch.rows]), self.settings.k, among=self.points)[0]
        votes = one_hot(self.labels[neighbours].long().view(len(batch.rows), -1), self.class_count).sum(1)
        # Half a vote for each class keeps a unanimous neighbourhood short of certainty.
        return (votes.double() + 0.5).log()
