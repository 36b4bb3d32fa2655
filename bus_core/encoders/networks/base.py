"""A network is a trunk, which runs once for each scan, and a final block that may be trained on the trunk's output."""

import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from bus_core.cache.arrays import Arrays
from bus_core.encoders.networks.cpu import quick_linear_layers
from bus_core.errors import BusError
from bus_core.runtime import Device

EMBEDDING_WIDTH = 512

Features = dict[str, Tensor]
"""A trunk's output for a batch of scans. The first dimension of each tensor is the scan."""


class FinalBlock(nn.Module):
    """What follows the trunk. This base class passes on the values of a trunk that is the whole network."""

    def forward(self, features: Features) -> Tensor:
        """Shape (scans, width)."""
        return features["values"]


class Network(nn.Module):
    """This base class serves inputs that are embeddings already, such as handcrafted features."""

    width: int
    """The length of the final block's vectors."""
    tuned = 0
    """How many blocks of the trunk each fold trains. The trunk then ends before them, and `TunedBlocks` runs them."""
    is_thread_safe = False
    """Hooks and a user's code cannot be shared by threads."""

    def __init__(self, weights: Path | None, *arguments: Any) -> None:
        super().__init__()

    @torch.inference_mode()
    def extract(self, batch: Arrays, device: Device) -> Features:
        """The trunk's output for a batch of preprocessed scans. Their frames are passed on."""
        tensors = {name: torch.from_numpy(values).to(device.name) for name, values in batch.items()}
        with device.autocast(), quick_linear_layers():
            return self.trunk(tensors.pop("input")) | tensors

    def trunk(self, inputs: Tensor, /) -> Features:
        """Pictures come as grey bytes of shape (scans, side, side)."""
        return {"values": inputs}

    def new_final_block(self) -> FinalBlock:
        """A fresh copy, as pretrained."""
        return FinalBlock()

    def new_projection(self) -> nn.Module:
        return nn.Linear(self.width, EMBEDDING_WIDTH)

    def new_classifier(self, classes: int) -> nn.Module:
        return nn.Linear(EMBEDDING_WIDTH, classes)

    def pretrained_weights(self) -> bytes:
        """A safetensors file, from which a registered model builds this network again."""
        return as_file({name.removeprefix("model."): value for name, value in self.state_dict().items()})


class TimmNetwork(Network):
    """Its trunk is a row of blocks. The layers before the first block count as a part of that block."""

    is_transformer = False
    halved: tuple[str, ...]
    """How the names of the large outputs begin. They go to half precision, in the cache and in a stored model alike."""

    def __init__(self, weights: Path, architecture: str, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        from bus_core.encoders.weights.models import pretrained_model

        super().__init__(weights)
        self.model, self.statistics = pretrained_model(architecture, weights), (mean, std)

    @property
    def blocks(self) -> list[nn.Module]:
        raise NotImplementedError

    @property
    def frozen(self) -> int:
        """How many of the blocks no fold trains."""
        return max(len(self.blocks) - self.tuned, 0)

    def tune_last(self, count: int) -> None:
        self.tuned = count

    def run(self, features: Features, start: int, stop: int) -> Features:
        """Go on from the output of block `start` to that of block `stop`. The output of block 0 is `pixels`."""
        raise NotImplementedError

    def finish(self, features: Features) -> Features:
        """From the output of the last of `blocks` to what the final block or the readout takes."""
        return features

    def trunk(self, pictures: Tensor) -> Features:
        if not self.frozen:
            return {"pixels": pictures}
        features = self.run({"pixels": pictures}, 0, self.frozen)
        features = features if self.tuned else self.finish(features)
        return {name: values.half() if name.startswith(self.halved) else values for name, values in features.items()}

    def extract(self, batch: Arrays, device: Device) -> Features:
        features = super().extract(batch, device)
        if not all(values.isfinite().all() for values in features.values()):
            raise BusError(
                "The encoder's activations are not finite in half precision. Check its weights; on a GPU, "
                "try --device cpu.",
                public=True,
            )
        return features

    def normalise(self, pictures: Tensor) -> Tensor:
        """Grey bytes become the three channels that the weights were trained on."""
        mean, std = torch.tensor(self.statistics).to(pictures.device)[..., None, None]
        return (pictures[:, None] / 255 - mean) / std


def as_file(state: dict[str, Tensor]) -> bytes:
    return save({name: value.detach().cpu().contiguous().clone() for name, value in state.items()})


def as_grid(patches: Tensor) -> Tensor:
    """From (scans, patches, ...) to (scans, rows, columns, ...)."""
    return patches.unflatten(1, (math.isqrt(patches.shape[1]), -1))
