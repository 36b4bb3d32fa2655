"""What turns a trunk's output into an embedding, and is learned anew on each fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

import torch
from torch import Tensor, nn

from bus_core.config import FineTuning
from bus_core.encoders.base import Body, Encoder, Features
from bus_core.encoders.device import device, mixed_precision, precision
from bus_core.encoders.trunks import Trunk
from bus_core.utils.progress import track
from bus_core.utils.training import Epoch, Scored, shuffled_batches, train


@dataclass(frozen=True)
class TrainValSplit:
    """Rows of the trunk to learn from and to stop on, with their labels and no others."""

    train: Tensor
    train_labels: Tensor
    validation: Tensor
    validation_labels: Tensor


class Frozen(nn.Module):
    """The encoder as pretrained. It has no projection, which would be random."""

    body: Body

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.body = encoder.new_body()

    def forward(self, features: Features) -> Tensor:
        return self.body(features)

    def embed(self, variants: list[Features]) -> Tensor:
        """Shape (variants, scans, width)."""
        return torch.stack([self(features) for features in variants])

    def fit(self, trunk: Trunk, split: TrainValSplit, recipe: FineTuning) -> list[Epoch]:
        return []

    def focus(self, features: Features) -> Tensor | None:
        return self.body.focus(features)

    def learned(self) -> dict[str, Tensor]:
        """The weights that differ from the pretrained ones."""
        return {}

    def restore(self, learned: dict[str, Tensor]) -> None:
        self.load_state_dict(
            {name: value for name, value in self.state_dict().items() if name not in self.learned()} | learned
        )


class FineTuned(Frozen):
    """The body and a projection, trained through a linear classifier that is then set aside."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.projection = encoder.new_projection()
        self.classifier = encoder.new_classifier()

    def forward(self, features: Features) -> Tensor:
        return self.projection(self.body(features))

    def fit(self, trunk: Trunk, split: TrainValSplit, recipe: FineTuning) -> list[Epoch]:
        turns, kind = cycle(range(trunk.part.variants)), precision(recipe)

        def logits(variants: list[Features]) -> Tensor:
            with mixed_precision(recipe):
                return self.classifier(self.embed(variants).mean(0))

        def batches() -> Iterator[Scored]:
            for batch in shuffled_batches(len(split.train), recipe.batch_size):
                features = trunk.features(split.train[batch], next(turns), kind)
                yield logits([features]), split.train_labels[batch].to(device())

        def validate() -> Scored:
            parts = [logits(trunk.variants(rows, kind)) for rows in split.validation.split(recipe.batch_size)]
            return torch.cat(parts), split.validation_labels.to(device())

        self.requires_grad_()
        optimiser = torch.optim.Adam(
            self.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        epochs = track(range(recipe.epochs), "Fine-tuning")
        return train(self, optimiser, batches, validate, epochs, recipe.patience, recipe.stop_on)

    def learned(self) -> dict[str, Tensor]:
        return self.state_dict()
