"""The linear probe."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from bus_core.heads.base import GraphBatch, Network, TrainingData, as_logits
from bus_core.heads.catalogue import Settings
from bus_core.utils.training import Epoch, Watcher

INVERSE_PENALTIES = np.logspace(-4, 1, 11)


class Linear(Network):
    """Joined encoders each get a probe of their own, and the logits are averaged: in one regression, ten clinical
    features would drown among a thousand others."""

    weight: Tensor
    bias: Tensor

    def __init__(self, settings: Settings, widths: list[int], train_count: int) -> None:
        super().__init__(settings, widths, train_count)
        self.register_buffer("weight", torch.zeros(sum(widths)))
        self.register_buffer("bias", torch.zeros(()))

    def fit(self, data: TrainingData, watch: Watcher | None = None) -> list[Epoch]:
        train, validation = (scene.x[scene.rows].split(self.widths, 1) for scene in (data.train, data.validation))
        probes = [
            _best_probe(x, data.train_labels, held_out, data.validation_labels)
            for x, held_out in zip(train, validation, strict=True)
        ]
        self.weight = torch.cat([weight for weight, _ in probes]) / len(probes)
        self.bias = torch.stack([bias for _, bias in probes]).mean()
        return []

    def forward(self, scene: GraphBatch) -> Tensor:
        return as_logits(scene.x[scene.rows] @ self.weight + self.bias)


def _best_probe(x: Tensor, labels: Tensor, held_out: Tensor, held_out_labels: Tensor) -> tuple[Tensor, Tensor]:
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(max_iter=1000, warm_start=True)
    probes = []
    for inverse_penalty in INVERSE_PENALTIES:
        regression.set_params(C=inverse_penalty).fit(x.numpy(), labels.numpy())
        probes.append((torch.tensor(regression.coef_[0]).float(), torch.tensor(regression.intercept_[0]).float()))
    return min(
        probes,
        key=lambda probe: binary_cross_entropy_with_logits(
            held_out @ probe[0] + probe[1], held_out_labels.float()
        ).item(),
    )


NETWORK = Linear
