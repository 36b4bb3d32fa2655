"""The encoder paper's baseline CNN. It is trained whole, so its trunk is the scan itself."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from bus_core.encoders.inputs.pictures import SIZE
from bus_core.encoders.networks.base import Features, FinalBlock, Network
from bus_core.encoders.networks.places import places

CHANNELS = (1, 32, 64, 128)


class Cnn(Network):
    width = CHANNELS[-1] * (SIZE // 8) ** 2

    def trunk(self, pictures: Tensor) -> Features:
        return {"pixels": pictures}

    def new_final_block(self) -> FinalBlock:
        return Convolutions()

    def new_projection(self) -> nn.Module:
        return nn.Sequential(super().new_projection(), nn.LeakyReLU())

    def new_classifier(self, classes: int) -> nn.Module:
        return nn.Sequential(nn.Dropout(0.5), super().new_classifier(classes))


class Convolutions(FinalBlock):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, outputs in pairwise(CHANNELS):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            # Leaky ReLU is monotonic, so pooling before it gives the same values for a quarter of the work.
            self.blocks.append(nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.LeakyReLU()))
        self.blocks.to(memory_format=torch.channels_last)

    def forward(self, features: Features) -> Tensor:
        maps = self.blocks((features["pixels"][..., None] / 127.5 - 1).movedim(-1, 1))
        return places(maps.movedim(1, -1)).flatten(1)
