"""From an encoder's name, such as `dinov2@found@variants=3+column:age`, to its description."""

import re

from bus_core.cache.keys import file_digest
from bus_core.config import StudyConfig
from bus_core.encoders.backbones import resolve_backbone
from bus_core.encoders.catalogue import Backbone
from bus_core.encoders.preprocessing import SIZE
from bus_core.encoders.spec import EncoderSpec, Mode, Part
from bus_core.encoders.variants import VARIANTS
from bus_core.encoders.weights import locate
from bus_core.errors import BusError, public_errors
from bus_core.utils.folders import expanded

MODES: tuple[Mode, ...] = ("frozen", "lesion", "found")
PICTURES = ("clean", "crop", "shape")
NUMBERS = ("layers", "size", "variants")
SETTINGS = (*MODES, *PICTURES, *NUMBERS)
FOUND_VARIANTS = 2
MIN_SIZE, MAX_SIZE = 64, 1024

Settings = dict[str, str]


@public_errors()
def resolve_encoder(text: str, config: StudyConfig) -> EncoderSpec:
    """The encoder that `text` names. Missing weights are downloaded, and a mistake in the name is a BusError."""
    # A file's own name may hold a plus sign, and a header may end in one.
    file = _split(text)[0].removeprefix("table:").split("=", 1)[-1]
    pieces = [text] if expanded(file).is_file() else re.split(r"\+(?=[^+])", text)
    parts = dict(_resolve_part(piece.strip(), config) for piece in pieces)
    return EncoderSpec(name="+".join(parts), parts=tuple(parts.values()))


def _split(text: str) -> tuple[str, Settings]:
    setting = rf"@(?:{'|'.join(MODES + PICTURES)}|(?:{'|'.join(NUMBERS)})(?:=[\w.-]*)?)"
    match = re.fullmatch(rf"(.*?)((?:{setting})*)", text, re.IGNORECASE | re.DOTALL)
    assert match
    pairs = {piece.partition("=")[::2] for piece in match[2].lower().split("@")[1:]}
    if len(settings := dict(pairs)) < len(pairs):
        raise BusError(f"{text} gives one setting two values. Keep one.")
    return match[1], settings


def _resolve_part(text: str, config: StudyConfig) -> tuple[str, Part]:
    base, settings = _split(text)
    kind, colon, source = base.partition(":")
    if colon and kind.lower() in ("table", "column"):
        _refuse_settings(base, settings, allowed={"frozen"})
        return _table(source.strip()) if kind.lower() == "table" else _column(source.strip())
    name, backbone = resolve_backbone(base, config.checkpoints)
    if backbone.family == "measured":
        _refuse_settings(name, settings, allowed={"frozen"})
        return name, Part(backbone=backbone, mode="frozen", view=backbone.architecture, weights="")

    if backbone.family == "plugin":
        settings.pop("frozen", None)
    elif config.frozen and not settings.keys() & MODES:
        settings["frozen"] = ""
    _check(name, backbone, settings)
    mode = next((mode for mode in MODES if mode in settings), "frozen" if backbone.family == "plugin" else "tuned")
    size = _size(settings, backbone)
    part = Part(
        backbone=backbone,
        mode=mode,
        view=next((view for view in PICTURES if view in settings), "clean" if mode == "found" else "whole"),
        layers=_layers(settings.get("layers"), backbone.depth, mode),
        size=size,
        variants=_number(settings, "variants", FOUND_VARIANTS if mode == "found" else 1, 1, len(VARIANTS)),
        weights=_weights(backbone, name, size),
    )
    if backbone.file and base not in config.checkpoints:
        name += f"-{part.weights[:6]}"  # Checkpoints are often all called model.safetensors.
    written = (f"{key}={settings[key]}".rstrip("=") for key in SETTINGS if key in settings)
    return "@".join([name, *written]), part


def _check(name: str, backbone: Backbone, settings: Settings) -> None:
    if "lesion" in settings and (backbone.family != "vit" or len(settings) > 1):
        raise BusError("`@lesion` goes alone, and on a vision transformer. Write `dinov2@lesion` or `dinov2@found`.")
    if backbone.family != "vit" and (wrong := sorted(settings.keys() & {"found", "layers"})):
        raise BusError(f"`@{wrong[0]}` needs a vision transformer, and {name} is not one. Use, for instance, dinov2.")
    if "found" in settings:
        _refuse_settings(f"{name}@found", settings, allowed={"found", *NUMBERS})
    if len(pictures := [view for view in PICTURES if view in settings]) > 1:
        first, second = pictures[:2]
        raise BusError(f"`@{first}` and `@{second}` are two inputs. Join them: `{name}@{first}+{name}@{second}`.")
    if backbone.family == "cnn":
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


def _size(settings: Settings, backbone: Backbone) -> int:
    size, patch = _number(settings, "size", backbone.fixed_size or SIZE, MIN_SIZE, MAX_SIZE), backbone.patch
    if backbone.fixed_size not in (0, size):
        raise BusError(f"{backbone.architecture} only takes {backbone.fixed_size} pixels a side. Leave `@size` out.")
    if backbone.family == "vit" and "size" in settings and size % patch:
        raise BusError(f"`@size={size}` is not a multiple of the patch size, {patch}. Try {size + -size % patch}.")
    return size


def _layers(text: str | None, depth: int, mode: Mode) -> tuple[int, ...]:
    """
    >>> _layers("3-5.9", 12, "found")
    (3, 4, 5, 9)
    """
    if text is None:
        middle = {max(depth * quarter // 4 - back, 1) for quarter in (2, 3) for back in (0, 1)}
        return tuple(sorted(middle)) if mode == "found" else ()
    ranges = [piece.split("-") for piece in text.split(".") if re.fullmatch(r"[0-9]{1,3}(-[0-9]{1,3})?", piece)]
    ends = [(int(numbers[0]), int(numbers[-1])) for numbers in ranges]
    if len(ends) <= text.count(".") or not all(1 <= first <= last <= depth for first, last in ends):
        raise BusError(f"`@layers=` takes layers from 1 to {depth}, as a range (4-6) or a list (3.6.9), not {text!r}.")
    layers = sorted({layer for first, last in ends for layer in range(first, last + 1)})
    if layers == [1] and mode != "found":
        raise BusError("`@layers=1` leaves no block before the last one. Name a deeper layer.")
    return tuple(layers)


def _weights(backbone: Backbone, name: str, size: int) -> str:
    if backbone.family == "plugin":
        from bus_core.encoders.plugin import PluginEncoder

        plugin = PluginEncoder(backbone, None)
        key = plugin.key(size)
        plugin.check_independent(size)
        return key
    return file_digest(locate(backbone, name)) if backbone.is_pretrained else ""


def _table(text: str) -> tuple[str, Part]:
    file = expanded(text).absolute()
    if not file.is_file():
        raise BusError(f"There is no table of embeddings at {text!r}. Check the path after `table:`.")
    name = f"table:{file.stem}-{file_digest(file)[:6]}"
    backbone = Backbone(family="measured", architecture="table", description=f"the embeddings in {file.name}, as given")
    return name, Part(backbone=backbone, mode="frozen", view="table", weights="", source=str(file))


def _column(header: str) -> tuple[str, Part]:
    if not header:
        raise BusError("`column:` needs the header of a column of the sheet, as in `column:age`.")
    description = (
        f"the sheet's column {header} (numbers are standardised and gaps get the median; categories are one-hot "
        "encoded and gaps get their frequencies; all from the training scans alone)"
    )
    backbone = Backbone(family="measured", architecture="column", description=description)
    return f"column:{header}", Part(backbone=backbone, mode="column", view="column", weights="", source=header)
