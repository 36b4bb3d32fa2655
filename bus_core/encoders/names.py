"""Parses an encoder's name, such as `dinov2@found@variants=3+column:age`, into its parts."""

import json
import re
from pathlib import Path
from typing import Any

from bus_core.cache.files import digest
from bus_core.cache.keys import file_digest
from bus_core.config import MAX_BLOCKS, Checkpoint, StudyConfig
from bus_core.encoders.catalogue import BACKBONES, HANDCRAFTED, READOUTS
from bus_core.encoders.inputs.pictures import SIZE, VARIANTS, VIEWS
from bus_core.encoders.parts import ColumnPart, EncoderSpec, HandcraftedPart, NetworkPart, Part, PluginPart, TablePart
from bus_core.encoders.weights.files import locate
from bus_core.errors import BusError, public_errors
from bus_core.formats.encoder import Backbone
from bus_core.utils.folders import READY, READY_FOLDER, expanded
from bus_core.utils.plugins import class_key, is_plugin

MODES = tuple(name for name in READOUTS if name != "tuned")
PICTURES = tuple(name for name in VIEWS if name != "whole")
"""The readouts and views that are settings. `tuned` and `whole` are the defaults."""
NUMBERS = ("layers", "size", "variants", "blocks")
SETTINGS = (*MODES, *PICTURES, *NUMBERS)
FOUND_VARIANTS = 2
MIN_SIZE, MAX_SIZE = 64, 1024

Settings = dict[str, str]


@public_errors()
def resolve_encoder(text: str, config: StudyConfig) -> EncoderSpec:
    """The encoder that `text` names. Missing weights are downloaded, and a mistake in the name is a BusError.

    >>> resolve_encoder("HOG + column:age", StudyConfig()).parts
    (HandcraftedPart(kind='handcrafted', features='hog'), ColumnPart(kind='column', header='age'))
    """
    # A file's own name may hold a plus sign, and a header may end in one.
    file = _split(text)[0].removeprefix("table:").split("=", 1)[-1]
    pieces = [text] if expanded(file).is_file() else re.split(r"\+(?=[^+])", text)
    parts = dict(_resolve_part(piece.strip(), config) for piece in pieces)
    return EncoderSpec.model_validate({"name": "+".join(parts), "parts": tuple(parts.values())})


def _split(text: str) -> tuple[str, Settings]:
    setting = rf"@(?:{'|'.join(MODES + PICTURES)}|(?:{'|'.join(NUMBERS)})(?:=[\w.-]*)?)"
    match = re.fullmatch(rf"(.*?)((?:{setting})*)", text, re.IGNORECASE | re.DOTALL)
    assert match
    pairs = {piece.partition("=")[::2] for piece in match[2].lower().split("@")[1:]}
    if len(settings := dict(pairs)) < len(pairs):
        raise BusError(f"{text} gives one setting two values. Keep one.")
    return match[1], settings


def _resolve_part(text: str, config: StudyConfig) -> tuple[str, Part]:
    """The part's name in results, and the part."""
    base, settings = _split(text)
    kind, colon, source = (piece.strip() for piece in base.partition(":"))
    kind = kind.lower()
    if base not in config.checkpoints and kind in (("table", "column") if colon else HANDCRAFTED):
        _refuse_settings(base, settings, allowed={"frozen"})
        if kind in HANDCRAFTED:
            return kind, HandcraftedPart(features=kind)
        if kind == "column":
            if not source:
                raise BusError("`column:` needs the header of a column of the sheet, as in `column:age`.")
            return f"column:{source}", ColumnPart(header=source)
        if not (file := expanded(source).absolute()).is_file():
            raise BusError(f"There is no table of embeddings at {source!r}. Check the path after `table:`.")
        return f"table:{file.stem}-{file_digest(file)[:6]}", TablePart(file=str(file))
    if base.lower() == READY:
        _refuse_settings(base, settings, allowed={"frozen"})
        return READY, _ready()
    is_class = is_plugin(base) and base not in config.checkpoints and not expanded(base).is_file()
    return _plugin(base, settings) if is_class else _network(base, settings, config)


def _ready() -> NetworkPart:
    manifest = json.loads((READY_FOLDER / "model.json").read_bytes())
    part = NetworkPart.model_validate(manifest["encoder"]["parts"][0])
    backbone = part.backbone.model_copy(update={"saw": tuple(source["name"] for source in manifest["sources"])})
    finder = digest([file_digest(file) for file in sorted(READY_FOLDER.glob("fold-*"))])
    return part.model_copy(update={"backbone": backbone, "ready_finder": finder})


def _plugin(text: str, settings: Settings) -> tuple[str, PluginPart]:
    from bus_core.encoders.networks.plugin import Plugin

    name = text.partition("#")[0]
    settings.pop("frozen", None)
    _refuse_settings(name, settings, allowed={*PICTURES, "size", "variants"})
    picture, plugin = _picture(name, settings), Plugin(None, text).eval()
    weights, code = plugin.weights_key(picture["size"]), class_key(type(plugin.model))
    plugin.check_independent(picture["size"])
    return _named(name, settings), PluginPart(class_name=text, code=code, weights=weights, **picture)


def _network(text: str, settings: Settings, config: StudyConfig) -> tuple[str, NetworkPart]:
    name, backbone = _backbone(text, config.checkpoints)
    if config.frozen and not settings.keys() & MODES:
        settings["frozen"] = ""
    _check(name, backbone, settings)
    readout = next((mode for mode in MODES if mode in settings), "tuned")
    reads_patches = READOUTS[readout].reads_patches
    defaults = {"clean": "", "variants": str(FOUND_VARIANTS)} if reads_patches else {}
    picture = _picture(name, defaults | settings, backbone.fixed_size or SIZE)
    size, patch = picture["size"], backbone.patch
    if backbone.fixed_size not in (0, size):
        raise BusError(f"{backbone.architecture} only takes {backbone.fixed_size} pixels a side. Leave `@size` out.")
    if backbone.family == "vit" and "size" in settings and size % patch:
        raise BusError(f"`@size={size}` is not a multiple of the patch size, {patch}. Try {size + -size % patch}.")
    layers = _layers(settings.get("layers"), backbone.depth, reads_patches)
    weights = file_digest(locate(backbone, name)) if backbone.is_pretrained else ""
    if backbone.file and text not in config.checkpoints:
        name += f"-{weights[:6]}"  # Checkpoints are often all called model.safetensors.
    tuning = _tuning(name, backbone, readout, settings, config)
    part = NetworkPart(backbone=backbone, readout=readout, layers=layers, weights=weights, **picture, **tuning)
    return _named(name, settings), part


def _named(name: str, settings: Settings) -> str:
    return "@".join([name, *(f"{key}={settings[key]}".rstrip("=") for key in SETTINGS if key in settings)])


def _picture(name: str, settings: Settings, size: int = SIZE) -> dict[str, Any]:
    view, *others = [view for view in PICTURES if view in settings] or ["whole"]
    if others:
        raise BusError(f"`@{view}` and `@{others[0]}` are two inputs. Join them: `{name}@{view}+{name}@{others[0]}`.")
    size = _number(settings, "size", size, MIN_SIZE, MAX_SIZE)
    return {"view": view, "size": size, "variants": _number(settings, "variants", 1, 1, len(VARIANTS))}


def _tuning(name: str, backbone: Backbone, readout: str, settings: Settings, config: StudyConfig) -> dict[str, Any]:
    """The part's `blocks` and `rank`. The encoder's own `@blocks` wins over the study's `fine_tuning`."""
    kind, blocks = READOUTS[readout], config.fine_tuning.blocks
    if config.frozen or not backbone.is_pretrained or not (kind.uses_labels or kind.reads_patches):
        if "blocks" in settings:
            raise BusError(f"{name} stays frozen here, so it does not take `@blocks`. Leave that out.")
        return {}
    if "blocks" in settings:
        blocks = "all" if settings["blocks"] == "all" else _number(settings, "blocks", 1, 1, MAX_BLOCKS)
    if not blocks or (blocks == 1 and kind.uses_labels):
        return {}
    return {"blocks": blocks, "rank": config.fine_tuning.rank if backbone.family == "vit" else 0}


def _check(name: str, backbone: Backbone, settings: Settings) -> None:
    """Refuse settings that do not suit the network or each other."""
    if "lesion" in settings and len(settings) > 1:
        raise BusError("`@lesion` goes alone. Write `dinov2@lesion`, or use `dinov2@found`, which takes settings.")
    on_tokens = {"layers", *(mode for mode in MODES if READOUTS[mode].finder or READOUTS[mode].reads_patches)}
    if backbone.family != "vit" and (wrong := sorted(settings.keys() & on_tokens)):
        raise BusError(f"`@{wrong[0]}` needs a vision transformer, and {name} is not one. Use, for instance, dinov2.")
    for mode in MODES:
        if mode in settings and READOUTS[mode].reads_patches:
            _refuse_settings(f"{name}@{mode}", settings, allowed={mode, *NUMBERS})
    if not backbone.is_pretrained:
        if "frozen" in settings:
            raise BusError(f"The encoder {name} has no pretrained weights to freeze. Train it, or choose another.")
        _refuse_settings(name, settings, allowed=set(PICTURES))


def _refuse_settings(name: str, settings: Settings, allowed: set[str]) -> None:
    if wrong := sorted(settings.keys() - allowed):
        raise BusError(f"The encoder {name} does not take `@{wrong[0]}`. Leave that out.")


def _number(settings: Settings, key: str, default: int, low: int, high: int) -> int:
    text = settings.get(key, str(default))
    if not (re.fullmatch(r"[0-9]{1,9}", text) and low <= int(text) <= high):
        raise BusError(f"`@{key}=` takes a whole number from {low} to {high}, not {text!r}.")
    return int(text)


def _layers(text: str | None, depth: int, reads_patches: bool) -> tuple[int, ...]:
    """
    >>> _layers("3-5.9", 12, True)
    (3, 4, 5, 9)
    """
    if text is None:
        middle = {max(depth * quarter // 4 - back, 1) for quarter in (2, 3) for back in (0, 1)}
        return tuple(sorted(middle)) if reads_patches else ()
    ranges = [piece.split("-") for piece in text.split(".") if re.fullmatch(r"[0-9]{1,3}(-[0-9]{1,3})?", piece)]
    ends = [(int(numbers[0]), int(numbers[-1])) for numbers in ranges]
    if len(ends) <= text.count(".") or not all(1 <= first <= last <= depth for first, last in ends):
        raise BusError(f"`@layers=` takes layers from 1 to {depth}, as a range (4-6) or a list (3.6.9), not {text!r}.")
    layers = sorted({layer for first, last in ends for layer in range(first, last + 1)})
    if layers == [1] and not reads_patches:
        raise BusError("`@layers=1` leaves no block before the last one. Name a deeper layer.")
    return tuple(layers)


def _backbone(text: str, checkpoints: dict[str, Checkpoint]) -> tuple[str, Backbone]:
    """The backbone's name in results, and its record."""
    if text in checkpoints:
        return text, _own_backbone(checkpoints[text])
    if text.lower() in BACKBONES:
        return text.lower(), BACKBONES[text.lower()]
    if expanded(text).is_file():
        return Path(text).stem, _own_backbone(Checkpoint(file=text))
    if "=" in text and not re.fullmatch(r"[\w-]+@.*", text):
        base, file = text.split("=", 1)
        return f"{base}={Path(file).stem}", _own_backbone(Checkpoint(base=base, file=file))
    if text.startswith("timm:"):
        return text, _timm_backbone(text.removeprefix("timm:"))
    raise BusError(
        f"There is no encoder or checkpoint {text!r}. Choose from {', '.join([*BACKBONES, *HANDCRAFTED])}, timm:NAME, "
        f"{READY}, a file, package.module:Class, table:FILE or column:NAME. "
        f"The settings are @{', @'.join(MODES + PICTURES)}, @{'=, @'.join(NUMBERS)}=."
    )


def _own_backbone(own: Checkpoint) -> Backbone:
    if not (file := expanded(own.file).absolute()).is_file():
        raise BusError(f"There is no checkpoint at {own.file}. Check the path.")
    if own.base.lower() in ("cnn", *HANDCRAFTED) or is_plugin(own.base):
        raise BusError(f"The encoder {own.base} takes no checkpoint. Name the architecture, as in `mae=FILE`.")
    base = _backbone(own.base, {})[1] if own.base else _recognise(file)
    description = f"{base.architecture} with the weights of {file.name}"
    source = {"description": description, "hub": "", "revision": "", "file": str(file), "licence": own.licence}
    training = {"saw": tuple(own.saw), "mean": own.mean or base.mean, "std": own.std or base.std}
    return base.model_copy(update=source | training)


def _recognise(file: Path) -> Backbone:
    from bus_core.encoders.weights.models import fits
    from bus_core.encoders.weights.states import read_state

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

    from bus_core.encoders.weights.models import empty_model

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
