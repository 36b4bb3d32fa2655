"""Heads classify embeddings. A head of your own needs these names; see docs/how-to/your-own-method.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bus_core.config import Range
from bus_core.heads.settings import GraphSettings, Settings, TrainingSettings

if TYPE_CHECKING:
    from bus_core.heads.base import GraphBatch, Head, TrainingData
    from bus_core.heads.checks import check_head

__all__ = ["GraphBatch", "GraphSettings", "Head", "Range", "Settings", "TrainingData", "TrainingSettings", "check_head"]


def __getattr__(name: str) -> Any:
    """The other names import PyTorch, which takes seconds, so they are loaded on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'checks' if name == 'check_head' else 'base'}"), name)
