"""Progress and remarks, all on standard error."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_listeners: list[Callable[[str], None]] = []


def say(message: str, public: bool = False) -> None:
    """Print a remark. Mark it `public` only if it can hold no scan's file name, patient id, date or age."""
    console.print(message, soft_wrap=True)
    if public:
        for listener in set(_listeners):
            listener(message)


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Also give the public remarks to `listener`, which may store them on a server."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items under a bar that shows the time left."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as progress:
        yield from progress.track(items, total=total, description=description)
