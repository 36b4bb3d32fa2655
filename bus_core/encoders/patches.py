"""The trunk of `@found`: a vision transformer's patch tokens, averaged over some of its layers."""

from pathlib import Path

import torch
from torch import Tensor

from bus_core.encoders.base import Body, Features, as_grid, halved
from bus_core.encoders.catalogue import Backbone
from bus_core.encoders.vit import VitEncoder


class PatchEncoder(VitEncoder):
    def __init__(self, backbone: Backbone, weights: Path, layers: tuple[int, ...]) -> None:
        super().__init__(backbone, weights, layers)
        self.width = self.model.embed_dim

    def trunk(self, pictures: Tensor) -> Features:
        layers = [self.normalised_patches(tokens) for tokens in self.tokens(pictures, self.layers).values()]
        return {"patches": halved(as_grid(torch.stack(layers).mean(0)))}

    def new_body(self) -> Body:
        return Patches()


class Patches(Body):
    def forward(self, features: Features) -> Tensor:
        return features["patches"]

    def focus(self, features: Features) -> None:
        return None


ENCODER = PatchEncoder
