"""The stored settings of a head."""

from typing import Any

_GRAPH = ("graph", "threshold", "scaled", "edge_filter", "edge_dropout")
_FFN = ("layers", "activation", "combination")
_NETWORK = ("width", "dropout", "optimiser", "learning_rate", "weight_decay", "batch_size", "epochs", "patience")
_UNUSED_IN_FORMAT_1 = {
    "gcn": _FFN,
    "ffn-gnn": ("edge_dropout",),
    "mlp": ("k", *_GRAPH, *_FFN),
    "linear": ("k", *_GRAPH, *_FFN, *_NETWORK),
    "gated-gnn": (*_GRAPH, *_FFN, *_NETWORK),
    "knn": (*_GRAPH, *_FFN, *_NETWORK),
}


def upgrade_head_settings(kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored the settings of all heads for each one, and always chose the epoch by accuracy.

    >>> upgrade_head_settings("mlp", {"k": 7, "epochs": 9})
    {'stop_on': 'accuracy', 'epochs': 9}
    """
    if kind not in _UNUSED_IN_FORMAT_1:
        return settings
    used = {name: value for name, value in settings.items() if name not in _UNUSED_IN_FORMAT_1[kind]}
    return {"stop_on": "accuracy"} | used if "epochs" in used else used
