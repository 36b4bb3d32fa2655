"""ResNets and other timm models that are built of stages: everything before the last stage is the trunk."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from bus_core.encoders.inputs.pictures import SIZE
from bus_core.encoders.networks.base import Features, FinalBlock, TimmNetwork
from bus_core.errors import BusError


class StagedNetwork(TimmNetwork):
    rope: Tensor | None
    """The rotary positions that the last block of a model such as DINOv3 is given."""

    def __init__(self, weights: Path, architecture: str, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__(weights, architecture, mean, std)
        try:
            x, others = self._last_stages_inputs((torch.arange(SIZE**2) % 251).view(1, SIZE, SIZE))
            self.register_buffer("rope", others.pop("rope", None), persistent=False)
            if others:
                raise LookupError
        except LookupError:
            raise BusError(
                f"The last stage of {architecture} cannot run on its own. Choose a plain vision "
                "transformer or a model built of stages, such as ResNet, ConvNeXt, EfficientNet, RegNet or Swin."
            ) from None
        self.width = self.new_final_block()({"map": x}).shape[1]

    def trunk(self, pictures: Tensor) -> Features:
        if self.rope is None:
            return {"map": self._last_stages_inputs(pictures)[0].half()}
        with torch.autocast(pictures.device.type, enabled=False):  # Single tokens of DINOv3 overflow half precision.
            return {"map": self._last_stages_inputs(pictures)[0]}

    def new_final_block(self) -> FinalBlock:
        stage = copy.deepcopy(self._last_stage())
        if self.rope is None:
            return LastStage(stage, channels_come_last=getattr(self.model, "output_fmt", "") == "NHWC")
        return RotaryBlock(stage, self.rope, self.model)

    def _pixels(self, pictures: Tensor) -> Tensor:
        x = self.normalise(pictures)
        if self.model.pretrained_cfg.get("fixed_input_size"):
            x = interpolate(x, self.model.pretrained_cfg["input_size"][1:], mode="bicubic")
        return x.contiguous(memory_format=torch.channels_last)

    def _last_stages_inputs(self, pictures: Tensor) -> tuple[Tensor, dict[Any, Tensor]]:
        """What the whole model gives its last stage: the map or the tokens, and any further tensors."""
        inputs: dict[Any, Tensor] = {}

        def record(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            given = dict(enumerate(arguments)) | options
            inputs.update({name: value for name, value in given.items() if isinstance(value, Tensor)})
            raise StopIteration  # The last stage need not run.

        with self._last_stage().register_forward_pre_hook(record, with_kwargs=True), suppress(StopIteration):
            self.model.forward_features(self._pixels(pictures))
        return inputs.pop(0), inputs

    def _last_stage(self) -> nn.Module:
        children = dict(self.model.named_children())
        for name in ("layer4", "s4", "stages", "layers", "blocks"):
            if name in children:
                return children[name] if name.endswith("4") else children[name][-1]
        raise LookupError


class LastStage(FinalBlock):
    def __init__(self, stage: nn.Module, channels_come_last: bool) -> None:
        super().__init__()
        self.stage = stage.to(memory_format=torch.channels_last)  # Convolutions then keep their maps in that order.
        self.channels_come_last = channels_come_last

    def forward(self, features: Features) -> Tensor:
        return self._places(features).flatten(1, -2).mean(1)

    def focus(self, features: Features) -> Tensor | None:
        """The strength of the last stage's response at each place."""
        strength = self._places(features).norm(dim=-1)
        return strength if strength.ndim == 3 else None

    def _places(self, features: Features) -> Tensor:
        x = self.stage(features["map"].float())
        return x if self.channels_come_last or x.ndim == 3 else x.movedim(1, -1)


class RotaryBlock(FinalBlock):
    """The last block of a ViT with rotary positions, such as DINOv3: the class token joined to the mean patch token."""

    rope: Tensor

    def __init__(self, block: nn.Module, rope: Tensor, model: Any) -> None:
        super().__init__()
        self.stage, self.norm = block, copy.deepcopy(model.norm)
        self.prefix, self.grid = model.num_prefix_tokens, model.patch_embed.grid_size
        self.has_class_token = model.cls_token is not None
        self.register_buffer("rope", rope, persistent=False)

    def forward(self, features: Features) -> Tensor:
        tokens = self._tokens(features)
        mean = tokens[:, self.prefix :].mean(1)
        return torch.cat([tokens[:, 0], mean], 1) if self.has_class_token else mean

    def focus(self, features: Features) -> Tensor:
        """How much each patch agrees with the first token."""
        tokens = self._tokens(features)
        return torch.cosine_similarity(tokens[:, self.prefix :], tokens[:, :1], dim=-1).unflatten(1, self.grid)

    def _tokens(self, features: Features) -> Tensor:
        with torch.autocast(self.rope.device.type, enabled=False):
            return self.norm(self.stage(features["map"].float(), rope=self.rope))
