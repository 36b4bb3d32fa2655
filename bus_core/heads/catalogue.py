"""The heads that have a name, and their settings. Importing this loads no deep-learning library."""

from typing import Literal, NamedTuple

from pydantic import Field

from bus_core.config import Context, Range, Space, StopOn
from bus_core.utils.strict import Strict


class Settings(Strict):
    """Every setting of every head. A head accepts those that its `Kind` lists."""

    graph: Literal["cosine", "spearman"] | None = None
    """Cosine links each scan to its `k` nearest; Spearman links pairs that reach `threshold`."""
    k: int = Field(7, ge=1)
    threshold: float | None = Field(None, ge=-1, le=1)
    scaled: bool = True
    """Whether similarity is measured on z-scored features. The network always gets z-scored ones."""
    edge_filter: Literal["none", "train", "leak"] = "none"
    width: int = Field(256, ge=1, le=4096)
    layers: int = Field(3, ge=1, le=16)
    activation: Literal["elu", "relu", "tanh"] = "elu"
    combination: Literal["concat", "convlstm"] = "convlstm"
    dropout: float = Field(0.5, ge=0, lt=1)
    edge_dropout: float = Field(0.2, ge=0, lt=1)
    optimiser: Literal["adam", "nadam", "rmsprop"] = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    weight_decay: float = Field(1e-4, ge=0)
    batch_size: int | None = Field(None, ge=1)
    """Labelled scans for each step; all of them if not given."""
    epochs: int = Field(125, ge=1)
    patience: int = Field(50, ge=1)
    stop_on: StopOn = "auc"
    balance: Literal["none", "sources"] = "none"


class Kind(NamedTuple):
    module: str
    description: str
    settings: tuple[str, ...]
    defaults: Settings = Settings()
    contexts: tuple[Context, ...] = ("single",)
    space: Space | None = None
    """What `bus tune` searches."""


_GRAPH = ("graph", "k", "threshold", "scaled", "edge_filter")
_TRAINING = (
    "width",
    "dropout",
    "optimiser",
    "learning_rate",
    "weight_decay",
    "batch_size",
    "epochs",
    "patience",
    "stop_on",
)

HEADS = {
    "gcn": Kind(
        "gcn",
        "one graph convolution and a linear layer",
        (*_GRAPH, *_TRAINING, "edge_dropout"),
        Settings(graph="cosine"),
        ("split", "single"),
        {
            "k": Range(low=1, high=30, log=True),
            "width": Range(low=32, high=512, log=True),
            "dropout": Range(low=0.0, high=0.8),
            "edge_dropout": Range(low=0.0, high=0.6),
            "learning_rate": Range(low=1e-4, high=1e-2, log=True),
            "weight_decay": Range(low=1e-6, high=1e-1, log=True),
        },
    ),
    "ffn-gnn": Kind(
        "ffn_gnn",
        "feed-forward blocks with skip connections around graph layers",
        (*_GRAPH, *_TRAINING, "layers", "activation", "combination"),
        Settings(
            graph="spearman",
            threshold=0.95,
            scaled=False,
            width=64,
            dropout=0.3,
            optimiser="nadam",
            learning_rate=0.01,
            weight_decay=0,
            batch_size=128,
            epochs=100,
            patience=100,
        ),
        ("joint", "single"),
        {
            "width": Range(low=16, high=128, log=True),
            "dropout": Range(low=0.1, high=0.5),
            "learning_rate": Range(low=1e-3, high=5e-2, log=True),
            "batch_size": Range(low=64, high=512, log=True),
        },
    ),
    "gated-gnn": Kind(
        "gated_gnn",
        "a linear probe whose score is mixed with its neighbours' by a learned gate",
        ("k", "balance"),
        Settings(graph="cosine"),
        space={"k": Range(low=1, high=30, log=True)},
    ),
    "linear": Kind("linear", "logistic regression with the penalty chosen on validation scans", ("balance",)),
    "mlp": Kind("mlp", "the GCN's layers without a graph", _TRAINING),
    "knn": Kind("knn", "the share of malignant scans among the nearest training scans", ("k",)),
}
