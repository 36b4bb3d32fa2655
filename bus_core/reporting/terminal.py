"""The results table that ends a study in the terminal."""

import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from bus_core.evaluation.scores import Scores
from bus_core.results.comparison import Comparison

MAX_ROWS = 30
MAX_FAILURES = 10
SPREAD = {"auc": "AUC", "accuracy": "Accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity"}
MEAN_ONLY = {"f1": "F1", "homophily": "Homoph."}


def _cell(mean: float, sd: float = float("nan")) -> str:
    if pd.isna(mean):
        return "-"
    return f"{mean:.3f}" if pd.isna(sd) else f"{mean:.3f}±{sd:.3f}"


def results_table(comparison: Comparison) -> RenderableType:
    """Mean ± sd over test folds, best first. Side experiments and leaking heads are left to the report."""
    scores, folds = Scores(comparison), len(comparison.facts.fold_names)
    everything = scores.summary
    entries = everything[(everything["experiment"] == "") & ~everything["leaks"]]
    table = Table(
        *(Column(name, overflow="fold") for name in ("Encoder", "Head")),
        Column("Context", no_wrap=True),
        *(Column(name, justify="right", no_wrap=True) for name in (SPREAD | MEAN_ONLY).values()),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    shown = entries.head(MAX_ROWS)
    for row in shown.to_dict("records"):
        table.add_row(
            Text(row["encoder"] + ("" if row["complete"] else " *")),
            Text(row["head"]),
            Text(row["context"]),
            *(_cell(row[name], row[f"{name}_sd"]) for name in SPREAD),
            *(_cell(row[name]) for name in MEAN_ONLY),
            style=None if row["ranked"] else "dim",
        )

    lines = [Text(f"Test scans, mean ± sd over {folds} folds." if folds > 1 else "Test scans.", style="dim")]
    if not shown["complete"].all():
        lines.append(Text("* Folds are missing: not ranked against entries that have more.", style="yellow"))
    if len(everything) > len(shown):
        lines.append(Text(f"The report has {len(everything) - len(shown)} more entries.", style="dim"))
    if scores.simulated:
        lines.append(Text("Simulated data: these figures say nothing about real scans.", style="yellow"))
    lines += [Text(note, style="yellow") for note in comparison.facts.notes]
    failures = comparison.failures
    for job in failures.head(MAX_FAILURES).itertuples():
        lines.append(Text(f"Failed: {job.encoder}, fold {job.fold}: {job.reason}", style="red"))
    if len(failures) > MAX_FAILURES:
        lines.append(Text(f"{len(failures) - MAX_FAILURES} more jobs failed; see the report.", style="red"))
    return Group(table, *lines)
