"""Connected components. Not scipy's: importing it takes longer than loading a cached cohort."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Links(Generic[T]):
    """Items that are linked, directly or through others, have the same root."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def join(self, one: T, other: T) -> None:
        self._parents[self.root(one)] = self.root(other)

    def root(self, item: T) -> T:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item


def clusters(items: Iterable[T], pairs: Iterable[tuple[T, T]]) -> list[list[T]]:
    """The items that belong together, in their given order.

    >>> clusters("abcd", [("a", "x"), ("x", "c")])
    [['a', 'c'], ['b'], ['d']]
    """
    links: Links[T] = Links()
    for one, other in pairs:
        links.join(one, other)
    members: dict[T, list[T]] = {}
    for item in items:
        members.setdefault(links.root(item), []).append(item)
    return list(members.values())
