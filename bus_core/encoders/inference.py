"""A stored encoder on one new scan: one pass through each trunk, then each fold's learned layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from bus_core.encoders.base import Encoder, Features, build_encoder
from bus_core.encoders.columns import Column
from bus_core.encoders.device import device
from bus_core.encoders.embedding import TOPS
from bus_core.encoders.finder import FindsLesion
from bus_core.encoders.maps import ellipse, resized, to_scan
from bus_core.encoders.plugin import PluginEncoder
from bus_core.encoders.preprocessing import preprocess
from bus_core.encoders.sheet_inputs import cell_input
from bus_core.encoders.spec import EncoderSpec, Part
from bus_core.encoders.tops import Frozen
from bus_core.encoders.trunks import run_trunk
from bus_core.encoders.weights import exact_weights
from bus_core.errors import BusError
from bus_core.utils.plugins import is_importable

Box = tuple[int, int, int, int]
"""x0, y0, x1, y1, in pixels of the scan."""


@dataclass(frozen=True)
class Encoded:
    embeddings: list[Tensor]
    """Shape (1, width), for each fold."""
    focus: np.ndarray | None = None
    """A grid over the whole scan, high where the encoder looked, if it was asked for and the encoder has one."""
    lesion: np.ndarray | None = None
    """A boolean mask of the scan's size, from an encoder that finds lesions. All false if it found none."""
    remarks: tuple[str, ...] = ()
    """A sentence for each value of a column that is unlike those of the training scans."""


class StoredEncoder:
    def __init__(self, spec: EncoderSpec, folder: Path, states: list[dict[str, Tensor]]) -> None:
        """`states` has each fold's learned weights; those of part N start with `encoder-N.`."""
        self.spec = spec
        self.encoders: dict[tuple[object, ...], Encoder] = {}
        for part in spec.parts:
            if (network := _network(part)) not in self.encoders:
                weights = folder / backbone_file(part.weights) if part.weights else None
                self.encoders[network] = build_encoder(part.backbone, weights, part.module, part.layers).to(device())
        self.fold_count = len(states)
        self.tops = [self._load(number, part, states) for number, part in enumerate(spec.parts)]

    @torch.inference_mode()
    def encode(
        self,
        pixels: np.ndarray,
        mask: np.ndarray | None = None,
        box: Box | None = None,
        columns: Mapping[str, str] = {},
        explain: bool = False,
    ) -> Encoded:
        """`box` replaces the lesion finder. `columns` has a value for each of `spec.columns`; "" is a gap."""
        self._check(pixels, mask, box, columns)
        given = ellipse(box, pixels.shape) if box else None
        by_part, maps, focus, remarks = [], [], None, []
        for part, tops, variants in zip(self.spec.parts, self.tops, self._trunks(pixels, mask, columns), strict=True):
            vectors = []
            for top in tops:
                if isinstance(top, FindsLesion):
                    lesion = top.locate(variants) if given is None else _as_map(given, top.side)
                    maps.append(resized(lesion, (self._side,) * 2))
                    vectors.append(top.embed(variants, lesion))
                else:
                    vectors.append(top.embed(variants))
            by_part.append(torch.stack(vectors).mean(1).cpu().expand(self.fold_count, -1, -1))
            if all(isinstance(top, Column) and top.is_unfamiliar(variants[0]) for top in tops):
                remarks.append(_remark(part.source, columns[part.source], bool(tops[0].is_numeric)))
            if explain and focus is None and part.view in ("whole", "clean") and not self.spec.finds_lesion:
                focus = _focus(tops, variants[0])
        embeddings = list(torch.cat(by_part, 2))
        if not maps:
            return Encoded(embeddings, focus, remarks=tuple(remarks))
        mean = torch.cat(maps).mean(0, keepdim=True)
        outline = (resized(mean, pixels.shape)[0] > 0.5).numpy() if given is None else given
        return Encoded(embeddings, mean[0].numpy() if explain else None, outline, tuple(remarks))

    @property
    def _side(self) -> int:
        return max(tops[0].side for tops in self.tops if isinstance(tops[0], FindsLesion))

    def _check(self, pixels: np.ndarray, mask: np.ndarray | None, box: Box | None, columns: Mapping[str, str]) -> None:
        if self.spec.needs_mask:
            if mask is None:
                raise BusError("This model needs the lesion's mask. Give one for the scan.")
            if mask.shape != pixels.shape or not mask.any():
                raise BusError("The mask is empty, or not of the scan's size. Give a mask that outlines the lesion.")
        if missing := [header for header in self.spec.columns if header not in columns]:
            raise BusError(f"This model needs the column `{missing[0]}`. Give its value; an empty one means unknown.")
        if box:
            if not self.spec.finds_lesion:
                raise BusError(
                    f"The encoder {self.spec.name} does not look for the lesion, so it cannot use a box. "
                    "Leave the box out, or use a model with `@found` or `@lesion`."
                )
            height, width = pixels.shape
            if not (0 <= box[0] < box[2] <= width and 0 <= box[1] < box[3] <= height):
                raise BusError(
                    f"The box {','.join(map(str, box))} is empty or outside the scan, which is {width} x {height} "
                    "pixels. Give X0,Y0,X1,Y1: its top left corner, then its bottom right corner."
                )

    def _trunks(self, pixels: np.ndarray, mask: np.ndarray | None, columns: Mapping[str, str]) -> list[list[Features]]:
        """For each part and variant. Parts that share a trunk run it once."""
        steps = list({step for part in self.spec.parts for step in part.inputs if not step.source})
        inputs, outputs = dict(zip(steps, preprocess(steps, pixels, mask), strict=True)), {}
        for part, (top, *_) in zip(self.spec.parts, self.tops, strict=True):
            if isinstance(top, Column):
                inputs[part.inputs[0]] = {"input": cell_input(str(columns[part.source]), part.source, top.is_numeric)}
            for step in part.inputs:
                if (_network(part), step) not in outputs:
                    batch = {name: values[None] for name, values in inputs[step].items()}
                    features = run_trunk(self.encoders[_network(part)], batch)
                    outputs[_network(part), step] = {name: values.float() for name, values in features.items()}
        return [[outputs[_network(part), step] for step in part.inputs] for part in self.spec.parts]

    def _load(self, number: int, part: Part, states: list[dict[str, Tensor]]) -> list[Frozen]:
        """One for each fold, or one for all if the part learns nothing."""
        tops = []
        for state in states[:1] if part.mode == "frozen" else states:
            tops.append(TOPS[part.mode](self.encoders[_network(part)]).to(device()).eval())
            tops[-1].restore(with_prefix(state, f"encoder-{number}."))
        return tops


def _network(part: Part) -> tuple[object, ...]:
    return part.backbone, part.weights, part.module, part.layers


def _remark(header: str, cell: str, is_numeric: bool) -> str:
    if is_numeric:
        return (
            f"The value {cell} of `{header}` is far outside the range of the training scans, so the score may be "
            "wrong. Check the value and its unit."
        )
    return f"No training scan had the value {cell!r} of `{header}`, so the value counts as unknown. Check its spelling."


def _as_map(mask: np.ndarray, side: int) -> Tensor:
    """Scaled to a peak of 1, so that a box smaller than a cell still selects that cell."""
    cells = resized(torch.from_numpy(mask)[None].float(), (side, side))
    return (cells / cells.max()).to(device())


def _focus(tops: list[Frozen], features: Features) -> np.ndarray | None:
    if not (grids := [grid for top in tops if (grid := top.focus(features)) is not None]):
        return None
    mean = torch.stack(grids).mean(0)
    return to_scan(mean, features["frame"], mean.shape[1])[0].cpu().numpy()


def with_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def check_promotable(encoder: EncoderSpec) -> None:
    """Refuse an encoder that a registered model could not run on a new scan."""
    for part in encoder.parts:
        if part.view == "table":
            raise BusError(
                f"{encoder.name} reads embeddings from a table, so it cannot score a new scan and cannot be promoted. "
                "Choose another encoder, or give the network that made them as `--encoder package.module:Class`."
            )
        if part.backbone.family == "plugin" and not is_importable(part.backbone.architecture):
            raise BusError(
                f"{encoder.name} uses a class from a notebook or a script, which a model could not import. "
                "Put the class in a module, and run the study again."
            )


def store_weights(encoder: EncoderSpec, folder: Path) -> EncoderSpec:
    """Copy the pretrained weights in, and forget where on this machine they came from."""
    check_promotable(encoder)
    parts = []
    for part in encoder.parts:
        if part.weights and not (file := folder / backbone_file(part.weights)).exists():
            network = build_encoder(part.backbone, exact_weights(part.backbone, part.weights))
            if isinstance(network, PluginEncoder) and network.key(part.size) != part.weights:
                raise BusError(
                    f"The code or the weights of {part.backbone.architecture} have changed since the study. "
                    "Restore them, or run the study again."
                )
            state = with_prefix(network.state_dict(), "model.")
            if part.backbone.family == "vit" and "pos_embed" in state:
                state["pos_embed"] = network.get_buffer("model.trained_positions")
            file.write_bytes(save({name: value.cpu().contiguous().clone() for name, value in state.items()}))
        backbone = part.backbone.model_copy(update={"file": Path(part.backbone.file).name})
        parts.append(part.model_copy(update={"backbone": backbone}))
    return encoder.model_copy(update={"parts": tuple(parts)})


def backbone_file(weights: str) -> str:
    return f"backbone-{weights[:12]}.safetensors"
