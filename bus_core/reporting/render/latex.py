"""Tables as plain booktabs in 8 pt type. A table keeps as many of its first columns as fit the page."""

import re
import textwrap
from collections.abc import Sequence

from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import MINUS
from bus_core.utils.text import series

PAGE_WIDTH, PAGE_LINES = 345, 42
"""The points in a line and the lines under a long caption, in the `article` class. Journals have larger pages."""
DIGIT, GAP, MIN_TEXT_WIDTH = 4.25, 5, 55
"""In points: the width of a digit, the space between two columns, and the narrowest column of wrapped text."""
START = r"""\smallskip\centering\fontsize{8}{9.5}\selectfont\setlength{\tabcolsep}{2.5pt}
\def\lines#1{\begin{tabular}[t]{@{}r@{}}#1\end{tabular}}
\begin{tabular*}{\linewidth}{@{\extracolsep{\fill}}"""
ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "²": " squared"}
    | {"±": r"$\pm$", "≤": r"$\leq$", "≥": r"$\geq$", MINUS: "$-$"}
    | {"[": "{[}", "*": "{*}"}  # A line break would take these two as its own arguments.
)


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(ESCAPES)).replace("\N{EN DASH}", "--")


def to_latex(table: Table) -> str:
    """One `table*` environment for each page of rows. It needs the package booktabs."""
    cells = [[Cell(column.title) for column in table.columns], *table.rows]
    rows = [[_lines(column, cell) for column, cell in zip(table.columns, row, strict=True)] for row in cells]
    widths = _widths(table.columns, rows)
    columns, left_out = table.columns[: len(widths)], [column.title for column in table.columns[len(widths) :]]
    caption = f"{table.title}. {table.legend}" + (f" Only in the CSV: {series(left_out)}." if left_out else "")
    captions = [rf"\caption{{{_paragraph(caption)}}}\label{{tab:{table.name}}}"]

    pages: list[list[str]] = [[]]
    height = 0.0
    header, *body = (_row(columns, widths, row) for row in rows)
    for source, lines in body:
        height += lines + 0.25
        if height > PAGE_LINES - header[1]:
            pages, height = [*pages, []], lines
            captions.append(rf"\addtocounter{{table}}{{-1}}\caption[]{{{_paragraph(table.title)}, continued.}}")
        pages[-1].append(source)

    layout = "".join("r" if c.numeric else f"p{{{w:.0f}pt}}" for c, w in zip(columns, widths, strict=True))
    parts = [r"% Needs \usepackage{booktabs}"]
    for caption, page in zip(captions, pages, strict=True):
        parts += [r"\begin{table*}[tp]", caption, START + layout + "@{}}", r"\toprule"]
        parts += [header[0], r"\midrule", " \\addlinespace[2pt]\n".join(page), r"\bottomrule"]
        parts += [r"\end{tabular*}", r"\end{table*}"]
    return "\n".join(parts) + "\n"


def _width(text: str) -> float:
    """An estimate in points."""
    wide, narrow = len(re.findall(f"[A-Zmw%±+{MINUS}]", text)), len(re.findall("[.,:Iil ()ftr-]", text))
    return DIGIT * (0.1 + len(text) + 0.1 * len(re.findall("[bdhnpquvy]", text)) + 0.6 * wide - 0.33 * narrow)


def _widths(columns: Sequence[Column], rows: list[list[list[str]]]) -> list[float]:
    """The width of each column that fits. Wrapped text shares the room that the other columns leave."""
    whole = [max(_width(line) for cell in cells for line in cell) for cells in zip(*rows, strict=True)]
    least = [own if column.numeric else min(own, MIN_TEXT_WIDTH) for column, own in zip(columns, whole, strict=True)]
    while (spare := PAGE_WIDTH - sum(least) - GAP * (len(least) - 1)) < 0:
        least.pop()
    wrapped = sum(width < own for width, own in zip(least, whole, strict=False))
    return [min(width + spare / max(wrapped, 1), own) for width, own in zip(least, whole, strict=False)]


def _lines(column: Column, cell: Cell) -> list[str]:
    """A number stands over its interval. TeX breaks the lines of a text."""
    if not column.numeric:
        return [str(cell)]
    lines = textwrap.wrap(cell.text.replace(" ± ", "±"), 8, break_long_words=False, break_on_hyphens=False) or [""]
    if re.search(f"[+{MINUS}]", cell.aside):  # A dash between signed numbers could be taken for a sign.
        return [*lines, *cell.aside.replace(" to ", " to\n").splitlines()]
    return [*lines, cell.aside.replace(" to ", "\N{EN DASH}")] if cell.aside else lines


def _row(columns: Sequence[Column], widths: list[float], row: list[list[str]]) -> tuple[str, int]:
    """The source of a row, and roughly its height in lines."""
    cells, height = [], 1
    for column, width, lines in zip(columns, widths, row, strict=False):
        height = max(height, len(lines if column.numeric else textwrap.wrap(lines[0], int(width / DIGIT) + 1)))
        if not column.numeric:
            cells.append(rf"\raggedright {_paragraph(lines[0], width)}")
        else:
            stack = r"\\".join(map(latex_text, lines))
            cells.append(rf"\lines{{{stack}}}" if len(lines) > 1 else stack)
    return " & ".join(cells) + r" \tabularnewline", height


def _paragraph(text: str, width: float = 80) -> str:
    """A name that is wider than `width` may break at its joints, and else after every eight letters."""
    words = (re.findall(r"[\W_]?[^\W_]{1,8}|.", word) if _width(word) > width else [word] for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(latex_text, pieces)) for pieces in words)
