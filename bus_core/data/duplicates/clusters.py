"""Connected components."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

from scipy.cluster.hierarchy import DisjointSet

T = TypeVar("T", bound=Hashable)


def clusters(items: Iterable[T], pairs: Iterable[tuple[T, T]]) -> list[list[T]]:
    """The items that belong together, in their given order. A pair may link them through something else.

    >>> clusters("abcd", [("a", "x"), ("x", "c")])
    [['a', 'c'], ['b'], ['d']]
    """
    items = list(items)
    sets = DisjointSet(items)
    for one, other in pairs:
        sets.add(one)
        sets.add(other)
        sets.merge(one, other)
    members: dict[T, list[T]] = {}
    for item in items:
        members.setdefault(sets[item], []).append(item)
    return list(members.values())
