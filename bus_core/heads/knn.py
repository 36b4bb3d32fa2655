"""A vote among the nearest training scans: the graph without any learning."""

import torch
from torch import Tensor

from bus_core.graphs.construction import cosine_points, top_k
from bus_core.heads.base import GraphBatch, Network, TrainingData, as_logits
from bus_core.heads.catalogue import Settings
from bus_core.utils.training import Epoch, Watcher


class Knn(Network):
    points: Tensor
    labels: Tensor

    def __init__(self, settings: Settings, widths: list[int], train_count: int) -> None:
        super().__init__(settings, widths, train_count)
        self.register_buffer("points", torch.zeros(train_count, sum(widths)))
        self.register_buffer("labels", torch.zeros(train_count))

    def fit(self, data: TrainingData, watch: Watcher | None = None) -> list[Epoch]:
        self.points = cosine_points(data.train.x[data.train.rows])
        self.labels = data.train_labels.float()
        return []

    def forward(self, scene: GraphBatch) -> Tensor:
        neighbours = top_k(cosine_points(scene.x[scene.rows]), self.settings.k, among=self.points)[0]
        votes = self.labels[neighbours].view(len(scene.rows), -1)
        # Half a vote for each class keeps a unanimous neighbourhood short of certainty.
        return as_logits(((votes.sum(1) + 0.5) / (votes.shape[1] + 1)).logit())


NETWORK = Knn
