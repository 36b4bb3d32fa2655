"""Whether something that is not tissue predicts the label."""

from collections.abc import Iterator

import pandas as pd

from bus_core.evaluation import paired
from bus_core.evaluation.clinical.shortcuts import ALPHA, FOLDS, MARKS
from bus_core.reporting import tables
from bus_core.reporting.clinical.wording import corrected_p
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import Row, entry_name, heading, number, p_value, with_interval
from bus_core.utils.text import series


def blocks(context: ReportContext) -> Iterator[Block]:
    frame, (negative, positive) = context.clinical.shortcuts, context.classes
    if frame.empty:
        return
    columns = [
        tables.text("Shortcut", "name"),
        tables.text(heading(negative), "negative"),
        tables.text(heading(positive), "positive"),
        tables.number("AUC alone", "auc"),
        Column(
            "p, Holm",
            lambda row: Cell("no variation" if pd.isna(row["p_holm"]) else p_value(row["p_holm"])),
            numeric=True,
        ),
    ]
    caption = (
        "How well each predicts the label of test scans, with 95% intervals; 0.5 is chance. The classes are "
        f"described by their medians, or by the share of scans in which it was found. Significant is p < {ALPHA}."
    )
    if frame["significant"].any():
        columns.append(Column("Leader's AUC among similar scans", _leader_cell, numeric=True))
        caption += (
            f" The last column is for {entry_name(context.analysis.ranked.iloc[0])}, and counts only pairs of scans "
            "that the shortcut does not tell apart."
        )
    yield Table("shortcuts", "What is not tissue", caption, frame, columns)


def _leader_cell(row: Row) -> Cell:
    if pd.isna(row["leader_auc"]):
        return Cell("too few scans" if row["significant"] else "")
    return tables.number("", "leader_auc").cell(row)


def answers(context: ReportContext) -> dict[str, str]:
    frame = context.clinical.shortcuts
    if frame.empty:
        return {}
    found = frame[frame["significant"]].to_dict("records")
    text = _warning(context, found) if found else "None was found."
    if not found and (nearest := frame.sort_values("p_holm").iloc[0])["p_holm"] < paired.ALPHA:
        text = (
            f"None is significant at the level {ALPHA}. The nearest is {nearest['name']}, with an AUC of "
            f"{with_interval(nearest, 'auc')} and {corrected_p(nearest)}."
        )
    if context.comparison.appearance.empty:
        text += " This run did not record image size, colour or burnt-in text: repeat its command to check those."
    return {"Is there a shortcut?": text}


def _warning(context: ReportContext, found: list[Row]) -> str:
    first, *others = found
    leader = context.analysis.ranked.iloc[0]
    opening = (
        "Burnt-in text or calipers alone predict" if first["name"] == MARKS else f"The {first['name']} alone predicts"
    )
    text = f"Yes. {opening} the label, with an AUC of {with_interval(first, 'auc')}. "
    if pd.isna(first["leader_auc"]):
        text += (
            f"This shortcut tells nearly all scans apart, so the AUC of {entry_name(leader)} cannot be separated "
            "from it, and may owe nothing to the tissue."
        )
    else:
        text += (
            f"Comparing only scans that are similar in {first['name']}, {entry_name(leader)} has an AUC of "
            + with_interval(first, "leader_auc")
            + ("." if leader["by_source"] else f", against {number(leader['auc'])} on all.")
        )
        if first["name"] == MARKS:
            text += " Faint marks can be missed, so that figure may still be too high."
    if others:
        text += " Also significant: " + series(f"{row['name']} (AUC {number(row['auc'])})" for row in others) + "."
    return text


def methods(context: ReportContext) -> str:
    frame = context.clinical.shortcuts
    if frame.empty:
        return ""
    names = ", ".join(sorted(frame["name"]))
    external = context.facts.protocol == "external"
    folds = f"by {FOLDS}-fold grouped cross-validation" if external else "with the model's training and test scans"
    return (
        f"To find shortcuts, the label was predicted from one property at a time ({names}), {folds}. "
        f"Each AUC was tested against 0.5 by a rank test over groups, with Holm's correction, at the level {ALPHA}."
    )
