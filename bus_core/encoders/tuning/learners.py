"""What fine-tuning trains: one fold's own layers, and a classifier that is thrown away afterwards."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from bus_core.encoders.job import EncoderJob
from bus_core.encoders.networks.base import Features
from bus_core.encoders.networks.cpu import quick_linear_layers
from bus_core.encoders.parts import Part
from bus_core.encoders.pipeline import Pipeline
from bus_core.encoders.readouts.pooling import FoundPooling
from bus_core.heads.training import shuffled_batches
from bus_core.segmentation.finder import DETAIL, mask_loss
from bus_core.targets import MIN_CLASS_SIZE

TRANSFORMER_RATE, ADAPTER_RATE, FINDER_RATE, POOLED_RATE = 0.2, 5, 10, 3
"""Multiples of the recipe's learning rate. At the full rate, a transformer's early blocks forget their pretraining."""


class Learner(nn.Module):
    """The tuned blocks, the final block and the projection."""

    def __init__(self, part: Part, pipeline: Pipeline, job: EncoderJob) -> None:
        super().__init__()
        self.part, self.job, self.pipeline = part, job, pipeline
        self.blocks, self.readout = pipeline.blocks, pipeline.readout.requires_grad_()
        self.classifier = self.new_classifier(len(job.target)).to(job.device.name)

    @property
    def warms_up(self) -> bool:
        """Whether the learning rate rises and then falls, as a transformer needs it to."""
        return self.blocks is not None and self.blocks.network.is_transformer

    def new_classifier(self, classes: int) -> nn.Module:
        network = self.pipeline.network
        return _blank(network.width, classes) if self.blocks else network.new_classifier(classes)

    def rates(self) -> dict[nn.Module, float]:
        """Each trained module, and its multiple of the learning rate."""
        rates: dict[nn.Module, float] = {self.readout: 1, self.classifier: 1}
        if self.blocks:
            rates[self.blocks] = ADAPTER_RATE if self.part.adapter_rank else TRANSFORMER_RATE if self.warms_up else 1
        return rates

    def batches(self) -> list[np.ndarray]:
        """The rows of the scans in each step of one epoch."""
        train = self.job.fold.train
        return [train[batch.numpy()] for batch in shuffled_batches(len(train), self.job.recipe.batch_size)]

    def forward(self, variants: list[Features], masks: Tensor | None = None) -> tuple[Tensor, ...]:
        """The logits of the variants' mean embedding, and then any further loss."""
        variants = list(map(self.advance, variants))
        with self.job.device.autocast(self.job.recipe):
            return (self.classifier(torch.stack(list(map(self.readout, variants))).mean(0)),)

    def advance(self, features: Features) -> Features:
        with self.job.device.autocast(self.job.recipe), quick_linear_layers():
            return self.blocks(features) if self.blocks else features


class JointLearner(Learner):
    """`@found`: the blocks learn both to show the finder the lesion, and to tell its class."""

    def __init__(self, part: Part, pipeline: Pipeline, job: EncoderJob) -> None:
        super().__init__(part, pipeline, job)
        assert pipeline.finder
        self.finder = pipeline.finder

    def new_classifier(self, classes: int) -> nn.Module:
        width = FoundPooling.regions * self.part.sections * self.pipeline.network.token_width
        return nn.Sequential(nn.BatchNorm1d(width, affine=False), _blank(width, classes))

    def rates(self) -> dict[nn.Module, float]:
        return super().rates() | {self.finder: FINDER_RATE, self.classifier: POOLED_RATE}

    def batches(self) -> list[np.ndarray]:
        """Each class of each source is drawn equally often, so that the scanner does not tell the class."""
        train, size = self.job.fold.train, self.job.recipe.batch_size
        scans = self.job.scans.iloc[train]
        strata = self.job.target.strata(scans["label"].to_numpy(), scans["source"].factorize()[0])
        chances = torch.tensor(1 / np.bincount(strata).clip(min=MIN_CLASS_SIZE)[strata])
        # Batch normalisation needs two scans.
        return [train[torch.multinomial(chances, max(size, 2), replacement=True).numpy()] for _ in train[::size]]

    def forward(self, variants: list[Features], masks: Tensor | None = None) -> tuple[Tensor, ...]:
        """`masks` lie on the one variant. A scan without a mask has negative values."""
        embeddings = []
        for features in map(self.advance, variants):
            found = self.finder(self.pipeline.network.patch_grid(features))
            # The mask is learned from the given masks alone. With the label's gradient, it would encode the class.
            embeddings.append(self.readout(features | {"lesion": avg_pool2d(found.detach().sigmoid(), DETAIL)}))
        logits = self.classifier(torch.stack(embeddings).mean(0))
        if masks is None or not (known := masks.amin((1, 2)) >= 0).any():
            return (logits,)
        return logits, mask_loss(found[known], adaptive_avg_pool2d(masks[known], found.shape[1]).to(found.device))


def _blank(width: int, classes: int) -> nn.Linear:
    """A classifier that starts at zero. Random weights would push the blocks in a random direction at first."""
    linear = nn.Linear(width, classes)
    nn.init.zeros_(linear.weight)
    return linear
