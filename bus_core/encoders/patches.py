"""The trunk of `@found`: a vision transformer's patch tokens, averaged over each group of adjacent layers."""

from pathlib import Path

import torch
from torch import Tensor

from bus_core.encoders.base import Body, Features, as_grid, halved
from bus_core.encoders.catalogue import Backbone
from bus_core.encoders.spec import adjacent
from bus_core.encoders.vit import VitEncoder


class PatchEncoder(VitEncoder):
    def __init__(self, backbone: Backbone, weights: Path, layers: tuple[int, ...]) -> None:
        super().__init__(backbone, weights, layers)
        self.width = self.model.embed_dim

    def trunk(self, pictures: Tensor) -> Features:
        """`patches` has the shape (scans, groups, rows, columns, width)."""
        tokens = self.tokens(pictures, self.layers)
        groups = [torch.stack([self.normalised_patches(tokens[n]) for n in group]) for group in adjacent(self.layers)]
        return {"patches": torch.stack([halved(as_grid(group.mean(0))) for group in groups], 1)}

    def new_body(self) -> Body:
        return Patches()


class Patches(Body):
    def forward(self, features: Features) -> Tensor:
        return features["patches"].mean(1)

    def focus(self, features: Features) -> None:
        return None


ENCODER = PatchEncoder
