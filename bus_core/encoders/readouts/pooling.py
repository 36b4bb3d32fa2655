"""Readouts that pool patch tokens with the lesion finder's mask.

The pipeline adds two features for them: `grid`, the tokens that the finder saw, of shape (scans, rows, columns, width),
and `lesion`, the share of each patch that is lesion, of shape (scans, rows, columns).
"""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from bus_core.encoders.networks.base import Features
from bus_core.encoders.readouts.base import Readout


class Pooling(Readout):
    """The weighted mean token of each of several regions, joined into one vector for each scan."""

    def pools(self, features: Features) -> list[tuple[Tensor, Tensor]]:
        """Pairs of weights, of shape (scans, regions, patches), and tokens, of shape (scans, patches, width)."""
        raise NotImplementedError

    def forward(self, features: Features) -> Tensor:
        return torch.cat([(weights @ tokens).flatten(1) for weights, tokens in self.pools(features)], 1)


class LesionPooling(Pooling):
    """`@lesion`: the frozen embedding, joined with the mean token inside the lesion and the mean token around it."""

    def pools(self, features: Features) -> list[tuple[Tensor, Tensor]]:
        inside = features["lesion"]
        return [(_weights(inside, _around(inside)), features["grid"].flatten(1, 2))]

    def forward(self, features: Features) -> Tensor:
        return torch.cat([self.body(features), super().forward(features)], 1)


class FoundPooling(Pooling):
    """`@found`: mean tokens of the lesion alone. Features of the whole scan mostly describe the scanner."""

    regions = 3

    def pools(self, features: Features) -> list[tuple[Tensor, Tensor]]:
        inside = features["lesion"]
        # The cube gives little weight to patches that are only partly lesion. The third region, the rim, has those.
        weights = _weights(inside**3, _around(inside), inside * (1 - inside))
        return [(weights, group.flatten(1, 2)) for group in features["patches"].unbind(1)]


def _weights(*regions: Tensor) -> Tensor:
    weights = torch.stack(regions, 1).flatten(2)
    return weights / (weights.sum(2, keepdim=True) + 1e-6)


def _around(inside: Tensor) -> Tensor:
    """The ring of patches that touch the lesion."""
    return max_pool2d(inside, 3, stride=1, padding=1) - inside
