"""The one forward path of a part. Training, prediction and the estimate of disk space all take it."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from bus_core.cache.arrays import Arrays
from bus_core.encoders.networks.base import Features
from bus_core.encoders.parts import Part
from bus_core.encoders.readouts.base import Readout
from bus_core.runtime import Device
from bus_core.segmentation import finder as finders
from bus_core.segmentation.finder import Finder, Patches


class Pipeline:
    """A network, which all folds share, then one fold's lesion finder if the part has one, then one fold's readout."""

    def __init__(self, part: Part, network: Any, device: Device) -> None:
        """The finder and the readout start untrained. `network` is the part's `Network`, already on `device`."""
        self.network, self.device, kind = network, device, part.readout_kind
        self.readout: Readout = resolve_name(f"bus_core.encoders.readouts.{kind.readout}")(network)
        self.readout.to(device.name).eval()
        self.finder: Finder | None = None
        if kind.finder:
            self.finder = getattr(finders, kind.finder)(network.token_width, network.grid_side).to(device.name)

    def extract(self, inputs: Arrays) -> Features:
        """The trunk's output for one variant of one preprocessed scan, as a study reads it from its cache."""
        features = self.network.extract({name: values[None] for name, values in inputs.items()}, self.device)
        return {name: values.float() for name, values in features.items()}

    def patches(self, features: Features) -> Patches:
        return Patches(self.network.patch_grid(features), features["frame"])

    @torch.no_grad()
    def embed(self, variants: list[Features], lesion: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Embeddings of shape (variants, scans, width) and, with a finder, masks of shape (scans, side, side).

        `variants` has the features of each variant of a batch. A given `lesion` replaces the finder's masks.
        """
        if self.finder:
            patches = list(map(self.patches, variants))
            lesion = self.finder.find(patches) if lesion is None else lesion.to(self.device.name)
            variants = [
                features | {"grid": own.grid, "lesion": own.covered_by(lesion)}
                for features, own in zip(variants, patches, strict=True)
            ]
        return torch.stack(list(map(self.readout, variants))).cpu(), None if lesion is None else lesion.cpu()

    def learned(self) -> dict[str, Tensor]:
        return self.readout.learned() | (self.finder.state_dict(prefix="finder.") if self.finder else {})

    def restore(self, learned: dict[str, Tensor]) -> None:
        self.readout.restore(learned)
        if self.finder:
            self.finder.load_state_dict(with_prefix(learned, "finder."))


def with_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
