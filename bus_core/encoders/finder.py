"""Uses masks in training only: a small network learns to find the lesion in the cached patch tokens, and its guess
decides which tokens are pooled."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import (
    adaptive_avg_pool2d,
    avg_pool2d,
    binary_cross_entropy_with_logits,
    gelu,
    max_pool2d,
    pixel_shuffle,
)

from bus_core.config import FineTuning
from bus_core.encoders.base import Features
from bus_core.encoders.device import device
from bus_core.encoders.maps import dice, to_scan, to_variant
from bus_core.encoders.prepared import input_keys
from bus_core.encoders.preprocessing import Preprocessing
from bus_core.encoders.tops import Frozen, TrainValSplit
from bus_core.encoders.trunks import Trunk
from bus_core.utils.progress import track
from bus_core.utils.training import Epoch

DETAIL = 4
"""Each patch predicts this many cells of the mask in each direction."""
STEPS = 400
BATCH = 16


class LesionFinder(nn.Module):
    """From patch tokens of shape (scans, rows, columns, width) to the logits of a mask."""

    def __init__(self, token_width: int, width: int, layer: Callable[[int], nn.Module], reaches: Sequence[int]) -> None:
        """`layer` makes a convolution of `width` channels with the dilation that it is given."""
        super().__init__()
        self.input = nn.Linear(token_width, width)
        self.context = nn.ModuleList(map(layer, reaches))
        self.output = nn.Conv2d(width, DETAIL**2, 1)

    def forward(self, patches: Tensor) -> Tensor:
        x = gelu(self.input(patches)).movedim(-1, 1)
        for convolution in self.context:
            x = x + gelu(convolution(x))
        return pixel_shuffle(self.output(x), DETAIL)[:, 0]


class FindsLesion(Frozen, ABC):
    finder: LesionFinder
    side: int
    """The side of its maps of a whole scan."""
    learning_rate: float

    @abstractmethod
    def patches(self, features: Features) -> Tensor: ...

    @abstractmethod
    def pooled(self, features: Features, inside: Tensor) -> Tensor:
        """One vector for each scan. `inside` has the share of each patch that is lesion."""

    def locate(self, variants: list[Features]) -> Tensor:
        """A map of the lesion's probability on each scan: the mean of the variants that show each place."""
        total = weight = torch.zeros((), device=device())
        for features in variants:
            guess = self.finder(self.patches(features)).sigmoid()
            total = total + to_scan(guess, features["frame"], self.side)
            weight = weight + to_scan(torch.ones_like(guess), features["frame"], self.side)
        return total / weight.clamp(min=1)

    def embed(self, variants: list[Features], lesions: Tensor | None = None) -> Tensor:
        """`lesions` are maps that replace the finder's."""
        lesions = self.locate(variants) if lesions is None else lesions
        vectors = []
        for features in variants:
            cells = to_variant(lesions, features["frame"], DETAIL * self.patches(features).shape[1])
            vectors.append(self.pooled(features, avg_pool2d(cells, DETAIL)))
        return torch.stack(vectors)

    def fit(self, trunk: Trunk, split: TrainValSplit, recipe: FineTuning) -> list[Epoch]:
        """Learn from the training scans that have a mask or a box. No label is involved."""
        rows = split.train.numpy()
        rows = rows[trunk.scans["mask_content"].to_numpy()[rows] != ""]
        outlines, sources = self.outlines(trunk, rows), trunk.scans["source"].to_numpy()[rows]
        optimiser = torch.optim.AdamW(self.finder.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, self.learning_rate, total_steps=STEPS)
        for step in track(range(STEPS), "Finding lesions"):
            batch = self.sample(sources).numpy()
            features = trunk.features(rows[batch], step % trunk.part.variants)
            logits = self.finder(self.patches(features))
            masks = to_variant(outlines[batch].to(device()), features["frame"], logits.shape[1])
            # With Dice, a small lesion counts as much as a large one.
            loss = binary_cross_entropy_with_logits(logits, masks) - dice(logits.sigmoid(), masks, smoothing=1).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        return []

    def sample(self, sources: np.ndarray) -> Tensor:
        """The scans of one training step."""
        return torch.randint(len(sources), (BATCH,))

    def outlines(self, trunk: Trunk, rows: np.ndarray) -> Tensor:
        """The given masks of these scans, as maps on the CPU."""
        step = Preprocessing("outline")
        keys = input_keys(step, trunk.scans.iloc[rows])
        store = trunk.inputs(step, keys)
        masks = (torch.from_numpy(store.read(key)["input"])[None] / 255 for key in keys)
        return torch.cat([adaptive_avg_pool2d(mask, self.side) for mask in masks])

    def learned(self) -> dict[str, Tensor]:
        return self.finder.state_dict(prefix="finder.")


def mean_tokens(regions: list[Tensor], patches: Tensor) -> Tensor:
    """The weighted mean token of each region, joined into one vector for each scan."""
    weights = torch.stack(regions, 1).flatten(2)
    return (weights / (weights.sum(2, keepdim=True) + 1e-6) @ patches.flatten(1, 2)).flatten(1)


def grown(inside: Tensor, patches: int = 1) -> Tensor:
    return max_pool2d(inside, 2 * patches + 1, stride=1, padding=patches)
