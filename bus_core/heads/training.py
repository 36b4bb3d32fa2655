"""The training loop that encoders and heads share."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bus_core.config import StopOn
from bus_core.errors import BusError
from bus_core.evaluation.metrics import auc


class Epoch(NamedTuple):
    epoch: int
    train_loss: float
    validation_loss: float
    train_accuracy: float
    validation_accuracy: float
    validation_auc: float = math.nan

    def metric(self, stop_on: StopOn) -> float:
        """The validation figure by which epochs are compared. Scans of one class have no AUC, so all epochs tie."""
        value = self.validation_auc if stop_on == "auc" else self.validation_accuracy
        return 0 if math.isnan(value) else value


Scored = tuple[Tensor, Tensor]
"""Logits, and the labels that they should predict."""

Watcher = Callable[[Epoch], None]


def train(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    batches: Callable[[], Iterable[Scored]],
    validate: Callable[[], Scored],
    epochs: Iterable[int],
    patience: int,
    stop_on: StopOn = "auc",
    watch: Watcher | None = None,
) -> list[Epoch]:
    """Train until `stop_on` has not risen for `patience` epochs, and leave the network at its best epoch, in eval mode.

    Small validation sets often give ties; the lower validation loss then wins. Returns the figures of each epoch.
    """
    scaler = torch.amp.GradScaler(enabled=next(network.parameters()).is_cuda)
    curve: list[Epoch] = []
    best_rank, best_epoch, best_state = (-math.inf, -math.inf), 0, None
    for epoch in epochs:
        network.train()
        seen = []
        for logits, labels in batches():
            optimiser.zero_grad()
            scaler.scale(cross_entropy(logits.float(), labels)).backward()
            scaler.step(optimiser)
            scaler.update()
            seen.append((logits.detach(), labels))
        network.eval()
        with torch.no_grad():
            logits, labels = validate()
        loss, accuracy = _measure([(logits, labels)])
        train_loss, train_accuracy = _measure(seen)
        area = logit_auc(logits, labels)
        curve.append(Epoch(epoch + 1, train_loss, loss, train_accuracy, accuracy, area))
        if watch:
            watch(curve[-1])
        rank = curve[-1].metric(stop_on), -loss
        if math.isfinite(loss) and rank > best_rank:
            best_rank, best_epoch, best_state = rank, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= patience:
            break
    if best_state is None:
        raise BusError("Training diverged: the validation loss was never finite. Lower the learning rate.")
    network.load_state_dict(best_state)
    network.zero_grad()
    return curve


def logit_auc(logits: Tensor, labels: Tensor) -> float:
    """The AUC, or with more than two classes the macro AUC. Log odds keep the order where probabilities round to 1."""
    logits = logits.float().cpu()
    scores = logits.diff()[:, 0] if logits.shape[1] == 2 else logits.double().log_softmax(1).clamp(min=-1e9)
    return auc(labels.cpu().numpy(), scores.numpy())


def shuffled_batches(count: int, size: int) -> tuple[Tensor, ...]:
    return torch.randperm(count).split(size)


def _measure(scored: list[Scored]) -> tuple[float, float]:
    logits, labels = (torch.cat(part) for part in zip(*scored, strict=True))
    return cross_entropy(logits.float(), labels).item(), (logits.argmax(1) == labels).float().mean().item()
