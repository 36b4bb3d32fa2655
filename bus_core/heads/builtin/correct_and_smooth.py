"""Correct and smooth (Huang et al., 2020, arXiv:2010.13993), with PyTorch Geometric's operator."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from bus_core.heads.base import GraphBatch, TrainingData
from bus_core.heads.builtin.label_propagation import LabelPropagation
from bus_core.heads.builtin.linear import Linear
from bus_core.heads.catalogue import CorrectAndSmoothSettings


class CorrectAndSmooth(LabelPropagation):
    """The linear probe's errors on training scans are propagated and added. The result is then propagated too."""

    Settings = CorrectAndSmoothSettings

    def __init__(self, settings: CorrectAndSmoothSettings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.probe = Linear(settings, widths)

    def fit(self, data: TrainingData) -> None:
        self.probe.fit(data)
        super().fit(data)

    def spread(self, batch: GraphBatch, alpha: float, messages: Tensor, weights: Tensor) -> Tensor:
        own = self.probe(GraphBatch(batch.x, batch.graph, torch.arange(len(batch.x)))).softmax(1)
        operator = pyg.CorrectAndSmooth(self.settings.steps, alpha, self.settings.steps, alpha)
        return operator(own, self.labels, self.rows, messages, weights)
