"""What a job leaves behind."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from bus_core.cache import digest
from bus_core.shelf import Arrays


@dataclass
class Outcome:
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    """Rows for the tables of a `Comparison`, without the columns `encoder` and `fold`."""
    arrays: dict[str, Arrays] = field(default_factory=dict)
    """Embeddings, graphs and weights, by the name of their artifact."""
    metrics: dict[str, float] = field(default_factory=dict)


def slug(head: str) -> str:
    """A head's name as a file name or a metric's key."""
    safe = re.sub(r"[^a-z0-9.-]+", "-", head).strip(".")[:60]
    return safe if safe == head else f"{safe}-{digest(head)[:6]}"
