import html
from dataclasses import replace

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from bus_core.reporting.render import tables
from bus_core.reporting.render.latex import latex_text, to_latex


def table_of(*names):
    frame = pd.DataFrame({"encoder": names, "auc": -0.5, "auc_sd": 0.1, "auc_low": -0.6, "auc_high": 0.7})
    return tables.Table("t", "Title", "95% sure.", frame, [tables.ENCODER, tables.number("AUC", "auc")], most=2)


@pytest.mark.parametrize("name", ["<b>x</b>", "=1+1", "a_b&c", "a|b", "*a* _b_ `c` ~~d~~", "[a](b)", "&lt;\\"])
def test_markdown_renders_a_name_as_itself(name):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(table_of(name).to_markdown())
    assert f">{html.escape(name)}</td>" in page


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("a_b&c", r"a\_b\&c"),
        ("<b>", r"\textless{}b\textgreater{}"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1] $5% #", r"{[}1] \$5\% \#"),
        ("a--b\n\nc", "a-{}-b c"),
    ],
)
def test_latex_is_escaped(name, latex):
    assert latex_text(name) == latex


def test_a_long_table_says_that_it_is_cut():
    latex = to_latex(table_of("a", "b", "c"))
    assert r"\caption{Title. 95\% sure. The first 2 of 3 rows; the CSV has all.}" in latex
    assert latex.count(r"& \lines{$-$0.500$\pm$0.100\\$-$0.600 to\\0.700}") == 2


def test_a_wide_table_names_the_columns_that_it_leaves_out_and_breaks_no_word():
    table = table_of("a")
    columns = [tables.text("Characteristic", "encoder"), *(tables.number(f"AUC {n}", "auc") for n in range(7))]
    latex = to_latex(replace(table, columns=columns))
    assert "Only in the CSV: AUC 4, AUC 5 and AUC 6." in latex
    assert "Characteristic & AUC 0 & AUC 1 & AUC 2 & AUC 3 " in latex
