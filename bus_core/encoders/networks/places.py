"""How a final block shows the activations of each place to a class map. Threads do not see each other's."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_watched: ContextVar[list[Tensor] | None] = ContextVar("watched", default=None)


def places(activations: Tensor) -> Tensor:
    """Marks activations of shape (scans, rows, columns, width), or tokens whose patches come last."""
    if (watched := _watched.get()) is None:
        return activations
    torch.set_grad_enabled(True)  # Only what follows is differentiated. `watching_places` ends this.
    watched.append(activations.clone().requires_grad_())
    return watched[-1]


@contextmanager
def watching_places() -> Iterator[list[Tensor]]:
    """Collects the marked activations. A block's output can be differentiated with respect to them."""
    token = _watched.set(watched := list[Tensor]())
    try:
        with torch.no_grad():
            yield watched
    finally:
        _watched.reset(token)
