"""Graphs over scans. The limit on their size is here, so that a study can check it without loading PyTorch."""

from bus_core.errors import BusError

MAX_EDGES = 10_000_000


def check_edge_count(count: int) -> None:
    if count > MAX_EDGES:
        raise BusError(
            f"The graph would have {count:,} edges, and the limit is {MAX_EDGES:,}. "
            "Raise the head's `threshold`, or set its `graph` to cosine."
        )
