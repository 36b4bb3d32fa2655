"""A manuscript's Table 1: the scans by class and partition."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bus_core.evaluation.subgroups import subgroups
from bus_core.reporting.context import ReportContext
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import Row, factor_title, heading

PARTITIONS = {"train": "training", "validation": "validation", "test": "test"}
UNITS = {"scan": "Scans", "lesion": "Lesions", "patient": "Patients", "group": "Groups"}
MAX_ROWS = 60


def table1(context: ReportContext) -> Table:
    """One split has columns for each partition. With several folds, a scan changes partition, so these are rows."""
    scans, folds = context.comparison.scans, context.comparison.folds
    members = {
        (fold, name): scans["scan"].isin(own.loc[own["split"] == split, "scan"]).to_numpy()
        for fold, own in folds.groupby("fold")
        for split, name in PARTITIONS.items()
        if (own["split"] == split).any()
    }
    partitions = {"all": np.ones(len(scans), dtype=bool)}
    if context.folds == 1 and members:
        partitions, members = {name: inside for (_, name), inside in members.items()}, {}
    columns = {
        f"{partition}, {name}": inside & (scans["label"] == label).to_numpy()
        for partition, inside in partitions.items()
        for label, name in enumerate(context.classes)
    }
    subsets = {
        (factor_title(factor), level): inside for (factor, level), inside in subgroups(context.comparison).items()
    }
    held_out = " left out" * (context.facts.protocol == "leave-source-out")
    subsets |= {
        (heading(context.facts.fold_names[fold - 1]) + held_out, name): own for (fold, name), own in members.items()
    }
    rows = [
        *_units(scans, list(columns.values())),
        *((*key, *(np.sum(inside & own) for own in columns.values())) for key, inside in subsets.items()),
    ]
    frame = pd.DataFrame(rows, columns=["characteristic", "level", *columns])
    shown = frame[(frame["level"] == "") | frame["characteristic"].duplicated(keep=False)]
    layout = [
        Column("Characteristic", lambda row: Cell(": ".join(filter(None, [row["characteristic"], row["level"]]))))
    ]
    layout += [_count_column(name, int(own.sum())) for name, own in columns.items()]
    caption = (
        "Numbers of scans, with their share of the column. A group is one patient's scans and their near-duplicates. "
        "A patient or group with scans of both classes counts in both."
    )
    return Table("table1", "The scans by class and partition", caption, frame, layout, MAX_ROWS, shown=shown)


def _units(scans: pd.DataFrame, columns: list[np.ndarray]) -> Iterator[tuple[object, ...]]:
    for unit, title in UNITS.items():
        if (known := (scans[unit] != "").to_numpy()).any():
            counts = (scans.loc[known & own, unit].nunique() for own in columns)
            yield title + ("" if known.all() else ", where known"), "", *counts


def _count_column(name: str, scans: int) -> Column:
    def cell(row: Row) -> Cell:
        return Cell(f"{row[name]:,}" + (f" ({row[name] / scans:.0%})" if row["level"] and scans else ""))

    return Column(heading(name), cell, numeric=True)
