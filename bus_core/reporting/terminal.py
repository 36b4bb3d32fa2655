"""The results table that ends a study in the terminal."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from bus_core.evaluation.scores import Scores
from bus_core.reporting.cautions import alerts, limits, shortcuts
from bus_core.reporting.wording import Row, percent
from bus_core.results.comparison import Comparison

MAX_ROWS = 30
WITH_SD = ("auc", "accuracy")


def results_table(comparison: Comparison, folder: Path | None = None) -> RenderableType:
    """Test scores, best first, between their cautions. Side experiments and leaking heads are only in the report.

    Shortcuts are slow to find, so they are read from the report in `folder`.
    """
    scores = Scores(comparison)
    found = (
        [line for file in folder.glob("tables/shortcuts.csv") for line in shortcuts(pd.read_csv(file))]
        if folder
        else []
    )
    shown = scores.summary[scores.summary["listed"]].head(MAX_ROWS)
    titles = _titles(scores, shown)
    table = Table(
        *(Column(name, overflow="fold") for name in ("Encoder", "Head")),
        Column("Context", no_wrap=True),
        *(Column(title, justify="right", no_wrap=True) for title in titles.values()),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    for entry, row in shown.iterrows():
        encoder = row["encoder"] + ("" if row["complete"] else " *")
        lines = {encoder: row}
        if row["by_source"]:
            lines = {f"{encoder} on {source}": own for source, own in scores.by_source(entry).iterrows()}
        for name, values in lines.items():
            names = map(Text, (name, row["head"], row["context"]))
            table.add_row(
                *names, *(_cell(values, measure) for measure in titles), style=None if row["ranked"] else "dim"
            )
    return Group(
        *(Text(line, style="bold yellow") for line in [*alerts(scores), *found]),
        table,
        *(Text(line, style="dim") for line in _footnotes(scores, shown)),
        *(Text(line, style="yellow") for line in limits(scores)),
    )


def _titles(scores: Scores, shown: pd.DataFrame) -> dict[str, str]:
    rates = {"accuracy": "Accuracy", "sensitivity": "Sens.", "specificity": "Spec.", "f1": "F1"}
    titles = {"auc": "AUC"} | {name: f"{title}\nat {scores.facts.threshold:.3g}" for name, title in rates.items()}
    if scores.has_validation_thresholds:
        titles |= {f"{name}_at_threshold": f"{rates[name]}\nat thr." for name in ("sensitivity", "specificity")}
    return titles | ({"homophily": "Homo-\nphily"} if shown["homophily"].notna().any() else {})


def _cell(row: Row, name: str) -> str:
    mean, sd = row.get(name), row.get(f"{name}_sd") if name in WITH_SD else None
    if pd.isna(mean):
        return "-"
    return f"{mean:.3f}" if pd.isna(sd) else f"{mean:.3f}±{sd:.3f}"


def _footnotes(scores: Scores, shown: pd.DataFrame) -> Iterator[str]:
    folds = len(scores.test)
    pooled = " A row for one source pools the folds." if shown["by_source"].any() else ""
    spread = "" if shown["by_source"].all() else " ± sd"
    yield f"Test scans, mean{spread} over {folds} folds.{pooled}" if folds > 1 else "Test scans."
    if scores.has_validation_thresholds:
        target = percent(scores.facts.sensitivity)
        yield f"thr.: the threshold for {target} sensitivity on validation scans. On test scans it may reach less."
    if not shown["complete"].all():
        yield "* Folds are missing: not ranked against entries that have more."
    if len(scores.entries) > len(shown):
        yield f"The report has {len(scores.entries) - len(shown)} more entries."
