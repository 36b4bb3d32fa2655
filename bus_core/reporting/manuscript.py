"""Tables as Markdown and LaTeX, with every name kept as plain text."""

import re
from collections.abc import Callable

from bus_core.reporting.tables import Table
from bus_core.reporting.wording import MINUS

MARKDOWN = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {mark: "\\" + mark for mark in "\\`*_[]|~$#^@"})
LATEX = str.maketrans(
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
        "²": r"$^2$",
        MINUS: "$-$",
    }
)


def markdown_text(text: str) -> str:
    return " ".join(text.split()).translate(MARKDOWN)


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(LATEX))


def _grid(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    body = [[f"{text} ({aside})" if aside else text for text, aside in row] for row in table.rows]
    return [[escape(cell) for cell in row] for row in [[column.title for column in table.columns], *body]]


def to_markdown(table: Table) -> str:
    header, *body = _grid(table, markdown_text)
    rule = ["--:" if column.numeric else ":--" for column in table.columns]
    rows = "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *body])
    return f"**{markdown_text(table.title)}.** {markdown_text(table.legend)}\n\n{rows}"


def to_latex(table: Table) -> str:
    header, *body = (" & ".join(row) + r" \\" for row in _grid(table, latex_text))
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex_text(f'{table.title}. {table.legend}')}}}",
        rf"\label{{tab:{table.name}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
