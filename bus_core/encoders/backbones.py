"""Finds the network that an encoder's name starts with: in the catalogue, in timm, in a file or in a user's module."""

import re
from pathlib import Path

from bus_core.config import Checkpoint
from bus_core.encoders.catalogue import BACKBONES, Backbone
from bus_core.errors import BusError
from bus_core.utils.folders import expanded
from bus_core.utils.plugins import is_plugin


def resolve_backbone(text: str, checkpoints: dict[str, Checkpoint]) -> tuple[str, Backbone]:
    """The backbone's name in results, and its record."""
    if text in checkpoints:
        return text, _own_backbone(checkpoints[text])
    if text.lower() in BACKBONES:
        return text.lower(), BACKBONES[text.lower()]
    if expanded(text).is_file():
        return Path(text).stem, _own_backbone(Checkpoint(file=text))
    if is_plugin(text):
        description = f"the class {text.partition('#')[0]}"
        return text.partition("#")[0], Backbone(family="plugin", architecture=text, description=description)
    if "=" in text and not re.fullmatch(r"\w+@.*", text):
        base, file = text.split("=", 1)
        return f"{base}={Path(file).stem}", _own_backbone(Checkpoint(base=base, file=file))
    if text.startswith("timm:"):
        return text, _timm_backbone(text.removeprefix("timm:"))
    raise BusError(
        f"There is no encoder or checkpoint {text!r}. Choose from {', '.join(BACKBONES)}, timm:NAME, a file, "
        "package.module:Class, table:FILE or column:NAME. The settings are @frozen, @lesion, @found, @clean, @crop, "
        "@shape, @layers=, @size= and @variants=."
    )


def _own_backbone(own: Checkpoint) -> Backbone:
    file = expanded(own.file).absolute()
    if not file.is_file():
        raise BusError(f"There is no checkpoint at {own.file}. Check the path.")
    base = resolve_backbone(own.base, {})[1] if own.base else _recognise(file)
    if base.family in ("cnn", "measured", "plugin"):
        raise BusError(f"The encoder {own.base} takes no checkpoint. Name the architecture, as in `mae=FILE`.")
    return Backbone(
        family=base.family,
        architecture=base.architecture,
        description=f"{base.architecture} with the weights of {file.name}",
        file=str(file),
        licence=own.licence,
        mean=own.mean or base.mean,
        std=own.std or base.std,
        saw=tuple(own.saw),
        depth=base.depth,
        patch=base.patch,
        fixed_size=base.fixed_size,
    )


def _recognise(file: Path) -> Backbone:
    from bus_core.encoders.checkpoints import fits, read_state

    state = read_state(file)
    known = {name: backbone for name, backbone in BACKBONES.items() if backbone.is_pretrained}
    for backbone in known.values():
        if fits(backbone.architecture, state):
            return backbone
    raise BusError(
        f"{file.name} has the architecture of none of {', '.join(known)}. Name its own, as in `timm:NAME=FILE`."
    )


def _timm_backbone(name: str) -> Backbone:
    import timm

    from bus_core.encoders.checkpoints import empty_model

    try:
        model = empty_model(name)
    except (RuntimeError, ValueError):
        raise BusError(f"timm has no model {name!r}. `timm.list_pretrained()` gives the names.") from None
    record, is_vit = model.pretrained_cfg, isinstance(model, timm.models.VisionTransformer)
    return Backbone(
        family="vit" if is_vit else "staged",
        architecture=name,
        description=f"timm's pretrained {name}",
        hub=record.get("hf_hub_id") or f"timm/{name}",
        licence=record.get("license") or "",
        mean=record["mean"],
        std=record["std"],
        fixed_size=record["input_size"][1] if record.get("fixed_input_size") and not is_vit else 0,
        **({"depth": len(model.blocks), "patch": model.patch_embed.patch_size[0]} if is_vit else {}),
    )
