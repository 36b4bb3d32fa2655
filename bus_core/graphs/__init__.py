"""Graphs over scans. A graph of your own needs `GraphBuilder` and `Nodes`; see docs/how-to/your-own-method.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bus_core.graphs.builders import GraphBuilder, Nodes

__all__ = ["GraphBuilder", "Nodes"]


def __getattr__(name: str) -> Any:
    """Both names import PyTorch, which takes seconds, so they are loaded on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.builders"), name)
