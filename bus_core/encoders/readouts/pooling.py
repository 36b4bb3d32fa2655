"""Readouts that pool patch tokens with the lesion finder's mask.

The pipeline adds two features for them: `grid`, the tokens that the finder saw, of shape (scans, rows, columns, width),
and `lesion`, the share of each patch that is lesion, of shape (scans, rows, columns).
"""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from bus_core.encoders.networks.base import Features
from bus_core.encoders.readouts.base import Readout


class LesionPooling(Readout):
    """`@lesion`: the frozen embedding, joined with the mean token inside the lesion and the mean token around it."""

    def forward(self, features: Features) -> Tensor:
        inside = features["lesion"]
        return torch.cat([self.body(features), mean_tokens([inside, around(inside)], features["grid"])], 1)


class FoundPooling(Readout):
    """`@found`: mean tokens of the lesion alone. Features of the whole scan mostly describe the scanner."""

    def forward(self, features: Features) -> Tensor:
        inside = features["lesion"]
        # The cube gives little weight to patches that are only partly lesion. The third region, the rim, has those.
        regions = [inside**3, around(inside), inside * (1 - inside)]
        return torch.cat([mean_tokens(regions, group) for group in features["patches"].unbind(1)], 1)


def mean_tokens(regions: list[Tensor], grid: Tensor) -> Tensor:
    """The weighted mean token of each region, joined into one vector for each scan."""
    weights = torch.stack(regions, 1).flatten(2)
    return (weights / (weights.sum(2, keepdim=True) + 1e-6) @ grid.flatten(1, 2)).flatten(1)


def around(inside: Tensor) -> Tensor:
    """The ring of patches that touch the lesion."""
    return max_pool2d(inside, 3, stride=1, padding=1) - inside
