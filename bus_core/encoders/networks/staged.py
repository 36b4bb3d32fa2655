"""ResNets and other timm models that are built of stages: everything before the last stage is the trunk."""

import copy
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from bus_core.encoders.inputs.pictures import SIZE
from bus_core.encoders.networks.base import Features, FinalBlock, TimmNetwork
from bus_core.encoders.networks.places import places
from bus_core.errors import BusError

EXAMPLE = (torch.arange(SIZE**2) % 251).view(1, SIZE, SIZE)


class StagedNetwork(TimmNetwork):
    rope: Tensor | None
    """The rotary positions that the last block of a model such as DINOv3 is given."""

    def __init__(self, weights: Path, architecture: str, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__(weights, architecture, mean, std)
        try:
            x, others = self._inputs_of(self._stages()[-1], EXAMPLE)
            self.register_buffer("rope", others.pop("rope", None), persistent=False)
            if others:
                raise LookupError
        except LookupError:
            raise BusError(
                f"The last stage of {architecture} cannot run on its own. Choose a plain vision "
                "transformer or a model built of stages, such as ResNet, ConvNeXt, EfficientNet, RegNet or Swin."
            ) from None
        self.width = self.new_final_block()({"map": x}).shape[1]
        self.is_transformer = any("attn" in name for name, _ in self.model.named_modules())
        # Single tokens of DINOv3 overflow half precision.
        self.halved = ("map",) if self.rope is None else ()

    @property
    def blocks(self) -> list[nn.Module]:
        return self._stages()[:-1]

    def run(self, features: Features, start: int, stop: int) -> Features:
        with nullcontext() if self.rope is None else torch.autocast(self.rope.device.type, enabled=False):
            if not start:
                return {"map": self._inputs_of(self._stages()[stop], features["pixels"])[0]}
            x = features["map"]
            for stage in self.blocks[start:stop]:
                x = stage(x) if self.rope is None else stage(x, rope=self.rope)
            return {"map": x}

    def tune_last(self, count: int) -> None:
        super().tune_last(count)
        if self.frozen:
            pixels, stop = {"pixels": EXAMPLE}, len(self.blocks)
            with suppress(RuntimeError, TypeError):
                resumed = self.run(self.run(pixels, 0, self.frozen), self.frozen, stop)
                if torch.allclose(resumed["map"], self.run(pixels, 0, stop)["map"], atol=1e-4):
                    return
            raise BusError("This model has other layers between its stages. Train 1 block of it, or all.", public=True)

    def new_final_block(self) -> FinalBlock:
        stage = copy.deepcopy(self._stages()[-1])
        if self.rope is None:
            return LastStage(stage, channels_come_last=getattr(self.model, "output_fmt", "") == "NHWC")
        return RotaryBlock(stage, self.rope, self.model)

    def _pixels(self, pictures: Tensor) -> Tensor:
        x = self.normalise(pictures)
        if self.model.pretrained_cfg.get("fixed_input_size"):
            x = interpolate(x, self.model.pretrained_cfg["input_size"][1:], mode="bicubic")
        return x.contiguous(memory_format=torch.channels_last)

    def _inputs_of(self, stage: nn.Module, pictures: Tensor) -> tuple[Tensor, dict[Any, Tensor]]:
        """What the whole model gives a stage: the map or the tokens, and any further tensors."""
        inputs: dict[Any, Tensor] = {}

        def record(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            given = dict(enumerate(arguments)) | options
            inputs.update({name: value for name, value in given.items() if isinstance(value, Tensor)})
            raise StopIteration  # The rest of the model need not run.

        with stage.register_forward_pre_hook(record, with_kwargs=True), suppress(StopIteration):
            self.model.forward_features(self._pixels(pictures))
        return inputs.pop(0), inputs

    def _stages(self) -> list[nn.Module]:
        children = dict(self.model.named_children())
        for name in ("layer", "s"):
            if f"{name}4" in children:
                return [children[f"{name}{number}"] for number in range(1, 5)]
        for name in ("stages", "layers", "blocks"):
            if name in children:
                return list(children[name])
        raise LookupError


class LastStage(FinalBlock):
    def __init__(self, stage: nn.Module, channels_come_last: bool) -> None:
        super().__init__()
        self.stage = stage.to(memory_format=torch.channels_last)  # Convolutions then keep their maps in that order.
        self.channels_come_last = channels_come_last

    def forward(self, features: Features) -> Tensor:
        x = self.stage(features["map"].float())
        return places(x if self.channels_come_last or x.ndim == 3 else x.movedim(1, -1)).flatten(1, -2).mean(1)


class RotaryBlock(FinalBlock):
    """The last block of a ViT with rotary positions, such as DINOv3: the class token joined to the mean patch token."""

    rope: Tensor

    def __init__(self, block: nn.Module, rope: Tensor, model: Any) -> None:
        super().__init__()
        self.stage, self.norm = block, copy.deepcopy(model.norm)
        self.prefix = model.num_prefix_tokens
        self.has_class_token = model.cls_token is not None
        self.register_buffer("rope", rope, persistent=False)

    def forward(self, features: Features) -> Tensor:
        with torch.autocast(self.rope.device.type, enabled=False):
            tokens = places(self.norm(self.stage(features["map"].float(), rope=self.rope)))
        mean = tokens[:, self.prefix :].mean(1)
        return torch.cat([tokens[:, 0], mean], 1) if self.has_class_token else mean
