"""Text and tables as Markdown, with every name kept as plain text."""

from collections.abc import Iterable

from bus_core.reporting.tables import Table

ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {mark: "\\" + mark for mark in "\\`*_[]|~$#^@"})


def markdown_text(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)


def markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(markdown_text, cells))} |\n"


def to_markdown(table: Table) -> str:
    header = [column.title for column in table.columns]
    rule = ["--:" if column.numeric else ":--" for column in table.columns]
    body = [[f"{text} ({aside})" if aside else text for text, aside in row] for row in table.rows]
    rows = "".join(map(markdown_row, [header, rule, *body]))
    return f"**{markdown_text(table.title)}.** {markdown_text(table.legend)}\n\n{rows}"
