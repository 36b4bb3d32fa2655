"""Connected components of a few links among many items."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def clusters(items: Iterable[T], links: Iterable[tuple[T, T]]) -> list[list[T]]:
    """The items that are linked, directly or through others, in their given order.

    >>> clusters("abcd", [("a", "x"), ("x", "c")])
    [['a', 'c'], ['b'], ['d']]
    """
    # Not scipy's: importing it would take longer than loading a cached cohort.
    parents: dict[T, T] = {}

    def root(item: T) -> T:
        while (parent := parents.get(item, item)) != item:
            parents[item] = parents.get(parent, parent)
            item = parent
        return item

    for one, other in links:
        parents[root(one)] = root(other)
    members: dict[T, list[T]] = {}
    for item in items:
        members.setdefault(root(item), []).append(item)
    return list(members.values())
