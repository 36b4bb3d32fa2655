"""A complete description of an encoder, as studies and models store it."""

from itertools import groupby
from typing import Literal

from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest, library_versions
from bus_core.encoders.catalogue import Backbone
from bus_core.encoders.device import describe_device
from bus_core.encoders.preprocessing import SIZE, Preprocessing
from bus_core.encoders.variants import CHOICES, VARIANTS
from bus_core.utils.strict import Strict

Mode = Literal["tuned", "frozen", "lesion", "found", "column"]

_FINDER = "a small network finds, which is trained on the training scans' masks"
_MODES = {
    "tuned": "with its last block and a 512-wide projection fine-tuned",
    "frozen": "frozen",
    "lesion": f"frozen, joined with the mean token inside and around the lesion that {_FINDER}",
    "found": f"frozen, with its tokens averaged inside, around and on the rim of the lesion that {_FINDER}",
}
_PICTURES = {
    "whole": "the whole scan in grey",
    "clean": "the scan in grey, with burnt-in marks erased and black margins removed",
    "crop": "a grey crop around the outlined lesion, with a margin of a quarter of its size",
    "shape": "the outlined lesion's silhouette, with a margin of a quarter of its size",
}


def adjacent(layers: tuple[int, ...]) -> list[list[int]]:
    """
    >>> adjacent((5, 6, 8, 9, 12))
    [[5, 6], [8, 9], [12]]
    """
    groups = groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0])
    return [[layer for _, layer in group] for _, group in groups]


class Part(Strict):
    """One backbone with its preprocessing. An encoder joins the embeddings of one or more parts."""

    backbone: Backbone
    mode: Mode
    view: str
    """The name of its preprocessing."""
    weights: str
    """The SHA-256 of the pretrained weights, if there are any; for a plug-in, the key of its code and weights."""
    layers: tuple[int, ...] = ()
    """The layers of a vision transformer that are read, counted from 1. The trunk stops at the deepest."""
    size: int = SIZE
    variants: int = 1
    source: str = ""
    """The table's file, or the column's header."""

    @property
    def finds_lesion(self) -> bool:
        return self.mode in ("lesion", "found")

    @property
    def sections(self) -> int:
        """Its embedding has this many sections of equal length, which the linear probe fits apart."""
        return len(adjacent(self.layers)) if self.mode == "found" else 1

    @property
    def module(self) -> str:
        """The module of this package that builds the encoder."""
        return "patches" if self.mode == "found" else self.backbone.family

    @property
    def inputs(self) -> list[Preprocessing]:
        """One for each variant. An altered variant's side is a whole number of patches."""
        patch = self.backbone.patch
        sides = [self.size if v.scale == 1 else round(self.size * v.scale / patch) * patch for v in VARIANTS]
        return [Preprocessing(self.view, number, sides[number], self.source) for number in CHOICES[self.variants]]

    @property
    def training_inputs(self) -> list[Preprocessing]:
        return [*self.inputs, Preprocessing("outline")] if self.finds_lesion else self.inputs

    @property
    def trunk_keys(self) -> list[str]:
        """For each variant, a key of all that the trunk's output depends on besides the scan."""
        backbone, versions = self.backbone, library_versions()
        code = code_digest(*(f"encoders/{name}.py" for name in ("base", "checkpoint*", backbone.family, self.module)))
        network = [backbone.architecture, backbone.mean, backbone.std, self.weights, self.layers, code]
        machine = [] if backbone.family == "measured" else [versions["torch"], versions["timm"], describe_device()]
        return [digest(network, machine, step.folder, step.source) for step in self.inputs]

    @property
    def trunk_key(self) -> str:
        return digest(self.trunk_keys)

    def describe(self) -> str:
        backbone = self.backbone
        if backbone.family == "measured":
            return backbone.description
        text = backbone.description
        if self.layers:
            text += f", read at layer{'s' * (len(self.layers) > 1)} {', '.join(map(str, self.layers))}"
        if self.mode == "found" and len(self.layers) > self.sections:
            text += " (adjacent ones averaged)"
        if backbone.family != "cnn":
            text += f", {_MODES[self.mode]}"
        text += f" (input: {_PICTURES[self.view]}, resized to {self.size} x {self.size} pixels"
        if backbone.is_pretrained:
            text += " and normalised as in pretraining"
        if self.variants > 1:
            changes = "; ".join(VARIANTS[number].description for number in CHOICES[self.variants])
            text += f"; {self.variants} variants of each scan are trained on and averaged at prediction: {changes}"
        return text + ")"


class EncoderSpec(Strict):
    name: str
    parts: tuple[Part, ...]

    @property
    def needs_mask(self) -> bool:
        """Whether scoring a scan takes its mask."""
        return any(part.inputs[0].needs_mask for part in self.parts)

    @property
    def finds_lesion(self) -> bool:
        """Whether it finds the lesion in a new scan, and so gives an outline and takes a box."""
        return any(part.finds_lesion for part in self.parts)

    @property
    def columns(self) -> tuple[str, ...]:
        """The headers of the sheet's columns that are inputs."""
        return tuple(part.source for part in self.parts if part.mode == "column")

    def describe(self) -> str:
        """For the methods of a manuscript: the networks, what is trained, and the preprocessing."""
        return "; joined with ".join(part.describe() for part in self.parts)
