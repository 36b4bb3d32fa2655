"""Results by scan, lesion and patient."""

from collections.abc import Iterator

import pandas as pd

from bus_core.evaluation.clinical.units import MAX_INTERVALS
from bus_core.reporting import tables
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import entry_name, heading, percent, with_interval
from bus_core.utils.text import count, series


def _pooled(context: ReportContext) -> pd.DataFrame:
    """The chosen entry's rows for the units that are fewer than the unit before them."""
    rows = context.clinical.units.query("entry == @context.chosen.name")
    return rows[~(rows["negative"] + rows["positive"]).duplicated()].iloc[1:]


def blocks(context: ReportContext) -> Iterator[Block]:
    frame, (negative, positive) = context.clinical.units, context.classes
    columns = [
        tables.text("Unit", "unit"),
        tables.whole(heading(negative), "negative"),
        tables.whole(heading(positive), "positive"),
        tables.number("AUC", "auc"),
        tables.number("Sensitivity", "sensitivity"),
        tables.number("Specificity", "specificity"),
    ]
    shown = frame[frame["entry"] == context.chosen.name]
    caption = f"For {entry_name(context.chosen)}{', as means over folds' * (context.folds > 1)}, with 95% intervals. "
    if context.facts.protocol == "external":
        caption += "All units have the frozen threshold."
    else:
        caption += f"Each unit has its own threshold, for {percent(context.facts.sensitivity)} validation sensitivity."
    if mixed := [count(row["mixed"], row["unit"]) for row in shown.to_dict("records") if row["mixed"]]:
        caption += f" Counted as {positive}: {series(mixed)} with scans of both classes."
    if len(context.analysis.ranked) > MAX_INTERVALS:
        caption += f" The first {MAX_INTERVALS} entries of the CSV have intervals."
    title = f"By {series(shown['unit'])}"
    yield Table("units", title, caption, frame, columns, shown=shown, on_page=not _pooled(context).empty)


def answers(context: ReportContext) -> dict[str, str]:
    rows = _pooled(context).dropna(subset="auc").to_dict("records")
    if not rows:
        return {}
    scores = [
        f"{with_interval(row, 'auc')} for the {count(row['negative'] + row['positive'], row['unit'])}" for row in rows
    ]
    question = f"And by {series(row['unit'] for row in rows)}?"
    return {question: f"With their scans pooled, {entry_name(context.chosen)} has an AUC of {series(scores)}."}


def methods(context: ReportContext) -> str:
    units = " or ".join(_pooled(context)["unit"])
    if not units:
        return ""
    return (
        f"The score of a {units} is the mean of the logits of its scans. A {units} with scans of both classes "
        f"counts as {context.classes[1]}, and a scan without an id is a unit of its own."
    )
