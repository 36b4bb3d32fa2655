"""The results table that ends a study in the terminal."""

from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bus_core.evaluation.scores import Scores
from bus_core.reporting.findings import results
from bus_core.reporting.findings.cautions import alerts, limits, shortcuts
from bus_core.results.comparison import Comparison
from bus_core.utils.text import count

SHORT_WORDS = {"Sensitivity": "Sens.", "Specificity": "Spec.", "Homophily": "Homo- phily"}


def results_table(comparison: Comparison, folder: Path | None = None) -> RenderableType:
    """Test scores, best first, between their cautions. Side experiments and leaking heads are only in the report.

    Shortcuts and the model's threshold are slow to find, so they are read from the report in `folder`.
    """
    scores = Scores(comparison)
    serious = alerts(scores)
    if folder and (file := folder / "tables/shortcuts.csv").exists():
        serious += shortcuts(pd.read_csv(file))
    model = pd.read_csv(file) if folder and (file := folder / "tables/model.csv").exists() else None
    shown = results.results_table(scores, results.result_rows(scores), model)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for column in shown.columns:
        title = " ".join(SHORT_WORDS.get(word, word) for word in column.title.split()).replace(" ", "\n", 1)
        table.add_column(title, justify="right" if column.numeric else "left", no_wrap=column.numeric, overflow="fold")
    for record, cells in zip(shown.records, shown.rows, strict=True):
        table.add_row(*(Text(str(cell).replace(" ± ", "±")) for cell in cells), style="" if record["ranked"] else "dim")
    hidden = len(scores.methods) - shown.frame.index[: shown.most].nunique()
    more = f" The report has {count(hidden, 'more method')}." if hidden else ""
    return Group(
        *(Text(str(caution), style="bold yellow") for caution in serious),
        table,
        Text(shown.caption + more, style="dim"),
        *(Text(str(caution), style="yellow") for caution in limits(scores)),
    )
