"""An encoder as `study.json` and `model.json` store it: plain data, and the upgrade of earlier formats.

What part N learned in a fold is stored beside it, as tensors named `encoder-N.NAME`. A new field needs a default that
describes the encoders which were stored without it.
"""

from typing import Any, Literal

from pydantic import model_validator

from bus_core.utils.strict import Strict


class Backbone(Strict):
    """An architecture, and where its pretrained weights come from."""

    family: Literal["cnn", "vit", "staged"]
    architecture: str
    description: str
    hub: str = ""
    """The Hugging Face repository that holds `model.safetensors`."""
    revision: str = ""
    """The commit of that repository. With one, a model may name its weights and need not hold them."""
    file: str = ""
    """A checkpoint on this machine, used instead of the hub."""
    licence: str = ""
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    saw: tuple[str, ...] = ()
    """Sources that were part of its pretraining."""
    depth: int = 12
    patch: int = 16
    """A vision transformer's number of layers, and the side of its patches in pixels."""
    fixed_size: int = 0
    """The only side that a model such as Swin accepts."""

    @property
    def is_pretrained(self) -> bool:
        return bool(self.hub or self.file)


class PictureSchema(Strict):
    weights: str
    """The SHA-256 of the pretrained weights, if there are any."""
    view: str
    size: int = 224
    variants: int = 1


class NetworkSchema(PictureSchema):
    kind: Literal["network"] = "network"
    backbone: Backbone
    readout: str
    layers: tuple[int, ...] = ()
    """The layers of a vision transformer that are read, counted from 1."""
    blocks: int | Literal["all"] = 0
    """How many blocks are fine-tuned. 0 leaves that to the readout: `tuned` trains one, and the others none."""
    rank: int = 0
    """The rank of the adapters in those blocks; 0 if their own weights are trained."""
    ready_finder: str = ""
    """A digest of the ready model's weights, if the part takes their lesion finder and trains none."""


class PluginSchema(PictureSchema):
    kind: Literal["plugin"] = "plugin"
    class_name: str
    code: str = ""
    """The `class_key`. Formats 1 and 2 have none: their `weights` begin with a key of bytecode, which is ignored."""


class HandcraftedSchema(Strict):
    kind: Literal["handcrafted"] = "handcrafted"
    features: str


class TableSchema(Strict):
    kind: Literal["table"] = "table"
    file: str


class ColumnSchema(Strict):
    kind: Literal["column"] = "column"
    header: str


class EncoderSchema(Strict):
    name: str
    parts: tuple[NetworkSchema | PluginSchema | HandcraftedSchema | TableSchema | ColumnSchema, ...]

    @model_validator(mode="before")
    @classmethod
    def upgrade(cls, document: Any) -> Any:
        """An encoder of any format in today's form. In formats 1 and 2, every part had a `mode` and no `kind`."""
        if isinstance(document, dict) and "parts" in document:
            parts = [_typed(part) if isinstance(part, dict) and "mode" in part else part for part in document["parts"]]
            return document | {"parts": parts}
        return document


def _typed(part: dict[str, Any]) -> dict[str, Any]:
    backbone = part["backbone"]
    picture: dict[str, Any] = {name: part[name] for name in ("weights", "view", "size", "variants") if name in part}
    match backbone["family"], part["view"]:
        case "measured", "table":
            return {"kind": "table", "file": part["source"]}
        case "measured", "column":
            return {"kind": "column", "header": part["source"]}
        case "measured", features:
            return {"kind": "handcrafted", "features": features}
        case "plugin", _:
            return {"kind": "plugin", "class_name": backbone["architecture"], **picture}
    network = {"backbone": backbone, "readout": part["mode"], "layers": part.get("layers", ())}
    return {"kind": "network", **network, **picture}
