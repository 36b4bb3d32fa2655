"""The edge filter of Chowa et al. (2023)."""

import torch
from torch import Tensor

STRONG = 0.7
WEAK = 0.4
UNKNOWN = -1


def drop_anomalies(edges: Tensor, points: Tensor, labels: Tensor) -> Tensor:
    """Remove strong edges across classes and weak ones within a class. An edge with an UNKNOWN end stays."""
    parts = edges.split(max(2**22 // points.shape[1], 1), dim=1)
    similarity = torch.cat([(points[one] * points[other]).sum(1) for one, other in parts])
    ends = labels[edges]
    anomalous = torch.where(ends[0] == ends[1], similarity < WEAK, similarity >= STRONG)
    return edges[:, ~(anomalous & (ends != UNKNOWN).all(0))]
