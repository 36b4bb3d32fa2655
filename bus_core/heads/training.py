"""The training loop that encoders and heads share."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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


Scored = tuple[Tensor, ...]
"""Logits, and the labels that they should predict. In training, further losses may follow."""

Watcher = Callable[[Epoch], None]


class Training:
    """Train until `stop_on` has not risen for `patience` epochs. Without a patience, the last epoch counts as the best.

    Small validation sets often give ties; the lower validation loss then wins.
    """

    def __init__(
        self, network: nn.Module, optimiser: torch.optim.Optimizer, patience: int | None, stop_on: StopOn = "auc"
    ) -> None:
        self.network, self.optimiser, self.patience, self.stop_on = network, optimiser, patience, stop_on
        self.device = next(network.parameters()).device
        self.scaler = torch.amp.GradScaler(enabled=self.device.type == "cuda")
        self.curve: list[Epoch] = []
        self.best: dict[str, Tensor] | None = None
        """The trained weights of the best epoch."""

    def run(
        self,
        batches: Callable[[], Iterable[Scored]],
        validate: Callable[[], Scored],
        epochs: Iterable[int],
        watch: Watcher | None = None,
    ) -> list[Epoch]:
        """Leave the network at its best epoch, in eval mode, and return the figures of each epoch."""
        for epoch in epochs:
            if self.patience and len(self.curve) - (self._best_epoch() or 1) >= self.patience:
                break
            self.network.train()
            train_loss, train_accuracy = _measure([self.step(*scored) for scored in batches()])
            self.network.eval()
            with torch.no_grad():
                logits, labels = validate()
            loss, accuracy = _measure([(logits, labels)])
            self.curve.append(Epoch(epoch + 1, train_loss, loss, train_accuracy, accuracy, logit_auc(logits, labels)))
            if self._best_epoch() == epoch + 1:
                self.best = copy.deepcopy(trained_state(self.network))
            if watch:
                watch(self.curve[-1])
        if self.best is None:
            raise BusError("Training diverged: the validation loss was never finite. Lower the learning rate.")
        self.network.eval().load_state_dict(self.best, strict=False)
        self.network.zero_grad()
        return self.curve

    def step(self, logits: Tensor, labels: Tensor, *losses: Tensor) -> Scored:
        self.optimiser.zero_grad()
        self.scaler.scale(sum(losses, cross_entropy(logits.float(), labels))).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return logits.detach(), labels

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on after the last whole epoch."""
        return {
            "network": trained_state(self.network),
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "random": torch.get_rng_state(),
            "random on the GPU": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None,
            "curve": [[float(value) for value in epoch] for epoch in self.curve],
            "best": self.best,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"], strict=False)
        self.optimiser.load_state_dict(state["optimiser"])
        self.scaler.load_state_dict(state["scaler"])
        torch.set_rng_state(state["random"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(state["random on the GPU"], self.device)
        self.curve, self.best = [Epoch(int(row[0]), *row[1:]) for row in state["curve"]], state["best"]

    def _best_epoch(self) -> int | None:
        finite = [epoch for epoch in self.curve if math.isfinite(epoch.validation_loss)]
        if self.patience:
            finite.sort(key=lambda epoch: (epoch.metric(self.stop_on), -epoch.validation_loss, -epoch.epoch))
        return finite[-1].epoch if finite else None


def trained_state(network: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """Its `state_dict` without the frozen weights."""
    state = network.state_dict(prefix=prefix, keep_vars=True)
    return {name: x.detach() for name, x in state.items() if x.requires_grad or not isinstance(x, nn.Parameter)}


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
