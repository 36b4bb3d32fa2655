"""The chosen entry against BI-RADS, readers and outside models, and what it adds to BI-RADS."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.added_value import MIN_TO_FIT
from bus_core.evaluation.clinical.comparators import MIN_GROUPS
from bus_core.reporting import tables
from bus_core.reporting.charts import DASHES, INK, MARKERS, Look, wrapped
from bus_core.reporting.clinical.wording import comparator_name, difference, validation_scans
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import Row, bounds, entry_name, metric_name, number, with_interval
from bus_core.utils.text import series

MAX_DRAWN = 8
NO_DIFFERENCE = "no significant difference"


def blocks(context: ReportContext) -> Iterator[Block]:
    frame, model = context.clinical.comparators, entry_name(context.chosen)
    if unusable := [name for name in context.clinical.by_name if name not in list(frame.get("name", []))]:
        names = series(map(comparator_name, unusable))
        yield f"Not compared, since they scored under {MIN_GROUPS} test patients or groups of a class: {names}."
    if frame.empty:
        return
    columns = [
        Column("Comparator", lambda row: Cell(comparator_name(row["name"]))),
        tables.whole("Scans", "scans"),
        tables.number("AUC", "auc"),
        tables.number("Sensitivity", "sensitivity"),
        tables.number("Specificity", "specificity"),
        Column("The model", _model_cell, numeric=True),
        *tables.DIFFERENCE_COLUMNS[:2],
    ]
    caption = f"The model is {model}, on the test scans that each comparator scored, with 95% intervals."
    if (frame["measure"] == "sensitivity").any():
        caption += " Against a yes-or-no call, the difference is in sensitivity, at that comparator's specificity."
    if (frame["measure"] == "auc").any():
        caption += " BI-RADS and ratings from 1 to 5 count as positive from 4, and probabilities from 0.5."
    if context.folds > 1:
        caption += " The folds are pooled, so the model's AUC differs from its mean over folds."
    yield Table("comparators", "The model against its comparators", caption, frame, columns)

    if not (added := context.clinical.added_value).empty:
        added = added.rename(columns={"first_score": "combined_auc", "second_score": "birads_auc"})
        columns = [
            tables.whole("Scans", "scans"),
            tables.number("BI-RADS", "birads_auc"),
            tables.number("BI-RADS and the model", "combined_auc"),
            *tables.DIFFERENCE_COLUMNS[:2],
        ]
        yield Table(
            "added_value", "What the model adds to BI-RADS", f"AUC, for {model}.", added, columns, on_page=False
        )


def _model_cell(row: Row) -> Cell:
    name = f"model_{row['measure']}"
    return Cell(f"{'AUC' if row['measure'] == 'auc' else 'Sens.'} {number(row[name])}", bounds(row, name))


def draw_comparators(axes: Axes, context: ReportContext) -> None:
    """Add each comparator to ROC axes, with a label: a call as a point, and a score as a curve."""
    test = context.analysis.scores.pooled(context.clinical.entry)
    markers, dashes = cycle(MARKERS), cycle(DASHES[1:])
    for row in context.clinical.comparators.head(MAX_DRAWN).to_dict("records"):
        comparator, name = context.clinical.by_name[row["name"]], wrapped(comparator_name(row["name"]), 20)
        if comparator.is_call:
            look: Look = {"marker": next(markers), "markerfacecolor": "white", "linestyle": "", "clip_on": False}
            axes.plot(1 - row["specificity"], row["sensitivity"], color=INK, label=name, **look)
        else:
            scores = comparator.scores[test.scans]
            false, true, _ = roc_curve(test.labels[~np.isnan(scores)], scores[~np.isnan(scores)])
            axes.plot(false, true, color=INK, linewidth=0.9, linestyle=next(dashes), label=f"{row['auc']:.3f}  {name}")


def answers(context: ReportContext) -> dict[str, str]:
    rows = {row["name"]: row for row in context.clinical.comparators.to_dict("records")}
    replies = {}
    if rating := rows.pop(birads.NAME, None):
        replies["Does it add to BI-RADS?"] = _against_birads(context, rating)
    if rows:
        replies["How does it compare?"] = _against_others(context, list(rows.values()))
    return replies


def _against_birads(context: ReportContext, row: Row) -> str:
    text = (
        f"On {row['scans']:,} rated scans, BI-RADS alone has an AUC of {with_interval(row, 'auc')}, and "
        f"{entry_name(context.chosen)} {number(row['model_auc'])}: {_verdict(row)}."
    )
    for added in context.clinical.added_value.to_dict("records"):
        verdict = "There is no evidence that it does." if not added["significant"] else "No."
        if added["significant"] and added["difference"] > 0:
            verdict = "Yes."
        return f"{verdict} {text} Combining the two changes the AUC of BI-RADS by {difference(added)}."
    return text


def _verdict(row: Row) -> str:
    if not row["significant"]:
        return NO_DIFFERENCE
    return "significantly better" if row["difference"] > 0 else "significantly worse"


def _against_others(context: ReportContext, rows: list[Row]) -> str:
    verdicts: dict[str, list[str]] = {}
    for row in rows:
        verdicts.setdefault(_verdict(row), []).append(row["name"])
    level = verdicts.pop(NO_DIFFERENCE, [])
    parts = [f"{verdict} than {series(names, most=4)}" for verdict, names in verdicts.items()]
    text = f"{entry_name(context.chosen)} is {', and '.join(parts)}. " if parts else ""
    if level:
        text += f"No significant difference was found from {series(level, most=4)}; that does not show equality. "
    worst = min(rows, key=lambda row: row["difference"])
    matched = " at the same specificity" if worst["measure"] == "sensitivity" else ""
    return (
        f"{text}Against {worst['name']}"
        f"{', its worst case' * (len(rows) > 1)}, {metric_name(worst['measure'])}{matched} differs by "
        f"{difference(worst)}."
    )


def methods(context: ReportContext) -> str:
    frame, added = context.clinical.comparators, context.clinical.added_value
    if frame.empty:
        return ""
    text = (
        "Each comparator was compared with the model on the test scans that both had scored, by the paired "
        "bootstrap with Holm's correction."
    )
    if (frame["measure"] == "sensitivity").any():
        text += (
            " For a yes-or-no call, the model's sensitivity was read from its ROC curve at the comparator's "
            "specificity, anew in each draw."
        )
    if birads.NAME in context.clinical.by_name:
        text += " BI-RADS 0 and 6 were not counted as ratings."
    if not added.empty:
        inputs = "the model's calibrated log odds and those of the middle of the BI-RADS category's range of risk"
        text += " To combine the model with BI-RADS, "
        if added["fitted"].all():
            text += f"a logistic regression on {inputs} was fitted on {validation_scans(context)}."
        else:
            text += (
                f"{inputs} were added. This rule was fixed in advance, for use with fewer than {MIN_TO_FIT} rated "
                "validation scans of a class."
            )
    return text
