"""The parts that an encoder's name stands for. Their fields are declared in `formats/encoder.py`.

Each part takes the same path: its inputs, a network, perhaps a lesion finder, and a readout. Importing this module
loads no deep-learning library, so a finished study is planned quickly.
"""

from abc import ABC, abstractmethod
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, Self

from bus_core.cache.bucket import Bucket
from bus_core.encoders.catalogue import COLUMN, HANDCRAFTED, READOUTS, ReadoutKind
from bus_core.encoders.inputs.pictures import CHOICES, VARIANTS, VIEWS
from bus_core.encoders.inputs.sheets import ColumnInput, TableInput
from bus_core.encoders.inputs.steps import OUTLINE, Input, Measurement, Picture
from bus_core.encoders.weights.files import exact_weights, share_weights, stored_weights
from bus_core.errors import BusError
from bus_core.formats import encoder as schema
from bus_core.utils.plugins import is_importable
from bus_core.utils.text import series


class Blueprint(NamedTuple):
    """All that a network's output depends on besides its input. Parts with equal blueprints share one network."""

    network: str
    """`module:Class`, within `networks/`."""
    arguments: tuple[Any, ...] = ()
    weights: str = ""
    tuned: int = 0
    """How many blocks of the trunk each fold trains."""

    @property
    def is_plain_transformer(self) -> bool:
        return self.network.startswith("vit:")

    def build(self, file: Path | None) -> Any:
        """The `Network` in eval mode, with the weights of `file`."""
        network = resolve_name(f"bus_core.encoders.networks.{self.network}")(file, *self.arguments).eval()
        if self.tuned:
            network.tune_last(self.tuned)
        return network


PASS_THROUGH = Blueprint("base:Network")
NETWORKS = {"cnn": "cnn:Cnn", "vit": "vit:Vit", "staged": "staged:StagedNetwork"}
"""The class that runs each family."""
ALL_BLOCKS = 999


class Part(ABC):
    """The defaults describe a part whose input is already its embedding."""

    @property
    @abstractmethod
    def inputs(self) -> list[Input]:
        """One for each variant of a scan."""

    @abstractmethod
    def describe(self) -> str: ...

    @property
    def title(self) -> str:
        """A short name for messages of progress."""
        return self.inputs[0].name

    @property
    def blueprint(self) -> Blueprint:
        return PASS_THROUGH

    @property
    def readout_kind(self) -> ReadoutKind:
        return READOUTS["frozen"]

    @property
    def learns(self) -> bool:
        return self.readout_kind.learns

    @property
    def has_ready_finder(self) -> bool:
        return False

    @property
    def adapter_rank(self) -> int:
        return 0

    @property
    def trunks(self) -> list[Self]:
        """The parts whose cached trunks it reads: itself, and then any other on which its finder is first fitted."""
        return [self]

    @property
    def checks_lesion(self) -> bool:
        """Whether it learns from normal scans, where the data has them, if a scan shows a lesion."""
        return self.readout_kind.reads_patches

    @property
    def training_inputs(self) -> list[Input]:
        return [*self.inputs, OUTLINE] if self.readout_kind.finder else self.inputs

    @property
    def sections(self) -> int:
        """Its embedding has this many sections of equal length, which the linear head fits apart."""
        return 1

    @property
    def columns(self) -> list[str]:
        return [step.source for step in self.inputs if isinstance(step, ColumnInput)]

    def weights_file(self, bucket: Bucket | None = None) -> Path | None:
        """The pretrained weights that the study recorded."""
        return None

    def weights_in(self, folder: Path) -> Path | None:
        """The pretrained weights of the model in this folder."""
        return stored_weights(folder, self.blueprint.weights)

    def share_weights(self, bucket: Bucket) -> None:
        if file := self.weights_file():
            share_weights(file, self.blueprint.weights, bucket)

    def export(self, folder: Path) -> Self:
        """Copy its pretrained weights into a model's folder, or refuse a part that cannot encode a new scan."""
        return self


class PicturePart(schema.PictureSchema, Part):
    @property
    def inputs(self) -> list[Input]:
        """An altered variant's side is a whole number of patches."""
        patch = self.backbone.patch if isinstance(self, NetworkPart) else 16
        sides = [self.size if v.scale == 1 else round(self.size * v.scale / patch) * patch for v in VARIANTS]
        return [Picture(self.view, number, sides[number]) for number in CHOICES[self.variants]]

    def _describe_input(self, more: str = "") -> str:
        text = f"input: {VIEWS[self.view].description}, resized to {self.size} x {self.size} pixels{more}"
        if self.variants > 1:
            changes = "; ".join(VARIANTS[number].description for number in CHOICES[self.variants])
            text += f"; {self.variants} variants of each scan are trained on and averaged at prediction: {changes}"
        return text


class NetworkPart(schema.NetworkSchema, PicturePart):
    """A network of the catalogue, of timm or of a checkpoint."""

    @property
    def title(self) -> str:
        return self.backbone.architecture

    @property
    def readout_kind(self) -> ReadoutKind:
        return READOUTS[self.readout]._replace(uses_labels=True) if self.blocks else READOUTS[self.readout]

    @property
    def has_ready_finder(self) -> bool:
        return bool(self.ready_finder)

    @property
    def adapter_rank(self) -> int:
        return self.rank

    @property
    def trunks(self) -> list[Self]:
        has_other = self.blocks and self.readout_kind.finder
        return [self, self.model_copy(update={"blocks": 0, "rank": 0})] if has_other else [self]

    @property
    def blueprint(self) -> Blueprint:
        blocks = ALL_BLOCKS if self.blocks == "all" else self.blocks
        if self.readout_kind.reads_patches:
            return self._blueprint(*adjacent(self.layers))._replace(network="vit:PatchNetwork", tuned=blocks)
        return self._blueprint(*self.layers)._replace(tuned=max(blocks - 1, 0))  # The readout has the last block.

    @property
    def sections(self) -> int:
        return len(adjacent(self.layers)) if self.readout_kind.reads_patches else 1

    def weights_file(self, bucket: Bucket | None = None) -> Path | None:
        return exact_weights(self.backbone, self.weights, bucket) if self.weights else None

    def weights_in(self, folder: Path) -> Path | None:
        """A model that lacks the file takes it from the hub, if the backbone is pinned to a revision there."""
        file = super().weights_in(folder)
        return self.weights_file() if file and not file.exists() and self.backbone.revision else file

    def export(self, folder: Path) -> Self:
        if (file := stored_weights(folder, self.weights)) and not file.exists():
            # With all layers, so that several parts can share the file.
            file.write_bytes(self._blueprint().build(self.weights_file()).pretrained_weights())
        backbone = self.backbone.model_copy(update={"file": Path(self.backbone.file).name})
        return self.model_copy(update={"backbone": backbone})

    def describe(self) -> str:
        text = self.backbone.description
        if not self.backbone.is_pretrained:
            return f"{text} ({self._describe_input()})"
        if self.layers:
            text += f", read at {'layers' if len(self.layers) > 1 else 'layer'} {', '.join(map(str, self.layers))}"
        if self.readout_kind.reads_patches and len(self.layers) > self.sections:
            text += " (adjacent ones averaged)"
        readout = self.readout_kind.description.format(blocks=self._describe_blocks())
        if self.readout_kind.finder:
            masks = f"the masks of {series(self.backbone.saw)}" if self.ready_finder else "the training scans' masks"
            readout += f" the lesion that a small network finds, which is trained on {masks}"
        return f"{text}, {readout} ({self._describe_input(' and normalised as in pretraining')})"

    def _describe_blocks(self) -> str:
        if not self.readout_kind.uses_labels:
            return "frozen"
        if not self.blocks:
            return "with its last block and a 512-wide projection fine-tuned"
        if self.backbone.family == "vit":
            last = max(self.layers, default=self.backbone.depth)
            first = 1 if self.blocks == "all" else max(last - self.blocks + 1, 1)
            blocks = f"block {last}" if first == last else f"blocks {first} to {last}"
        elif self.blocks == "all":
            blocks = "all its blocks"
        else:
            blocks = f"its last {self.blocks} blocks (all, if it has no more)"
        adapters = f" through adapters of rank {self.rank}" if self.rank else ""
        if self.rank and not self.readout_kind.reads_patches:
            adapters += " (the last block whole)"
        return f"with {blocks} fine-tuned{adapters}"

    def _blueprint(self, *layers: object) -> Blueprint:
        own = self.backbone
        return Blueprint(NETWORKS[own.family], (own.architecture, own.mean, own.std, *layers), self.weights)


class PluginPart(schema.PluginSchema, PicturePart):
    """A user's own class."""

    @property
    def title(self) -> str:
        return self.class_name.partition("#")[0]

    @property
    def blueprint(self) -> Blueprint:
        return Blueprint("plugin:Plugin", (self.class_name, self.code), self.weights)

    def export(self, folder: Path) -> Self:
        if not is_importable(self.class_name):
            raise BusError(
                f"{self.title} is a class from a notebook or a script, which a model could not import. "
                "Put the class in a module, and run the study again."
            )
        if (file := stored_weights(folder, self.weights)) and not file.exists():
            plugin = self.blueprint.build(None)
            if not self.weights.endswith(plugin.weights_key(self.size)):
                raise BusError(
                    f"The weights of {self.class_name} have changed since the study. "
                    "Restore them, or run the study again."
                )
            file.write_bytes(plugin.pretrained_weights())
        return self

    def describe(self) -> str:
        return f"the class {self.title}, frozen ({self._describe_input()})"


class HandcraftedPart(schema.HandcraftedSchema, Part):
    @property
    def inputs(self) -> list[Input]:
        return [Measurement(self.features)]

    def describe(self) -> str:
        return HANDCRAFTED[self.features]


class TablePart(schema.TableSchema, Part):
    @property
    def inputs(self) -> list[Input]:
        return [TableInput("table", self.file)]

    def export(self, folder: Path) -> Self:
        raise BusError(
            f"The embeddings in {Path(self.file).name} cannot score a new scan, so this encoder cannot be promoted. "
            "Choose another encoder, or give the network that made them as `--encoder package.module:Class`."
        )

    def describe(self) -> str:
        return f"the embeddings in {Path(self.file).name}, as given"


class ColumnPart(schema.ColumnSchema, Part):
    @property
    def inputs(self) -> list[Input]:
        return [ColumnInput("column", self.header)]

    @property
    def readout_kind(self) -> ReadoutKind:
        return COLUMN

    def describe(self) -> str:
        return (
            f"the sheet's column {self.header} (numbers are standardised and gaps get the median; categories are "
            "one-hot encoded and gaps get their frequencies; all from the training scans alone)"
        )


class EncoderSpec(schema.EncoderSchema):
    """An encoder joins the embeddings of one or more parts.

    >>> spec = EncoderSpec(name="clinical+age", parts=[HandcraftedPart(features="clinical"), ColumnPart(header="age")])
    >>> spec.needs_mask, spec.columns
    (True, ('age',))
    """

    parts: tuple[NetworkPart | PluginPart | HandcraftedPart | TablePart | ColumnPart, ...]

    @property
    def inputs(self) -> list[Input]:
        """All that a study must prepare for it."""
        return [step for part in self.parts for step in part.training_inputs]

    @property
    def needs_mask(self) -> bool:
        """Whether scoring a scan takes its mask."""
        return any(part.inputs[0].needs_mask for part in self.parts)

    @property
    def finds_lesion(self) -> bool:
        """Whether it finds the lesion in a new scan, and so gives an outline and takes a box."""
        return any(part.readout_kind.finder for part in self.parts)

    @property
    def learns_from_masks(self) -> bool:
        return any(part.readout_kind.finder and not part.has_ready_finder for part in self.parts)

    @property
    def is_fine_tuned(self) -> bool:
        """Whether its embeddings depend on the training labels."""
        return any(part.readout_kind.uses_labels for part in self.parts)

    @property
    def columns(self) -> tuple[str, ...]:
        """The headers of the sheet's columns that are inputs."""
        return tuple(header for part in self.parts for header in part.columns)

    @property
    def backbones(self) -> list[schema.Backbone]:
        """Its pretrained networks, each once."""
        return list(dict.fromkeys(p.backbone for p in self.parts if isinstance(p, NetworkPart) and p.weights))

    def describe(self) -> str:
        """For the methods of a manuscript: the networks, what is trained, and the preprocessing."""
        return "; joined with ".join(part.describe() for part in self.parts)

    def export(self, folder: Path) -> Self:
        """Copy the pretrained weights into a model's folder. Returns the encoder without any path of this machine."""
        return self.model_copy(update={"parts": tuple(part.export(folder) for part in self.parts)})


def adjacent(layers: tuple[int, ...]) -> list[tuple[int, ...]]:
    """
    >>> adjacent((5, 6, 8, 9, 12))
    [(5, 6), (8, 9), (12,)]
    """
    groups = groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0])
    return [tuple(layer for _, layer in group) for _, group in groups]
