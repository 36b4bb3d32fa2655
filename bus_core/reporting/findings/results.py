"""The one table of results, which the page, the terminal and Prefect all show."""

from collections.abc import Callable

import pandas as pd

from bus_core.evaluation.metrics import AT_THRESHOLD
from bus_core.evaluation.scores import Scores
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import METRIC_TITLES, TableRow
from bus_core.results.comparison import ENTRY

MAX_ROWS = 50
"""Ten encoders with the usual heads. A longer table shows half as many rows."""


def result_rows(
    scores: Scores, methods: pd.DataFrame | None = None, by_source: Callable[[int], pd.DataFrame] | None = None
) -> pd.DataFrame:
    """A row for each method, best first. A method that is given masks has a row for each `source`; others have "".

    Args:
        methods: Rows of a summary. By default, those of `Scores.summary` without side experiments and leaking heads.
        by_source: Gives a method's figures, indexed by source. By default `Scores.by_source`, which has no intervals.
    """
    methods = scores.summary.query("listed") if methods is None else methods
    apart = methods.index[methods["by_source"] & methods["ranked"]]
    parts = [methods.drop(apart).assign(source="")]
    for method in apart:
        figures = (by_source or scores.by_source)(method).rename_axis("source").reset_index()
        figures = figures.drop(columns=ENTRY, errors="ignore").set_axis([method] * len(figures))
        parts.append(figures.join(scores.methods))
    return pd.concat(parts).loc[methods.index]


def results_table(scores: Scores, rows: pd.DataFrame, name: str = "summary", title: str = "Test scores") -> Table:
    """`rows` come from `result_rows`."""
    fixed, folds = f"{scores.facts.threshold:.3g}", len(scores.test)
    columns = [Column("Encoder", _encoder), tables.HEAD_IN_CONTEXT, tables.number("AUC", "auc")]
    caption = [f"On the test scans, mean ± sd over {folds} folds." if folds > 1 else "On the test scans."]
    if scores.has_validation_thresholds:
        for rate in ("sensitivity", "specificity"):
            columns.append(tables.number(f"{METRIC_TITLES[rate]} at threshold", AT_THRESHOLD[rate], sd=False))
        caption.append(f"At threshold: {scores.design.threshold_name}; test scans may reach less.")
    for rate in ("accuracy", "sensitivity", "specificity", "f1"):
        columns.append(tables.number(f"{METRIC_TITLES[rate]} at {fixed}", rate, sd=rate == "accuracy"))
    caption.append(f"At {fixed}: a scan is called {scores.facts.cohort.target.positive} from that probability.")
    if rows["homophily"].notna().any():
        columns.append(tables.number("Homophily", "homophily", sd=False))
    if rows["source"].any():
        caption.append("A method that is given masks has a row for all test scans of each source.")
    return Table(name, title, " ".join(caption), rows, columns, MAX_ROWS if len(rows) <= MAX_ROWS else MAX_ROWS // 2)


def _encoder(row: TableRow) -> Cell:
    if row["source"]:
        return Cell(row["encoder"], f"on {row['source']}")
    return Cell(row["encoder"], "given masks" if row["needs_mask"] else "")
