"""Tables as LaTeX, in a type size that journals accept.

Nothing is scaled down. Long text is wrapped, columns that do not fit go into a second part under the first,
and rows that do not fit go into a continued table.
"""

import re
import textwrap
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import MINUS

DASH = "\N{EN DASH}"
FONT_SIZE = 8
TEXT_WIDTH = 345
"""Points. The standard `article` class; the pages of journals are wider."""
COLUMN_GAP = 6
MAX_LINES = 42
"""What fits on a page under a long caption."""
WRAP_WIDTHS = (70, 50, 36, 26, 20, 15, 12)
"""Letters in a line of a text cell. The widest that gives the fewest parts is used."""
LETTER_WIDTHS = {
    letter: width
    for letters, width in {
        ".,:;il": 2.4,
        " fj": 2.9,
        "()rst": 3.4,
        "0123456789acegoz" + DASH: 4.3,
        "bdhknpquvxy": 4.8,
    }.items()
    for letter in letters
}
"""Points, in Computer Modern at `FONT_SIZE`. Other letters are taken to be wide."""

ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        # At the start of a row, the line break before it would take these as its own arguments.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "²": " squared",  # A superscript would be too small.
        MINUS: "$-$",
    }
)

Lines = list[list[str]]
"""One column: the lines of its header, then those of each cell."""


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(ESCAPES)).replace(DASH, "--")


def to_latex(table: Table) -> str:
    """One `table*` environment or more, which need the package booktabs."""
    parts = min((_parts(table, width) for width in WRAP_WIDTHS), key=lambda parts: (_overflow(parts), len(parts)))
    pages: list[list[str]] = [[]]
    used = 0.0
    for tabular, height in (piece for part in parts for piece in _tabulars(part)):
        if pages[-1] and used + height > MAX_LINES:
            pages.append([])
            used = 0
        pages[-1].append(tabular)
        used += height + 2
    first = [rf"\caption{{{_caption(f'{table.title}. {table.legend}')}}}", rf"\label{{tab:{table.name}}}"]
    later = [r"\addtocounter{table}{-1}", rf"\caption[]{{{_caption(table.title)}, continued.}}"]
    style = rf"\smallskip\centering\fontsize{{{FONT_SIZE}}}{{9.5}}\selectfont"
    style += rf"\setlength{{\tabcolsep}}{{{COLUMN_GAP / 2:g}pt}}"
    lines = [r"% Needs \usepackage{booktabs}"]
    for number, tabulars in enumerate(pages):
        body = "\n\\par\\medskip\n".join(tabulars)
        lines += [r"\begin{table*}[tp]", *(later if number else first), style, body, r"\end{table*}"]
    return "\n".join(lines) + "\n"


def _caption(text: str) -> str:
    """A long name may break anywhere, since TeX cannot hyphenate it."""
    words = (map(latex_text, textwrap.wrap(word, 20, break_on_hyphens=False)) for word in text.split())
    return " ".join(map(r"\allowbreak{}".join, words))


def _lines(column: Column, cells: list[Cell], width: int) -> Lines:
    def lines(text: str, aside: str) -> list[str]:
        if column.numeric:
            # A dash saves room, but could be taken for a sign.
            return [text, *filter(None, [aside if re.search(f"[+{MINUS}]", aside) else aside.replace(" to ", DASH)])]
        return [*textwrap.wrap(text, width), *textwrap.wrap(aside and f"({aside})", width)]

    body = [lines(*cell) for cell in cells]
    longest = max([12, *(len(line) for cell in body for line in cell)])
    return [textwrap.wrap(column.title.replace("²", " squared"), longest), *body]


def _width(lines: Lines) -> float:
    widths = (sum(LETTER_WIDTHS.get(letter, 7.4) for letter in line) for cell in lines for line in cell)
    return COLUMN_GAP + max(widths, default=0)


def _overflow(parts: list[list[tuple[Column, Lines]]]) -> float:
    return max(0, *(sum(_width(lines) for _, lines in part) - TEXT_WIDTH for part in parts))


def _parts(table: Table, wrap_width: int) -> list[list[tuple[Column, Lines]]]:
    """The columns, in the fewest equal sets that fit the page. Each repeats the leading text columns."""
    rows = table.rows
    columns = [(one, _lines(one, [row[at] for row in rows], wrap_width)) for at, one in enumerate(table.columns)]
    naming = next((at for at, one in enumerate(table.columns) if one.numeric), 1)
    for count in range(1, len(columns) - naming + 1):
        shares = np.array_split(np.arange(naming, len(columns)), count)
        parts = [columns[:naming] + [columns[at] for at in share] for share in shares]
        if not _overflow(parts):
            break
    return parts


def _tabulars(part: list[tuple[Column, Lines]]) -> Iterator[tuple[str, float]]:
    """Each piece of at most a page, and its height in lines."""
    header, *rows = (_row(cells) for cells in zip(*(lines for _, lines in part), strict=True))
    if any(len(row) > 1 for row in rows):
        rows = [[r"\addlinespace[2pt]", *row] for row in rows]
    alignment = "".join("r" if column.numeric else "l" for column, _ in part)
    pieces = [[rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *header, r"\midrule"]]
    start = list(pieces[0])
    for row in rows:
        if _height([*pieces[-1], *row]) > MAX_LINES:
            pieces.append(list(start))
        pieces[-1] += row
    return (("\n".join([*piece, r"\bottomrule", r"\end{tabular}"]), _height(piece)) for piece in pieces)


def _height(source: list[str]) -> float:
    return sum(1 if line.endswith(r"\\") else 0.25 for line in source)


def _row(cells: tuple[list[str], ...]) -> list[str]:
    return [" & ".join(map(latex_text, line)) + r" \\" for line in zip_longest(*cells, fillvalue="")]
