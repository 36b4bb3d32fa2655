"""The encoder paper's baseline CNN. It is trained whole, so its trunk is the scan itself."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from bus_core.encoders.base import EMBEDDING_WIDTH, Body, Encoder, Features
from bus_core.encoders.preprocessing import SIZE

CHANNELS = (1, 32, 64, 128)


class CnnEncoder(Encoder):
    width = CHANNELS[-1] * (SIZE // 8) ** 2

    def trunk(self, pictures: Tensor) -> Features:
        return {"pixels": pictures}

    def new_body(self) -> Body:
        return Convolutions()

    def new_projection(self) -> nn.Module:
        return nn.Sequential(super().new_projection(), nn.LeakyReLU())

    def new_classifier(self) -> nn.Module:
        return nn.Sequential(nn.Dropout(0.5), nn.Linear(EMBEDDING_WIDTH, 2))


class Convolutions(Body):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, outputs in pairwise(CHANNELS):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            # Leaky ReLU is monotonic, so pooling before it gives the same values for a quarter of the work.
            self.blocks.append(nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.LeakyReLU()))
        self.blocks.to(memory_format=torch.channels_last)

    def forward(self, features: Features) -> Tensor:
        return self._map(features).movedim(1, -1).flatten(1)

    def focus(self, features: Features) -> Tensor:
        return self._map(features).norm(dim=1)

    def _map(self, features: Features) -> Tensor:
        return self.blocks((features["pixels"][..., None] / 127.5 - 1).movedim(-1, 1))


ENCODER = CnnEncoder
