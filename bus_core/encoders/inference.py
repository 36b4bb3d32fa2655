"""A stored encoder on one new scan: one pass through each trunk, then each fold's learned layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from bus_core.encoders.base import Features, build_encoder
from bus_core.encoders.device import device, mixed_precision
from bus_core.encoders.embedding import TOPS
from bus_core.encoders.spec import EncoderSpec
from bus_core.encoders.views import VIEWS
from bus_core.encoders.weights import exact_weights
from bus_core.errors import BusError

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


class StoredEncoder:
    def __init__(self, spec: EncoderSpec, folder: Path, states: list[dict[str, Tensor]]) -> None:
        """`states` has each fold's learned weights; those of part N start with `encoder-N.`."""
        self.spec, self.parts = spec, spec.parts
        self.encoders = {
            (backbone, weights): build_encoder(backbone, folder / backbone_file(weights) if weights else None).to(
                device()
            )
            for backbone, weights in {(part.backbone, part.weights) for part in self.parts}
        }
        self.folds = [self._load(state) for state in states]

    @torch.inference_mode()
    def encode(
        self,
        pixels: np.ndarray,
        mask: np.ndarray | None = None,
        box: Box | None = None,
        columns: Mapping[str, str] = {},
        explain: bool = False,
    ) -> Encoded:
        """`box` replaces the lesion finder. `columns` has a value for each of `spec.columns`."""
        features = self._features(pixels, mask)
        shared: dict[int, Tensor] = {}
        embeddings = []
        for tops in self.folds:
            for number, part in enumerate(self.parts):
                if part.mode != "frozen" or number not in shared:
                    shared[number] = tops[number](features[number]).cpu()
            embeddings.append(torch.cat(list(shared.values()), 1))
        return Encoded(embeddings, self._focus(features) if explain else None)

    def _focus(self, features: list[Features]) -> np.ndarray | None:
        for number, part in enumerate(self.parts):
            grids = [tops[number].focus(features[number]) for tops in self.folds]
            if part.view == "whole" and grids[0] is not None:
                return torch.cat(grids).mean(0).cpu().numpy()
        return None

    def _features(self, pixels: np.ndarray, mask: np.ndarray | None) -> list[Features]:
        if self.spec.needs_mask:
            if mask is None:
                raise BusError("This model needs the lesion's mask. Give one for the scan.")
            if mask.shape != pixels.shape or not mask.any():
                raise BusError("The mask is empty, or not of the scan's size. Give a mask that outlines the lesion.")
        trunks = {}
        for backbone, weights, view in {(part.backbone, part.weights, part.view) for part in self.parts}:
            prepared = torch.from_numpy(VIEWS[view](pixels, mask))[None].to(device())
            with mixed_precision():
                output = self.encoders[backbone, weights].trunk(prepared)
            trunks[backbone, weights, view] = {name: values.float() for name, values in output.items()}
        return [trunks[part.backbone, part.weights, part.view] for part in self.parts]

    def _load(self, state: dict[str, Tensor]) -> list:
        tops = []
        for number, part in enumerate(self.parts):
            tops.append(TOPS[part.mode](self.encoders[part.backbone, part.weights]).to(device()).eval())
            tops[-1].restore(with_prefix(state, f"encoder-{number}."))
        return tops


def with_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def store_weights(encoder: EncoderSpec, folder: Path) -> EncoderSpec:
    """Copy the pretrained weights in, and forget where on this machine they came from."""
    parts = []
    for part in encoder.parts:
        if part.weights and not (file := folder / backbone_file(part.weights)).exists():
            model = build_encoder(part.backbone, exact_weights(part.backbone, part.weights)).get_submodule("model")
            file.write_bytes(save({name: value.contiguous() for name, value in model.state_dict().items()}))
        backbone = part.backbone.model_copy(update={"file": Path(part.backbone.file).name})
        parts.append(part.model_copy(update={"backbone": backbone}))
    return encoder.model_copy(update={"parts": tuple(parts)})


def backbone_file(weights: str) -> str:
    return f"backbone-{weights[:12]}.safetensors"
