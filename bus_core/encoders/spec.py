"""From an encoder's name, such as `dinov2@crop+clinical`, to a complete description of it."""

import re
from pathlib import Path
from typing import Literal

from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest, file_digest
from bus_core.config import Checkpoint, StudyConfig
from bus_core.encoders.catalogue import BACKBONES, Backbone
from bus_core.encoders.views import VIEWS
from bus_core.encoders.weights import locate
from bus_core.errors import BusError
from bus_core.utils.strict import Strict

Mode = Literal["tuned", "frozen", "lesion"]

_PLACES = {"crop": ", on a crop around the outlined lesion", "shape": ", on the outlined lesion's silhouette"}
MODIFIERS = ("frozen", "lesion", *_PLACES)
_MODES = {
    "tuned": "with its last block and a 512-wide projection fine-tuned",
    "frozen": "frozen",
    "lesion": "frozen and pooled over the lesion that a head trained on the training scans' masks finds",
}


class Part(Strict):
    """One backbone on one view. An encoder joins the embeddings of one or more parts."""

    backbone: Backbone
    mode: Mode
    view: str
    weights: str
    """The SHA-256 of the pretrained weights, if there are any."""

    @property
    def training_views(self) -> list[str]:
        return [self.view, "outline"] if self.mode == "lesion" else [self.view]

    @property
    def trunk_key(self) -> str:
        backbone = self.backbone
        code = code_digest("encoders/base.py", "encoders/checkpoints.py", f"encoders/{backbone.family}.py")
        return digest(backbone.architecture, backbone.mean, backbone.std, self.weights, view_folder(self.view), code)

    def describe(self) -> str:
        if not self.backbone.is_pretrained:
            return self.backbone.description
        return f"{self.backbone.description}, {_MODES[self.mode]}{_PLACES.get(self.view, '')}"


class EncoderSpec(Strict):
    name: str
    parts: tuple[Part, ...]

    @property
    def needs_mask(self) -> bool:
        """Whether scoring a scan takes its mask."""
        return any(VIEWS[part.view].needs_mask for part in self.parts)

    @property
    def learns_from_masks(self) -> bool:
        return any(part.mode == "lesion" for part in self.parts)

    @property
    def columns(self) -> tuple[str, ...]:
        """The headers of the sheet's columns that are inputs."""
        return ()

    def describe(self) -> str:
        return "; joined with ".join(part.describe() for part in self.parts)


def view_folder(view: str) -> str:
    sources = ["encoders/views.py", *(["encoders/clinical.py"] if view == "clinical" else [])]
    return f"views/{view}-{code_digest(*sources)}"


def resolve_encoder(text: str, config: StudyConfig) -> EncoderSpec:
    # A file's own name may hold a plus sign.
    is_one_file = Path(_split_modifiers(text)[0].split("=", 1)[-1]).expanduser().is_file()
    parts = dict(_resolve_part(piece.strip(), config) for piece in ([text] if is_one_file else text.split("+")))
    return EncoderSpec(name="+".join(parts), parts=tuple(parts.values()))


def _split_modifiers(text: str) -> tuple[str, set[str]]:
    match = re.fullmatch(rf"(.*?)((?:@(?:{'|'.join(MODIFIERS)}))*)", text, re.IGNORECASE | re.DOTALL)
    assert match
    return match[1], set(match[2].lower().split("@")[1:])


def _resolve_part(text: str, config: StudyConfig) -> tuple[str, Part]:
    base, modifiers = _split_modifiers(text)
    name, backbone = _resolve_backbone(base, config.checkpoints)
    if backbone.family == "measured":
        if modifiers - {"frozen"}:
            raise BusError(f"The encoder {name} has no variants. Write just `{name}`.")
        return name, Part(backbone=backbone, mode="frozen", view=backbone.architecture, weights="")

    if "lesion" in modifiers and (backbone.family != "vit" or len(modifiers) > 1):
        raise BusError("`@lesion` goes alone, and on a vision transformer. Write, for instance, `dinov2@lesion`.")
    if modifiers >= _PLACES.keys():
        raise BusError(f"`@crop` and `@shape` are two views. Join them: `{base}@crop+{base}@shape`.")
    if config.frozen and "lesion" not in modifiers:
        modifiers.add("frozen")
    if "frozen" in modifiers and not backbone.is_pretrained:
        raise BusError(f"The encoder {name} has no pretrained weights to freeze. Train it, or choose another.")
    part = Part(
        backbone=backbone,
        mode="lesion" if "lesion" in modifiers else "frozen" if "frozen" in modifiers else "tuned",
        view=next((view for view in _PLACES if view in modifiers), "whole"),
        weights=file_digest(locate(backbone, name)) if backbone.is_pretrained else "",
    )
    if backbone.file and base not in config.checkpoints:
        name += f"-{part.weights[:6]}"  # Checkpoints are often all called model.safetensors.
    return "@".join([name, *(modifier for modifier in MODIFIERS if modifier in modifiers)]), part


def _resolve_backbone(text: str, checkpoints: dict[str, Checkpoint]) -> tuple[str, Backbone]:
    if text in checkpoints:
        return text, _own_backbone(checkpoints[text])
    if text.lower() in BACKBONES:
        return text.lower(), BACKBONES[text.lower()]
    if Path(text).expanduser().is_file():
        return Path(text).stem, _own_backbone(Checkpoint(file=text))
    if "=" in text:
        base, file = text.split("=", 1)
        return f"{base}={Path(file).stem}", _own_backbone(Checkpoint(base=base, file=file))
    if text.startswith("timm:"):
        return text, _timm_backbone(text.removeprefix("timm:"))
    raise BusError(
        f"There is no encoder or checkpoint {text!r}. Choose from {', '.join(BACKBONES)}, timm:NAME or a file, "
        f"each with any of {', '.join('@' + modifier for modifier in MODIFIERS)}."
    )


def _own_backbone(own: Checkpoint) -> Backbone:
    file = Path(own.file).expanduser().absolute()
    if not file.is_file():
        raise BusError(f"There is no checkpoint at {own.file}. Check the path.")
    base = _resolve_backbone(own.base, {})[1] if own.base else _recognise(file)
    if base.family in ("cnn", "measured"):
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
    record = model.pretrained_cfg
    return Backbone(
        family="vit" if isinstance(model, timm.models.VisionTransformer) else "staged",
        architecture=name,
        description=f"timm's pretrained {name}",
        hub=record.get("hf_hub_id") or f"timm/{name}",
        licence=record.get("license") or "",
        mean=record["mean"],
        std=record["std"],
    )
