"""The one table of results, which the page, the terminal and Prefect all show."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bus_core.evaluation.scores import Scores
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import METRIC_TITLES, TableRow, head_name, method_name, noun
from bus_core.results.comparison import ENTRY

MAX_ROWS = 50
"""Ten encoders with the usual heads. A longer table shows half as many rows."""
PAPERS = ("encoder-homophily", "clinical-features")


def shows_fixed_rates(scores: Scores) -> bool:
    """Rates at 0.5 are for the papers' presets, which printed them, and for studies that have no AUC to rank by."""
    wanted = scores.facts.name in PAPERS or scores.metric == "accuracy"
    return wanted and scores.design.trains and scores.target.is_binary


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


def results_table(scores: Scores, rows: pd.DataFrame, model: pd.DataFrame | None = None) -> Table:
    """`rows` come from `result_rows`. `model` is `ReportContext.model`, whose rates replace those of the winner."""
    folds, nouns = len(scores.test), f"{noun(scores.comparison.scans)}s"
    caption = [f"On the test {nouns}; ± is the sd over {folds} folds." if folds > 1 else f"On the test {nouns}."]
    rows = rows.assign(role=_roles(scores).reindex(rows.index, fill_value=""))
    columns = [Column("Encoder", _encoder), tables.HEAD_IN_CONTEXT]
    if scores.target.is_binary:
        columns += tables.metrics("_at_threshold")
        caption.append(f"Sensitivity and specificity are at {scores.design.threshold_name}.")
    else:
        columns += tables.MACRO_COLUMNS
        caption.append("Macro is the mean over the classes, each against the rest.")
    if model is not None and (winner := scores.winner) is not None and _agree(rows.loc[[winner.name]], model):
        rates = rows.columns.intersection(model.filter(like="_at_threshold").columns)
        rows.loc[[winner.name], rates] = model[rates].to_numpy()
        if pd.notna(threshold := model["threshold"].iloc[0]):
            own = f"The model's sensitivity and specificity are at its threshold of {threshold:.3g}"
            others = f", and those of the other methods at {scores.design.threshold_name}"
            caption[-1] = f"{own}{others if len(scores.methods) > 1 else ''}."
    if shows_fixed_rates(scores):
        for rate in ("accuracy", "sensitivity", "specificity", "f1"):
            columns.append(
                tables.number(f"{METRIC_TITLES[rate]} at {scores.facts.threshold:.3g}", rate, sd=rate == "accuracy")
            )
    if rows["homophily"].notna().any():
        columns.append(tables.number("Homophily", "homophily", sd=False))
    if rows["source"].any():
        caption.append(f"A method that is given masks has a row for all test {nouns} of each source.")
    most = MAX_ROWS if len(rows) <= MAX_ROWS else MAX_ROWS // 2
    return Table("summary", "Test scores", " ".join(caption), rows, columns, most)


def _agree(rows: pd.DataFrame, model: pd.DataFrame) -> bool:
    """A notebook may show a result whose folder has since been given to another study."""
    return len(rows) == len(model) and np.allclose(rows["auc"], model["auc"], rtol=0, atol=1e-6, equal_nan=True)


def _roles(scores: Scores) -> pd.Series:
    """A remark on the model, and on each method whose scores are those of another."""
    roles, methods = {}, scores.methods
    for method, twin in scores.identical.items():
        name = head_name if methods["encoder"][method] == methods["encoder"][twin] else method_name
        roles[method] = f"identical to {name(methods.loc[twin])}"
    if len(methods) > 1 and (winner := scores.winner) is not None:
        roles[winner.name] = "the model"
    return pd.Series(roles, dtype=object)


def _encoder(row: TableRow) -> Cell:
    if row["source"]:
        return Cell(row["encoder"], f"on {row['source']}")
    return Cell(row["encoder"], "given masks" if row["needs_mask"] else "")
