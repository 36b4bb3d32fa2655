"""The one forward path of a part. Training, prediction and the estimate of disk space all take it."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bus_core.cache.arrays import Arrays
from bus_core.encoders.networks.base import Features
from bus_core.encoders.networks.cpu import quick_linear_layers
from bus_core.encoders.networks.tuned import TunedBlocks
from bus_core.encoders.parts import Part
from bus_core.encoders.readouts.base import Readout
from bus_core.heads.training import trained_state
from bus_core.runtime import Device
from bus_core.segmentation import finder as finders
from bus_core.segmentation import lesion_check
from bus_core.segmentation.finder import Finder, Patches


class Output(NamedTuple):
    """What a part gives for a batch of scans, on the CPU. What it does not give is empty."""

    embeddings: Tensor
    """Shape (scans, variants, width)."""
    lesion: Tensor = torch.zeros(0)
    """The finder's probability of lesion over the whole scan, of shape (scans, side, side)."""
    evidence: Tensor = torch.zeros(0)
    """A row for each scan, from which `lesion_check` tells whether there is a lesion."""
    scan_tokens: Tensor = torch.zeros(0)
    """Shape (scans, width): the whole scan's mean token in the deepest layers that are read, for `familiarity`."""


class Pipeline:
    """A trunk that all folds share, then one fold's tuned blocks and lesion finder, if any, and its readout."""

    def __init__(self, part: Part, network: Any, device: Device) -> None:
        """The finder and the readout start untrained. `network` is the part's `Network`, already on `device`."""
        self.network, self.device, kind = network, device, part.readout_kind
        self.readout: Readout = resolve_name(f"bus_core.encoders.readouts.{kind.readout}")(network)
        self.readout.to(device.name).eval()
        self.reads_patches = kind.reads_patches
        self.check: Tensor | None = None
        """The weights of the lesion check, if the fold had normal scans to learn from."""
        self.blocks = TunedBlocks(network, part.adapter_rank).eval() if part.blueprint.tuned else None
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
    def advance(self, features: Features) -> Features:
        """The trunk's output after this fold's tuned blocks."""
        if not self.blocks:
            return features
        with self.device.autocast(), quick_linear_layers():
            advanced = self.blocks(features)
        return {name: values.float() for name, values in advanced.items()} | {"frame": features["frame"]}

    def embed(self, variants: list[Features], lesion: Tensor | None = None) -> Output:
        """`variants` has the features of each variant of a batch. A given `lesion` replaces the finder's masks."""
        return self.read(list(map(self.advance, variants)), lesion)

    @torch.no_grad()
    def read(self, variants: list[Features], lesion: Tensor | None = None) -> Output:
        """`embed`, for features that have been advanced."""
        if not self.finder:
            return Output(torch.stack(list(map(self.readout, variants)), 1).cpu())
        patches = list(map(self.patches, variants))

        def pooled(masks: Tensor) -> Tensor:
            inputs = ({"grid": own.grid, "lesion": own.covered_by(masks)} for own in patches)
            return torch.stack([self.readout(a | b) for a, b in zip(variants, inputs, strict=True)], 1).cpu()

        lesion = self.finder.find(patches) if lesion is None else lesion.to(self.device.name)
        if not self.reads_patches:
            return Output(pooled(lesion), lesion.cpu())
        embeddings, peaks = pooled(lesion), lesion_check.peaks(lesion).cpu()
        evidence = torch.cat([embeddings.mean(1), peaks.logit(1e-4)[:, None]], 1)
        tokens = torch.stack([features["patches"][:, -1].mean((1, 2)) for features in variants]).mean(0)
        return Output(embeddings, lesion.cpu(), evidence, tokens.cpu())

    def learned(self) -> dict[str, Tensor]:
        finder = self.finder.state_dict(prefix="finder.") if self.finder else {}
        blocks = trained_state(self.blocks.network.model, "blocks.") if self.blocks else {}
        return blocks | self.readout.learned() | finder | ({} if self.check is None else {"check.weights": self.check})

    def restore(self, learned: dict[str, Tensor]) -> None:
        self.readout.restore(learned)
        self.check = learned.get("check.weights")
        if self.blocks:
            model = self.blocks.network.model
            model.load_state_dict({name: learned[f"blocks.{name}"] for name in trained_state(model)}, strict=False)
        if self.finder:
            self.finder.load_state_dict(with_prefix(learned, "finder."))


def with_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
