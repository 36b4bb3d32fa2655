"""The flow of scans, from the images found to those tested."""

import pandas as pd

from bus_core.reporting.charts import INK, Chart, panels, wrapped
from bus_core.reporting.context import ReportContext
from bus_core.utils.text import count

BOX = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": INK, "linewidth": 0.6}
ARROW = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
STAGES_X, LOSSES_X = 0.22, 0.44


def tally(context: ReportContext, scans: pd.DataFrame) -> str:
    return ", ".join(f"{(scans['label'] == label).sum():,} {name}" for label, name in enumerate(context.classes))


def exclusions(context: ReportContext) -> dict[str, int]:
    cohort = context.facts.cohort
    unexplained = cohort.found - sum(cohort.left_out.values()) - len(context.comparison.scans)
    return {reason: n for reason, n in (cohort.left_out | {"see the notes": unexplained}).items() if n > 0}


def _not_tested(context: ReportContext, scans: int) -> str:
    if context.folds > 1 or context.comparison.folds.empty:
        return f"{scans:,} never tested" if scans else ""
    sizes = context.comparison.folds["split"].value_counts()
    uses = {"train": "training", "validation": "validation"}
    return "\n".join(f"{sizes[split]:,} for {use}" for split, use in uses.items() if split in sizes)


def flow_chart(context: ReportContext) -> Chart:
    scans, excluded = context.comparison.scans, exclusions(context)
    tested = scans.iloc[context.analysis.tested]
    stages = [
        f"{count(context.facts.cohort.found, 'image')} found",
        f"{count(len(scans), 'scan')} in {count(scans['group'].nunique(), 'group')}\n{tally(context, scans)}",
        f"{count(len(tested), 'scan')} tested\n{tally(context, tested)}",
    ]
    reasons = [wrapped(f"{reason}: {n:,}", 48) for reason, n in excluded.items()]
    losses = [
        "\n".join([f"{sum(excluded.values()):,} left out", *reasons]) if excluded else "",
        _not_tested(context, len(scans) - len(tested)),
    ]
    # The y axis counts lines of text, downward.
    gaps = [max(4.2, loss.count("\n") + 3.5) for loss in losses]
    levels = [0, gaps[0], sum(gaps)]
    figure, [[axes]] = panels(1, 1, 0.16 * (levels[-1] + 4), width=5.6)
    axes.set(xlim=(0, 1), ylim=(levels[-1] + 1.6, -1.2))
    axes.set_axis_off()
    for level, stage in zip(levels, stages, strict=True):
        axes.text(STAGES_X, level, stage, ha="center", va="center", bbox=BOX, zorder=4)
    for top, bottom, loss in zip(levels, levels[1:], losses, strict=False):
        axes.annotate("", (STAGES_X, bottom - 1.3), (STAGES_X, top), arrowprops=ARROW)
        if loss:
            middle = (top + bottom) / 2 - 0.3
            axes.annotate("", (LOSSES_X, middle), (STAGES_X, middle), arrowprops=ARROW)
            axes.text(LOSSES_X + 0.01, middle, loss, va="center", bbox=BOX)
    return Chart("flow", "Flow of scans", "From the images found to the scans that were tested.", figure)
