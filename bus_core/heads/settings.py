"""The base classes of each head's own settings. Importing this loads no deep-learning library."""

from typing import ClassVar, Literal

from pydantic import ConfigDict, Field

from bus_core.config import Context, Names, Space, StopOn
from bus_core.utils.strict import Strict

GRAPH_SETTINGS = {
    "cosine": ("k",),
    "spearman": ("threshold",),
    "mutual": ("k",),
    "random": ("k",),
    "lesion": (),
    "patient": (),
}
"""The graphs that ship, and the settings that each reads. `graphs.builders` has their code."""


class Settings(Strict):
    """A head's settings: typed fields with defaults, which a study file can set or search."""

    contexts: ClassVar[tuple[Context, ...]] = ("single",)
    """Where the head is scored, unless the study says otherwise."""
    space: ClassVar[Space] = {}
    """What `bus tune` searches."""

    def graph_settings(self) -> "GraphSettings | None":
        """How the head's graph is built; None if it gets no graph."""
        return None


class TrainingSettings(Settings):
    """The settings of a head that is trained by gradient descent."""

    optimiser: Literal["adam", "nadam", "rmsprop"] = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(1e-4, ge=0)
    batch_size: int | None = Field(None, ge=1)
    """Labelled scans for each step; all of them if not given."""
    epochs: int = Field(125, ge=1)
    patience: int = Field(50, ge=1)
    stop_on: StopOn = "auc"
    """The validation metric that chooses the epoch, and by which weak trials are pruned."""


class NeighbourSettings(Settings):
    """The settings of a head whose score draws on similar scans."""

    k: int = Field(7, ge=1)


class GraphSettings(NeighbourSettings):
    """The settings of a head that is given a graph of the scans."""

    graph: str = "cosine"
    """One of `GRAPH_SETTINGS`, or a plug-in as `package.module:Class`."""
    columns: Names = Field([])
    """Columns of the sheet that a plug-in graph is given, as opaque codes."""
    threshold: float | None = Field(None, ge=-1, le=1)
    scaled: bool = True
    """Whether similarity is measured on z-scored features. The head always gets z-scored ones."""
    edge_filter: Literal["none", "train", "leak"] = "none"

    def graph_settings(self) -> "GraphSettings":
        return self


class EstimatorSettings(Settings):
    """The arguments of a scikit-learn classifier, which checks them itself."""

    model_config = ConfigDict(extra="allow")
