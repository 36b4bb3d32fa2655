"""The interface of a readout, and the two readouts that run the network's final block."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle

import torch
from torch import Tensor, nn

from bus_core.config import FineTuning
from bus_core.encoders.networks.base import Features, Network
from bus_core.heads.training import Epoch, Scored, shuffled_batches, train
from bus_core.runtime import Device
from bus_core.utils.progress import track


@dataclass(frozen=True)
class TrainingFeatures:
    """What a readout may learn from. It holds no label of a test scan."""

    read: Callable[[Tensor, int, str], Features]
    """From rows, the number of a variant and a precision to those scans' features."""
    scans: int
    variants: int
    classes: int
    train: Tensor
    train_labels: Tensor
    validation: Tensor
    validation_labels: Tensor
    recipe: FineTuning
    device: Device


class Readout(nn.Module):
    """Its `forward` maps features to embeddings of shape (scans, width). Each fold has a readout of its own."""

    def __init__(self, network: Network) -> None:
        super().__init__()

    def fit(self, data: TrainingFeatures) -> list[Epoch]:
        """Learn from one fold, and return the figures of each epoch."""
        return []

    def focus(self, features: Features) -> Tensor | None:
        return None

    def learned(self) -> dict[str, Tensor]:
        """The weights that differ from the pretrained ones. Runs and models store them under these names."""
        return {}

    def restore(self, learned: dict[str, Tensor]) -> None:
        self.load_state_dict({name: learned[name] for name in self.learned()}, strict=False)


class Frozen(Readout):
    """The final block as pretrained. It has no projection, which would be random."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.body = network.new_final_block()

    def forward(self, features: Features) -> Tensor:
        return self.body(features)

    def focus(self, features: Features) -> Tensor | None:
        return self.body.focus(features)


class FineTuned(Readout):
    """The final block and a projection, trained through a classifier that is then thrown away."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.body, self.projection = network.new_final_block(), network.new_projection()
        self.new_classifier = network.new_classifier

    def forward(self, features: Features) -> Tensor:
        return self.projection(self.body(features))

    def focus(self, features: Features) -> Tensor | None:
        return self.body.focus(features)

    def fit(self, data: TrainingFeatures) -> list[Epoch]:
        recipe, device = data.recipe, data.device
        turns, precision = cycle(range(data.variants)), device.precision(recipe)
        classifier = self.new_classifier(data.classes).to(device.name)

        def logits(rows: Tensor, variants: Iterable[int]) -> Tensor:
            features = [data.read(rows, variant, precision) for variant in variants]
            with device.autocast(recipe):
                return classifier(torch.stack(list(map(self, features))).mean(0))

        def batches() -> Iterator[Scored]:
            for batch in shuffled_batches(len(data.train), recipe.batch_size):
                yield logits(data.train[batch], [next(turns)]), data.train_labels[batch].to(device.name)

        def validate() -> Scored:
            parts = [logits(rows, range(data.variants)) for rows in data.validation.split(recipe.batch_size)]
            return torch.cat(parts), data.validation_labels.to(device.name)

        trained = nn.ModuleList([self, classifier]).requires_grad_()
        optimiser = torch.optim.Adam(
            trained.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        epochs = track(range(recipe.epochs), "Fine-tuning")
        return train(trained, optimiser, batches, validate, epochs, recipe.patience, recipe.stop_on)

    def learned(self) -> dict[str, Tensor]:
        return self.state_dict()
