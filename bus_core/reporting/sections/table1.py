"""A manuscript's Table 1: the scans and patients of each class and partition."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bus_core.evaluation.breakdown import subgroups
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import heading, proper_name

PARTITIONS = {"train": "training", "validation": "validation", "test": "test"}
QUARTILES = ["lower quartile", "median", "upper quartile"]
MAX_ROWS = 60

Subsets = dict[tuple[str, str], np.ndarray]
"""For each characteristic and level, a boolean for each scan."""
Line = tuple[str, list[Cell], list[tuple[object, ...]]]
"""The title and the cells of a row that people see, and the rows of the CSV behind it."""


def table1(context: ReportContext) -> Table:
    """One split has columns for each partition. With several folds, a scan changes partition, so these are rows."""
    scans, splits = context.comparison.scans, _splits(context)
    partitions = {"all": np.ones(len(scans), dtype=bool)}
    if context.folds == 1 and splits:
        partitions, splits = {name: inside for (_, name), inside in splits.items()}, {}
    columns = {
        f"{partition}, {name}": scans[inside & (scans["label"] == label)]
        for partition, inside in partitions.items()
        for label, name in enumerate(context.classes)
    }
    levels = {(heading(proper_name(name)), level): own for (name, level), own in subgroups(context.comparison).items()}
    parts = list(columns.values())
    lines = [*_units(context, parts), *_medians(context, parts), *_levels(scans, levels | splits, parts)]
    frame = pd.DataFrame(
        [row for *_, rows in lines for row in rows], None, ["characteristic", "level", *columns], object
    )
    shown = pd.DataFrame([line[:2] for line in lines if line[0]], columns=["title", "cells"])

    def column(place: int, name: str) -> Column:
        return Column(heading(name.removeprefix("all, ")), lambda row: row["cells"][place], numeric=True)

    layout = [tables.text("Characteristic", "title"), *(column(*pair) for pair in enumerate(columns))]
    caption = f"Numbers of {context.nouns}, with their share of the column."
    if _has_several_views(scans):
        caption += " n: their known patients. A patient with several classes counts in each."
    caption += f" A group is one patient's {context.nouns} and their near-duplicates."
    return Table("table1", f"The {context.nouns} and their patients", caption, frame, layout, MAX_ROWS, shown=shown)


def _splits(context: ReportContext) -> Subsets:
    scans, held_out = context.comparison.scans["scan"], " left out" if context.design.leaves_sources_out else ""
    return {
        (heading(context.facts.fold_names[fold - 1]) + held_out, name): scans.isin(members).to_numpy()
        for fold, own in context.comparison.folds.groupby("fold")
        for split, name in PARTITIONS.items()
        if len(members := own.loc[own["split"] == split, "scan"])
    }


def _known(ids: pd.Series) -> int:
    return int(ids[ids != ""].nunique())


def _has_several_views(scans: pd.DataFrame) -> bool:
    """Otherwise the numbers of patients would only repeat those of scans."""
    return _known(scans["patient"]) < (scans["patient"] != "").sum()


def _units(context: ReportContext, parts: list[pd.DataFrame]) -> Iterator[Line]:
    for unit, name in {"scan": context.nouns, "lesion": "lesions", "patient": "patients", "group": "groups"}.items():
        if (known := context.comparison.scans[unit] != "").any():
            title, counts = heading(name) + ("" if known.all() else ", where known"), [_known(p[unit]) for p in parts]
            yield title, [Cell(f"{n:,}") for n in counts], [(title, "", *counts)]
        elif unit == "patient":
            yield "Patients", [Cell("unknown")] * len(parts), []


def _medians(context: ReportContext, parts: list[pd.DataFrame]) -> Iterator[Line]:
    """Each row of a numeric subgroup holds the quartiles of its scan's column."""
    rows = context.comparison.subgroups
    for name, own in rows[rows["quartiles"].map(np.size) == len(QUARTILES)].groupby("name", sort=False):
        found = (own.loc[own["scan"].isin(part["scan"]), "quartiles"] for part in parts)
        values = np.array([next(iter(quartiles), [np.nan] * len(QUARTILES)) for quartiles in found])
        cells = [
            Cell("n/a") if np.isnan(mid) else Cell(f"{mid:g}", f"{low:g} to {high:g}") for low, mid, high in values
        ]
        records = [(heading(name), level, *row) for level, row in zip(QUARTILES, values.T, strict=True)]
        yield f"{heading(name)}: median and quartiles", cells, records


def _levels(scans: pd.DataFrame, subsets: Subsets, parts: list[pd.DataFrame]) -> Iterator[Line]:
    """A characteristic with only one level is only in the CSV."""
    names, several = [name for name, _ in subsets], _has_several_views(scans)
    for (name, level), inside in subsets.items():
        members = [part[inside[scans.index.get_indexer(part.index)]] for part in parts]
        patients = [_known(own["patient"]) for own in members]
        cells = [
            Cell(f"{len(own):,} ({len(own) / max(len(part), 1):.0%})", f"n = {n:,}" if n and several else "")
            for own, part, n in zip(members, parts, patients, strict=True)
        ]
        records = [(name, level, *map(len, members))]
        if any(patients):
            records.append((f"{name}, patients", level, *patients))
        yield f"{name}: {level}" if names.count(name) > 1 else "", cells, records
