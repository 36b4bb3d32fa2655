"""An encoder is a frozen trunk, run once for each scan, and a body that may be trained on the trunk's output."""

import math
from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn

from bus_core.encoders.catalogue import Backbone
from bus_core.errors import BusError

EMBEDDING_WIDTH = 512

Features = dict[str, Tensor]
"""A trunk's output for a batch of scans."""


class Body(nn.Module, ABC):
    @abstractmethod
    def forward(self, features: Features) -> Tensor:
        """One vector for each scan."""

    @abstractmethod
    def focus(self, features: Features) -> Tensor | None:
        """A grid for each scan, high where the body draws most from; None if it does not look at places."""


class Encoder(nn.Module, ABC):
    width: int
    """The length of the body's vectors."""

    def __init__(self, backbone: Backbone, weights: Path | None) -> None:
        super().__init__()
        self.backbone = backbone

    @abstractmethod
    def trunk(self, inputs: Tensor, /) -> Features:
        """`inputs` are grey bytes of shape (scans, side, side), unless the encoder is `measured`."""

    @abstractmethod
    def new_body(self) -> Body:
        """A fresh copy, as pretrained."""

    def new_projection(self) -> nn.Module:
        return nn.Linear(self.width, EMBEDDING_WIDTH)

    def new_classifier(self) -> nn.Module:
        return nn.Linear(EMBEDDING_WIDTH, 2)

    def normalise(self, pictures: Tensor) -> Tensor:
        """Grey bytes become the three channels that the weights were trained on."""
        mean, std = (torch.tensor(values).to(pictures.device) for values in (self.backbone.mean, self.backbone.std))
        return (pictures[:, None] / 255 - mean[:, None, None]) / std[:, None, None]


def build_encoder(backbone: Backbone, weights: Path | None, module: str = "", layers: tuple[int, ...] = ()) -> Encoder:
    """`module` is the backbone's family unless it is given. Only vision transformers take `layers`."""
    kind = import_module(f"bus_core.encoders.{module or backbone.family}").ENCODER
    encoder: Encoder = kind(backbone, weights, layers) if layers else kind(backbone, weights)
    return encoder.eval()


def as_grid(patches: Tensor) -> Tensor:
    """From (scans, patches, ...) to (scans, rows, columns, ...)."""
    return patches.unflatten(1, (math.isqrt(patches.shape[1]), -1))


def halved(values: Tensor) -> Tensor:
    """Half precision, as the cache holds it. A registered model rounds alike, so it repeats the study's scores."""
    half = values.half()
    if not half.isfinite().all():
        raise BusError("The encoder's activations are not finite in half precision. Check its weights.", public=True)
    return half
