"""`@lesion`: the frozen embedding, joined with the mean token inside the lesion and the mean token around it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from bus_core.encoders.base import Features, as_grid
from bus_core.encoders.finder import DETAIL, FindsLesion, LesionFinder, grown, mean_tokens

if TYPE_CHECKING:
    from bus_core.encoders.vit import VitEncoder

WIDTH = 64
REACHES = (1, 2)


def _convolution(reach: int) -> nn.Module:
    return nn.Conv2d(WIDTH, WIDTH, 3, padding=reach, dilation=reach)


class LesionPooling(FindsLesion):
    learning_rate = 5e-3

    def __init__(self, encoder: "VitEncoder") -> None:
        super().__init__(encoder)
        self.prefix, self.side = encoder.model.num_prefix_tokens, DETAIL * encoder.model.patch_embed.grid_size[0]
        self.finder = LesionFinder(encoder.model.embed_dim, WIDTH, _convolution, REACHES)

    def patches(self, features: Features) -> Tensor:
        return as_grid(features["tokens"][:, self.prefix :])

    def pooled(self, features: Features, inside: Tensor) -> Tensor:
        lesion = mean_tokens([inside, grown(inside) - inside], self.patches(features))
        return torch.cat([self.body(features), lesion], 1)
