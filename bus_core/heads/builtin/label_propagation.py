"""Label propagation (Zhou et al., 2003), with PyTorch Geometric's operator."""

from typing import ClassVar

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import Tensor

from bus_core.heads.base import GraphBatch, Head, TrainingData
from bus_core.heads.catalogue import PropagationSettings
from bus_core.heads.training import logit_auc

ALPHAS = (0.2, 0.5, 0.8, 0.95)
UNREACHED = 1e-30
"""Added to each class's score, so that a scan that no label reaches gets equal probabilities."""


class LabelPropagation(Head):
    """Y <- alpha D^-1/2 A D^-1/2 Y + (1 - alpha) Y0, where Y0 holds the training labels. A scan's row is normalised."""

    Settings: ClassVar[type] = PropagationSettings
    rows: Tensor
    labels: Tensor
    alpha: Tensor

    def __init__(self, settings: PropagationSettings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.register_buffer("rows", torch.zeros(0, dtype=torch.long))
        self.register_buffer("labels", torch.zeros(0, dtype=torch.long))
        self.register_buffer("alpha", torch.zeros(()))

    def fit(self, data: TrainingData) -> None:
        self.rows, self.labels = data.train.rows, data.train_labels
        choices = [self.settings.alpha] if self.settings.alpha else ALPHAS
        aucs = [logit_auc(self._logits(data.validation, alpha), data.validation_labels) for alpha in choices]
        self.alpha = torch.tensor(choices[np.nan_to_num(aucs).argmax()])

    def forward(self, batch: GraphBatch) -> Tensor:
        return self._logits(batch, float(self.alpha))

    def spread(self, batch: GraphBatch, alpha: float, messages: Tensor, weights: Tensor) -> Tensor:
        """Shape (nodes, classes): each node's scores, which need not sum to 1."""
        known = torch.zeros(len(batch.x), self.class_count)
        known[self.rows, self.labels] = 1
        return pyg.LabelPropagation(self.settings.steps, alpha)(known, messages, edge_weight=weights)

    def _logits(self, batch: GraphBatch, alpha: float) -> Tensor:
        return (self.spread(batch, alpha, *batch.graph.normalised())[batch.rows].double() + UNREACHED).log()
