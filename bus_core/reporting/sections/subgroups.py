"""Test scores by source, device, BI-RADS category and the user's own columns, and the Dice of found lesions."""

import re
from collections.abc import Iterator

from bus_core.evaluation.breakdown import MIN_SCANS
from bus_core.evaluation.dice import POOR_DICE, dice_by_source
from bus_core.reporting import tables
from bus_core.reporting.context import ReportContext
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import entry_name, factor_title, heading, percent
from bus_core.results.comparison import ENTRY

MAX_LEVELS = 16


def subgroup_tables(context: ReportContext) -> Iterator[Table]:
    """The page shows the chosen entry, and the CSV files the others too."""
    facts, at_threshold = context.facts, context.analysis.scores.has_validation_thresholds
    where = f"the validation threshold for {percent(facts.sensitivity)} sensitivity"
    caption = (
        f"For {entry_name(context.chosen)}, at {where if at_threshold else f'a threshold of {facts.threshold:.3g}'}. "
        f"With 95% intervals, except for a perfect score or one from fewer than {MIN_SCANS} scans."
    )
    measures = [
        *(tables.whole(heading(name), kind) for name, kind in zip(context.classes, tables.CLASS_COLUMNS, strict=True)),
        tables.number("AUC", "auc"),
        *(
            tables.number(heading(name), name + "_at_threshold" * at_threshold)
            for name in ("sensitivity", "specificity")
        ),
    ]
    names: set[str] = set()
    for factor, rows in context.subgroups.groupby("factor", sort=False):
        if rows["level"].nunique() == 1:
            continue
        name = "by_" + (re.sub("[^a-z0-9]+", "_", factor.lower())[:40].strip("_") or "subgroup")
        while name in names:
            name += "_2"
        names.add(name)
        title, frame = factor_title(factor), rows.drop(columns="factor")
        columns, shown = [tables.text(title, "level"), *measures], frame[frame["entry"] == context.chosen.name]
        yield Table(
            name,
            f"By {title if factor == 'birads' else factor}",
            caption,
            frame,
            columns,
            MAX_LEVELS,
            shown=shown,
        )


def left_out_sources(context: ReportContext) -> Table:
    analysis = context.analysis
    frame, columns = analysis.ranked[ENTRY], [*tables.ENTRY_COLUMNS]
    for fold, source in enumerate(context.facts.fold_names):
        name = f"{context.metric} on {source}"
        frame = frame.assign(**analysis.estimates["by_fold"][frame.index, fold].columns(name))
        columns.append(tables.number(source, name))
    caption = f"Test {context.metric_name} on each source, with its 95% interval, after training on the others."
    return Table("leave_source_out", "Leaving one source out", caption, frame, columns, on_page=len(frame) > 1)


def dice_table(context: ReportContext) -> Table:
    columns = [
        tables.ENCODER,
        tables.text("Source", "source"),
        tables.whole("Scans", "scans"),
        tables.number("Mean Dice", "dice"),
        tables.number("Median", "median"),
        tables.number(f"Under {POOR_DICE}", "poor", ".0%"),
    ]
    caption = (
        "On the test scans that have a mask. Dice is the overlap of the found lesion and the mask: 1 if they are "
        "equal, 0 if they do not touch. With the 95% interval of the mean."
    )
    frame = context.in_encoder_order(dice_by_source(context.analysis))
    return Table("dice", "How well the lesion is found", caption, frame, columns)
