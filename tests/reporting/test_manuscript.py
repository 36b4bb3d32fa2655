import html

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from bus_core.reporting import tables
from bus_core.reporting.latex import latex_text, to_latex
from bus_core.reporting.markdown import to_markdown


def table_of(*names):
    frame = pd.DataFrame({"encoder": names, "auc": -0.5, "auc_sd": 0.1, "auc_low": -0.6, "auc_high": 0.7})
    return tables.Table("t", "Title", "95% sure.", frame, [tables.ENCODER, tables.number("AUC", "auc")], most=2)


@pytest.mark.parametrize("name", ["<b>x</b>", "=1+1", "a_b&c", "a|b", "*a* _b_ `c` ~~d~~", "[a](b)", "&lt;\\"])
def test_markdown_renders_a_name_as_itself(name):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(to_markdown(table_of(name)))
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
    assert latex.count(r"& $-$0.500 $\pm$ 0.100 \\") == latex.count(r"& $-$0.600 to 0.700 \\") == 2
