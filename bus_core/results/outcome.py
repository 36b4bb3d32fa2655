"""What a job leaves behind."""

import re
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bus_core.cache.arrays import Arrays
from bus_core.cache.files import digest

RowType = TypeVar("RowType")


@dataclass
class Outcome:
    rows: list[Any] = field(default_factory=list)
    """Rows of the types in `results.rows.JOB_TABLES`."""
    arrays: dict[str, Arrays] = field(default_factory=dict)
    """Embeddings, graphs and weights, by the name of their artifact."""
    metrics: dict[str, float] = field(default_factory=dict)
    found: Arrays = field(default_factory=dict)
    """The found lesion of each test scan, by scan id, as a uint8 grid over the scan. It stays on this machine."""
    maps: Arrays = field(default_factory=dict)
    """Class maps of test scans, by `map_key`. They stay on this machine too."""
    failures: dict[str, Exception] = field(default_factory=dict)
    """The error of each head that failed, by the head's name."""

    def include(self, other: "Outcome") -> None:
        self.rows += other.rows
        self.arrays |= other.arrays
        self.metrics |= other.metrics

    def of(self, kind: type[RowType]) -> list[RowType]:
        return [row for row in self.rows if isinstance(row, kind)]


def map_key(head: str, scan: str, label: int) -> str:
    """The name of the map that shows where a scan speaks for this class, according to this head."""
    return f"{scan} {label} {head}"


def slug(head: str) -> str:
    """A head's name as a file name or a metric's key."""
    safe = re.sub(r"[^a-z0-9.-]+", "-", head).strip(".")[:60]
    return safe if safe == head else f"{safe}-{digest(head)[:6]}"
