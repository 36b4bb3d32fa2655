"""The training loop that encoders and heads share."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bus_core.errors import BusError


class Epoch(NamedTuple):
    epoch: int
    train_loss: float
    validation_loss: float
    train_accuracy: float
    validation_accuracy: float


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
    watch: Watcher | None = None,
) -> list[Epoch]:
    """Train until validation accuracy stalls, and leave the network at its best epoch, in eval mode.

    Small validation sets often tie on accuracy; the lower validation loss then wins.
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
            loss, accuracy = _measure([validate()])
        train_loss, train_accuracy = _measure(seen)
        curve.append(Epoch(epoch + 1, train_loss, loss, train_accuracy, accuracy))
        if watch:
            watch(curve[-1])
        if math.isfinite(loss) and (accuracy, -loss) > best_rank:
            best_rank, best_epoch, best_state = (accuracy, -loss), epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= patience:
            break
    if best_state is None:
        raise BusError("Training diverged: the validation loss was never finite. Lower the learning rate.")
    network.load_state_dict(best_state)
    network.zero_grad()
    return curve


def shuffled_batches(count: int, size: int) -> tuple[Tensor, ...]:
    return torch.randperm(count).split(size)


def _measure(scored: list[Scored]) -> tuple[float, float]:
    logits, labels = (torch.cat(part) for part in zip(*scored, strict=True))
    return cross_entropy(logits.float(), labels).item(), (logits.argmax(1) == labels).float().mean().item()
