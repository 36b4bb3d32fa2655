"""The sections on the data and the methods: Table 1, the flow of scans, the sources, and how results were made."""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.findings.methods import paragraphs
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import INK, Chart, panels, wrapped
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import amount, settings
from bus_core.reporting.sections.table1 import PARTITIONS, table1
from bus_core.utils.text import count

BOX = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": INK, "linewidth": 0.6}
ARROW = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
STAGES_X, LOSSES_X = 0.22, 0.44


def data(context: ReportContext) -> Iterator[Block]:
    yield table1(context)
    yield _flow(context)
    yield _sources(context)


def methods(context: ReportContext) -> Iterator[Block]:
    yield from paragraphs(context).values()
    if not context.comparison.origins.empty:
        yield _origins(context)
    if not context.comparison.heads.empty:
        yield _models(context)


def _sources(context: ReportContext) -> Table:
    by_source = context.comparison.scans.groupby("source")
    counts = by_source.agg(scans=("label", "size"), groups=("group", "nunique"))
    if context.target.is_binary:
        counts.insert(1, "positive", by_source["label"].sum())
    facts = [source.model_dump(exclude={"simulated"}) for source in context.facts.cohort.sources]
    frame = pd.DataFrame(facts).rename(columns={"name": "source"}).join(counts, on="source")
    frame["licence"] = frame["licence"].replace("", "not recorded")
    columns = [tables.text("Source", "source", aside="citation"), tables.text("Licence", "licence")]
    caption = f"The fingerprint of the data is {context.facts.cohort.fingerprint}."
    credited = any(source.citation or source.licence for source in context.facts.cohort.sources)
    return Table("sources", "Sources", caption, frame, columns, most=20, on_page=credited)


def _origins(context: ReportContext) -> Table:
    leaks = context.comparison.heads[["encoder", "head", "leaks"]]
    frame = context.in_encoder_order(context.comparison.origins.merge(leaks))
    frame = frame.assign(runs=frame["runs"].map(" ".join))
    columns = [tables.ENCODER, tables.HEAD, tables.text("Version", "code"), tables.text("Fine-tuning", "recipe")]
    caption = "A report joins all studies on the same scans and partitions, so these can differ."
    return Table("origins", "How each method was made", caption, frame, columns, on_page=False)


def _models(context: ReportContext) -> Table:
    heads = context.in_encoder_order(context.comparison.heads).sort_values("experiment", kind="stable")
    frame = heads[["encoder", "head", "kind", "description", "uses_graph", "experiment", "leaks"]].assign(
        settings=heads["settings"].map(settings), encoder_description=heads["encoder"].map(context.facts.encoders)
    )
    columns = [tables.ENCODER, tables.HEAD, tables.text("Settings", "settings")]
    return Table("models", "Settings of the heads", "As configured, before any tuning.", frame, columns, on_page=False)


def _not_tested(context: ReportContext, scans: int) -> str:
    if context.folds > 1 or context.comparison.folds.empty:
        return f"{scans:,} never tested" if scans else ""
    sizes = context.comparison.folds["split"].value_counts()
    return "\n".join(f"{sizes[split]:,} for {PARTITIONS[split]}" for split in ("train", "validation") if split in sizes)


def _flow(context: ReportContext) -> Chart:
    scans, tested, excluded = context.comparison.scans, context.tested, context.exclusions
    stages = [
        f"{count(context.facts.cohort.found, 'file')} found",
        f"{amount(scans)} in {count(scans['group'].nunique(), 'group')}\n{wrapped(context.tally(scans), 44)}",
        f"{amount(tested)} tested\n{wrapped(context.tally(tested), 44)}",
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
    return Chart("flow", f"Flow of {context.nouns}", "From the files found to those that were tested.", figure)
