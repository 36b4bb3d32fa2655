"""Finds a head by its name. For the built-in heads, this loads no deep-learning library."""

import re
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from bus_core.config import Context, Range, Space
from bus_core.errors import BusError
from bus_core.heads.settings import (
    GRAPH_SETTINGS,
    EstimatorSettings,
    GraphSettings,
    NeighbourSettings,
    Settings,
    TrainingSettings,
)
from bus_core.utils.plugins import is_importable, is_plugin, load_class, short_name


class MlpSettings(TrainingSettings):
    width: int = Field(256, ge=1, le=4096)
    dropout: float = Field(0.5, ge=0, lt=1)


class GcnSettings(MlpSettings, GraphSettings):
    edge_dropout: float = Field(0.2, ge=0, lt=1)

    contexts: ClassVar[tuple[Context, ...]] = ("split", "single")
    space: ClassVar[Space] = {
        "k": Range(low=1, high=30, log=True),
        "width": Range(low=32, high=512, log=True),
        "dropout": Range(low=0.0, high=0.8),
        "edge_dropout": Range(low=0.0, high=0.6),
        "learning_rate": Range(low=1e-4, high=1e-2, log=True),
        "weight_decay": Range(low=1e-6, high=1e-1, log=True),
    }


class FfnGnnSettings(TrainingSettings, GraphSettings):
    graph: str = "spearman"
    threshold: float | None = Field(0.95, ge=-1, le=1)
    scaled: bool = False
    width: int = Field(64, ge=1, le=4096)
    layers: int = Field(3, ge=1, le=16)
    activation: Literal["elu", "relu", "tanh"] = "elu"
    combination: Literal["concat", "convlstm"] = "convlstm"
    dropout: float = Field(0.3, ge=0, lt=1)
    optimiser: Literal["adam", "nadam", "rmsprop"] = "nadam"
    learning_rate: float = Field(0.01, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    batch_size: int | None = Field(128, ge=1)
    epochs: int = Field(100, ge=1)
    patience: int = Field(100, ge=1)

    contexts: ClassVar[tuple[Context, ...]] = ("joint", "single")
    space: ClassVar[Space] = {
        "width": Range(low=16, high=128, log=True),
        "dropout": Range(low=0.1, high=0.5),
        "learning_rate": Range(low=1e-3, high=5e-2, log=True),
        "batch_size": Range(low=64, high=512, log=True),
    }


class LinearSettings(Settings):
    balance: Literal["none", "sources"] = "none"
    """`sources` gives each class of each source the same total weight."""
    inverse_penalty: float | None = Field(None, gt=0)
    """scikit-learn's C. If not given, it is chosen on validation scans."""


class GatedGnnSettings(LinearSettings, NeighbourSettings):
    space: ClassVar[Space] = {"k": Range(low=1, high=30, log=True)}

    def graph_settings(self) -> GraphSettings:
        return GraphSettings(k=self.k)


class PropagationSettings(GraphSettings):
    alpha: float | None = Field(None, gt=0, lt=1)
    """The neighbours' share in each step. If not given, it is chosen on validation scans."""
    steps: int = Field(20, ge=1, le=1000)

    contexts: ClassVar[tuple[Context, ...]] = ("joint", "single")
    space: ClassVar[Space] = {"k": Range(low=1, high=30, log=True)}


class CorrectAndSmoothSettings(LinearSettings, PropagationSettings):
    pass


class HeadKind(NamedTuple):
    path: str
    """The class, as `module:Class`."""
    settings: type[Settings]
    description: str


_BUILT_IN: dict[str, tuple[str, type[Settings], str]] = {
    "gcn": ("gcn:Gcn", GcnSettings, "one graph convolution and a linear layer"),
    "ffn-gnn": ("ffn_gnn:FfnGnn", FfnGnnSettings, "feed-forward blocks with skip connections around graph layers"),
    "gated-gnn": ("gated_gnn:GatedGnn", GatedGnnSettings, "a linear probe, mixed with its neighbours' vote by a gate"),
    "label-propagation": (
        "label_propagation:LabelPropagation",
        PropagationSettings,
        "the training labels, propagated over the graph",
    ),
    "correct-and-smooth": (
        "correct_and_smooth:CorrectAndSmooth",
        CorrectAndSmoothSettings,
        "a linear probe whose errors and scores are propagated over the graph",
    ),
    "linear": ("linear:Linear", LinearSettings, "logistic regression, by default with a penalty chosen on validation"),
    "mlp": ("mlp:Mlp", MlpSettings, "the GCN's layers without a graph"),
    "knn": ("knn:Knn", NeighbourSettings, "a vote of the nearest training scans"),
}
HEADS = {name: HeadKind(f"bus_core.heads.builtin.{row[0]}", *row[1:]) for name, row in _BUILT_IN.items()}


def head_kind(kind: str) -> HeadKind:
    """A built-in head, or a plug-in `package.module:Class`, whose module this imports."""
    if kind in HEADS:
        return HEADS[kind]
    if not is_plugin(kind):
        raise BusError(
            f"There is no head {kind!r}. Choose from {', '.join(HEADS)}, or name a class as `package.module:Class`."
        )
    cls: Any = load_class(kind)
    name = shown_name(kind)
    if "bus_core.heads.base" not in {base.__module__ for base in cls.__mro__}:
        if not hasattr(cls, "fit"):
            raise BusError(
                f"{name} is no head. Derive it from `bus_core.heads.Head`, or name a scikit-learn classifier."
            )
        return HeadKind(kind, EstimatorSettings, f"the classifier {name}, fitted to z-scored embeddings")
    if not (isinstance(cls.Settings, type) and issubclass(cls.Settings, Settings)):
        raise BusError(
            f"{name}.Settings must derive from Settings, TrainingSettings or GraphSettings of bus_core.heads."
        )
    summary = (cls.__doc__ or "").strip().partition("\n")[0].rstrip(".")
    summary = re.sub(r"^[A-Z](?![A-Z])", lambda first: first[0].lower(), summary)
    return HeadKind(kind, cls.Settings, f"{summary} (the plug-in {name})" if summary else f"the plug-in {name}")


def graph_class(name: str) -> Any:
    """The class of a plug-in graph, whose module this imports."""
    if not is_plugin(name):
        raise BusError(
            f"There is no graph {name!r}. Choose from {', '.join(GRAPH_SETTINGS)}, or name a `package.module:Class`."
        )
    cls = load_class(name)
    if "bus_core.graphs.builders" not in {base.__module__ for base in cls.__mro__}:
        raise BusError(f"{shown_name(name)} is no graph. Derive it from `bus_core.graphs.GraphBuilder`.")
    return cls


def shown_name(kind: str) -> str:
    """A head's name in results, if the study gives it none."""
    return kind if is_importable(kind) else short_name(kind)


def needs_training_embeddings(kind: str) -> bool:
    """Whether a trained head needs its training scans' embeddings to score a new scan.

    A scikit-learn classifier is fitted to them again, and a plug-in may read them in `batch.x`.
    """
    return kind not in HEADS or issubclass(HEADS[kind].settings, NeighbourSettings)


def stored_settings(kind: str, values: dict[str, Any]) -> Settings:
    """The settings that a run or a model recorded, checked."""
    return head_kind(kind).settings.checked(values, f"The stored settings of the head {shown_name(kind)}")
