"""`@found`: mean tokens of the found lesion alone. Features of the whole scan mostly describe the scanner."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from bus_core.encoders.base import Encoder, Features
from bus_core.encoders.finder import BATCH, FindsLesion, LesionFinder, grown, mean_tokens

WIDTH = 48
REACHES = (1, 2, 4)


class Context(nn.Module):
    """A separable convolution that also sees each channel's peak over the scan, so that candidates can compete."""

    def __init__(self, reach: int) -> None:
        super().__init__()
        self.nearby = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=reach, dilation=reach, groups=WIDTH), nn.Conv2d(WIDTH, WIDTH, 1)
        )
        self.anywhere = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return self.nearby(x) + self.anywhere(max_pool2d(x, x.shape[2:]).flatten(1))[..., None, None]


class FoundPooling(FindsLesion):
    side = 64
    learning_rate = 8e-3

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.finder = LesionFinder(encoder.width, WIDTH, Context, REACHES)

    def patches(self, features: Features) -> Tensor:
        return self.body(features)

    def pooled(self, features: Features, inside: Tensor) -> Tensor:
        # The cube gives little weight to patches that are only partly lesion: the rim has those.
        regions = [inside**3, grown(inside) - inside, inside * (1 - inside)]
        return torch.cat([mean_tokens(regions, group) for group in features["patches"].unbind(1)], 1)

    def sample(self, sources: np.ndarray) -> Tensor:
        """Each source is drawn equally often."""
        _, source, counts = np.unique(sources, return_inverse=True, return_counts=True)
        return torch.multinomial(torch.tensor(1 / counts[source]), BATCH, replacement=True)
