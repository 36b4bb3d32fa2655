"""Logistic regression on the embeddings: the linear probe."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bus_core.heads.base import GraphBatch, Head, TrainingData, as_logits
from bus_core.heads.catalogue import LinearSettings
from bus_core.targets import MIN_CLASS_SIZE

INVERSE_PENALTIES = np.logspace(-4, 1, 11).tolist()
OVERFITTED = 1.1
"""With variants, the search for a penalty ends at this multiple of the least validation loss."""


class Linear(Head):
    """Joined encoders each get a regression of their own, and the logits are averaged: in one regression, ten clinical
    features would count for little among a thousand others."""

    Settings: ClassVar[type] = LinearSettings
    weight: Tensor
    """Shape (width,) for two classes, and else (width, classes)."""
    bias: Tensor

    def __init__(self, settings: LinearSettings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.register_buffer("weight", torch.zeros(sum(widths)))
        self.register_buffer("bias", torch.zeros(()))

    def fit(self, data: TrainingData) -> None:
        train = data.train_variants.split(self.widths, 2)
        validation = data.validation.x[data.validation.rows].split(self.widths, 1)
        weights = self.scan_weights(data)
        choices = [self.settings.inverse_penalty] if self.settings.inverse_penalty else INVERSE_PENALTIES
        fits = [
            _best_regression(x, held_out, data, choices, *weights)
            for x, held_out in zip(train, validation, strict=True)
        ]
        self.weight = torch.cat([weight for weight, _ in fits]) / len(fits)
        self.bias = torch.stack([bias for _, bias in fits]).mean(0)

    def forward(self, batch: GraphBatch) -> Tensor:
        return as_logits(batch.x[batch.rows] @ self.weight + self.bias)

    def scan_weights(self, data: TrainingData) -> tuple[Tensor, Tensor]:
        """The weights of the training scans and of the validation scans, each with a mean of 1."""
        train = data.target.strata(data.train_labels, data.train_sources)
        validation = data.target.strata(data.validation_labels, data.validation_sources)
        if self.settings.balance == "none":
            return torch.ones(len(train)), torch.ones(len(validation))
        weights = 1 / train.bincount(minlength=int(validation.max()) + 1).clamp(min=MIN_CLASS_SIZE)
        return weights[train] / weights[train].mean(), weights[validation] / weights[validation].mean()


def weighted_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The sum of each scan's cross-entropy times its weight."""
    return cross_entropy(logits, labels, reduction="none") @ weights


def _best_regression(
    variants: Tensor,
    held_out: Tensor,
    data: TrainingData,
    choices: Sequence[float],
    weights: Tensor,
    held_out_weights: Tensor,
) -> tuple[Tensor, Tensor]:
    """The weight and bias with the least validation loss. A scan's variants share that scan's weight."""
    from sklearn.linear_model import LogisticRegression

    if (variants == variants[0]).all():
        variants = variants[:1]
    count = len(variants)
    rows = variants.flatten(0, 1).contiguous().numpy(), data.train_labels.repeat(count).numpy()
    shares = (weights.repeat(count) / count).numpy()
    regression = LogisticRegression(max_iter=1000, warm_start=True)
    fits, losses = [], []
    for inverse_penalty in choices:
        # Scaling the loss equals setting `C`, whose name differs between versions of scikit-learn.
        regression.fit(*rows, sample_weight=shares * inverse_penalty)
        weight, bias = (torch.tensor(fit.T).float().squeeze(-1) for fit in (regression.coef_, regression.intercept_))
        fits.append((weight, bias))
        losses.append(
            weighted_loss(as_logits(held_out @ weight + bias), data.validation_labels, held_out_weights).item()
        )
        # Weak penalties take most of the time, and cannot win once the loss is rising steeply.
        if count > 1 and losses[-1] > OVERFITTED * min(losses):
            break
    return fits[np.argmin(losses)]
