"""ResNets and other timm models that are built of stages: everything before the last stage is the trunk."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from bus_core.encoders.base import Body, Encoder, Features, halved
from bus_core.encoders.catalogue import Backbone
from bus_core.encoders.checkpoints import load_model
from bus_core.encoders.views import SIZE
from bus_core.errors import BusError


class _Reached(Exception):
    """Carries the last stage's input out of the model, which need not run any further."""


class StagedEncoder(Encoder):
    def __init__(self, backbone: Backbone, weights: Path) -> None:
        super().__init__(backbone, weights)
        self.model: Any = load_model(backbone.architecture, weights)
        try:
            self.width = self.new_body()(self.trunk(torch.zeros(1, SIZE, SIZE))).shape[1]
        except LookupError:
            raise BusError(
                f"The last stage of {backbone.architecture} cannot run on its own. Choose a plain vision "
                "transformer or a model built of stages, such as ResNet, ConvNeXt, EfficientNet, RegNet or Swin."
            ) from None

    def trunk(self, views: Tensor) -> Features:
        def stop(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            if any(isinstance(extra, Tensor) for extra in (*arguments[1:], *options.values())):
                raise LookupError
            raise _Reached(arguments[0])

        x = self.normalise(views)
        if self.model.pretrained_cfg.get("fixed_input_size"):
            x = interpolate(x, self.model.pretrained_cfg["input_size"][1:], mode="bicubic")
        try:
            with self._last_stage().register_forward_pre_hook(stop, with_kwargs=True):
                self.model(x.contiguous(memory_format=torch.channels_last))
        except _Reached as reached:
            return {"map": halved(reached.args[0])}
        raise LookupError

    def new_body(self) -> Body:
        return LastStage(copy.deepcopy(self._last_stage()), getattr(self.model, "output_fmt", "") == "NHWC")

    def _last_stage(self) -> nn.Module:
        children = dict(self.model.named_children())
        for name in ("layer4", "s4"):
            if name in children:
                return children[name]
        for name in ("stages", "layers", "blocks"):
            if name in children:
                return children[name][-1]
        raise LookupError


class LastStage(Body):
    def __init__(self, stage: nn.Module, channels_come_last: bool) -> None:
        super().__init__()
        self.stage = stage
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


ENCODER = StagedEncoder
