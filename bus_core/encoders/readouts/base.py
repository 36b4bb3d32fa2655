"""The two readouts that run the network's final block: as pretrained, and fine-tuned."""

from collections.abc import Iterable, Iterator
from itertools import cycle

import torch
from torch import Tensor, nn

from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.job import EncoderJob
from bus_core.encoders.networks.base import Features, Network
from bus_core.heads.training import Epoch, Scored, shuffled_batches, train
from bus_core.utils.progress import track


class Readout(nn.Module):
    """Maps features to embeddings of shape (scans, width). Each fold has a readout of its own.

    This base class is `@frozen`: the final block as pretrained. It has no projection, which would be random.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.body = network.new_final_block()

    def forward(self, features: Features) -> Tensor:
        return self.body(features)

    def fit(self, cache: FeatureCache, job: EncoderJob) -> list[Epoch]:
        """Learn from the job's fold, whose test labels are hidden, and return the figures of each epoch."""
        return []

    def learned(self) -> dict[str, Tensor]:
        """The weights that differ from the pretrained ones. Runs and models store them under these names."""
        return {}

    def restore(self, learned: dict[str, Tensor]) -> None:
        self.load_state_dict({name: learned[name] for name in self.learned()}, strict=False)


class FineTuned(Readout):
    """The final block and a projection, trained through a classifier that is then thrown away."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.projection = network.new_projection()

    def forward(self, features: Features) -> Tensor:
        return self.projection(self.body(features))

    def fit(self, cache: FeatureCache, job: EncoderJob) -> list[Epoch]:
        recipe, device, variants = job.recipe, job.device, range(len(cache.stores))
        labels = torch.tensor(job.scans["label"].to_numpy())
        training, validation = torch.tensor(job.fold.train), torch.tensor(job.fold.validation)
        turns, precision = cycle(variants), device.precision(recipe)
        classifier = cache.network.new_classifier(len(job.target)).to(device.name)

        def logits(rows: Tensor, variants: Iterable[int]) -> Tensor:
            features = [cache.read(rows, variant, precision) for variant in variants]
            with device.autocast(recipe):
                return classifier(torch.stack(list(map(self, features))).mean(0))

        def batches() -> Iterator[Scored]:
            for batch in shuffled_batches(len(training), recipe.batch_size):
                yield logits(training[batch], [next(turns)]), labels[training[batch]].to(device.name)

        def validate() -> Scored:
            parts = [logits(rows, variants) for rows in validation.split(recipe.batch_size)]
            return torch.cat(parts), labels[validation].to(device.name)

        trained = nn.ModuleList([self, classifier]).requires_grad_()
        optimiser = torch.optim.Adam(
            trained.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        epochs = track(range(recipe.epochs), "Fine-tuning")
        return train(trained, optimiser, batches, validate, epochs, recipe.patience, recipe.stop_on)

    def learned(self) -> dict[str, Tensor]:
        return self.state_dict()
