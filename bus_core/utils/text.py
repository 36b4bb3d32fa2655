"""Counts and lists in sentences, and text that stays text in Markdown."""

import re
from collections.abc import Iterable

_MARKDOWN = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {mark: "\\" + mark for mark in "\\`*_[]|~$#^@"})


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def series(items: Iterable[object], most: int = 6) -> str:
    """`a, b and c`; a long list ends in `and 12 more`."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def markdown_text(text: str, keep_code: bool = False) -> str:
    r"""One line that Markdown shows as it is. With `keep_code`, our own commands in backticks are shown as code.

    >>> print(markdown_text("Run `bus adapt` on my_scans.", keep_code=True))
    Run `bus adapt` on my\_scans.
    """
    line = " ".join(text.split())
    pieces = re.split(r"(`[a-z][a-z -]*`)", line) if keep_code else [line]
    pieces[::2] = [piece.translate(_MARKDOWN) for piece in pieces[::2]]
    return "".join(pieces)
