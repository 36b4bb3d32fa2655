"""The one table of results, which the page, the terminal and Prefect all show."""

from collections.abc import Callable

import pandas as pd

from bus_core.evaluation.scores import Scores
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import METRIC_TITLES, TableRow
from bus_core.results.comparison import ENTRY

MAX_ROWS = 50
"""Ten encoders with the usual heads. A longer table shows half as many rows."""
PAPERS = ("encoder-homophily", "clinical-features")


def shows_fixed_rates(scores: Scores) -> bool:
    """Rates at 0.5 are for the papers' presets, which printed them, and for studies that have no AUC to rank by."""
    return scores.design.trains and (scores.facts.name in PAPERS or scores.metric == "accuracy")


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
    columns = [Column("Encoder", _encoder), tables.HEAD_IN_CONTEXT, *tables.metrics("_at_threshold")]
    caption = [f"On the test scans, mean ± sd over {folds} folds." if folds > 1 else "On the test scans."]
    caption.append(f"Sensitivity and specificity are at {scores.design.threshold_name}.")
    if shows_fixed_rates(scores):
        for rate in ("accuracy", "sensitivity", "specificity", "f1"):
            columns.append(tables.number(f"{METRIC_TITLES[rate]} at {fixed}", rate, sd=rate == "accuracy"))
    if rows["homophily"].notna().any():
        columns.append(tables.number("Homophily", "homophily", sd=False))
    if rows["source"].any():
        caption.append("A method that is given masks has a row for all test scans of each source.")
    return Table(name, title, " ".join(caption), rows, columns, MAX_ROWS if len(rows) <= MAX_ROWS else MAX_ROWS // 2)


def _encoder(row: TableRow) -> Cell:
    if row["source"]:
        return Cell(row["encoder"], f"on {row['source']}")
    return Cell(row["encoder"], "given masks" if row["needs_mask"] else "")
