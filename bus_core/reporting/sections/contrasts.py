"""Paired differences: between encoders, and between graph heads and their baselines."""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting import tables
from bus_core.reporting.charts import INK, Chart, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import METRIC_TITLES
from bus_core.utils.text import count

MAX_GAINS = 12


def _family(pairs: pd.DataFrame) -> str:
    return (
        "Differences are paired, with 95% intervals; one is significant if p < 0.05 after Holm's correction for "
        f"{count(len(pairs), 'test')}."
    )


def _counted(context: ReportContext) -> str:
    return "; each fold chooses its own, and they are counted if they differ" if context.folds > 1 else ""


def encoder_blocks(context: ReportContext) -> Iterator[Block]:
    if context.analysis.ranked["encoder"].nunique() < 2:
        return
    pairs, metric = context.analysis.encoder_pairs, METRIC_TITLES[context.metric]
    columns = [
        tables.text("Encoder", "first", aside="first_head"),
        tables.number(metric, "first_score"),
        tables.text("Against", "second", aside="second_head"),
        tables.number(metric, "second_score"),
        *tables.DIFFERENCE_COLUMNS,
    ]
    caption = (
        f"Each encoder uses its best head on the validation scans, which is named under it{_counted(context)}. "
        + _family(pairs)
    )
    yield Table("encoder_differences", "Encoders, each with its best head", caption, pairs, columns, most=10)

    pairs = context.analysis.same_head_pairs
    if not pairs.empty:
        columns = [
            tables.HEAD,
            tables.CONTEXT,
            tables.text("Encoder", "first"),
            tables.number(metric, "first_score"),
            tables.text("Against", "second"),
            tables.number(metric, "second_score"),
            *tables.DIFFERENCE_COLUMNS,
        ]
        heads = pairs.groupby(["head", "context"], sort=False).size()
        title, most = "Encoders under the same head", min(max(heads.iloc[0], 6), 10)
        # With one head, it would repeat the table above.
        yield Table("same_head_differences", title, _family(pairs), pairs, columns, most, on_page=len(heads) > 1)


def graph_blocks(context: ReportContext) -> Iterator[Block]:
    if context.analysis.graph_gains.empty:
        return
    gains, metric = context.in_encoder_order(context.analysis.graph_gains), METRIC_TITLES[context.metric]
    columns = [
        *tables.ENTRY_COLUMNS,
        tables.number(metric, "graph_score"),
        tables.text("Baseline", "baseline"),
        tables.number(metric, "baseline_score"),
        *tables.DIFFERENCE_COLUMNS,
    ]
    caption = (
        "The baseline is the head without a graph, on the same embeddings, that is best on the validation "
        f"scans{_counted(context)}. {_family(gains)}"
    )
    drawn = len(gains) > 4
    yield Table(
        "graph_gains", "Graph heads against their baselines", caption, gains, columns, MAX_GAINS, on_page=not drawn
    )
    if drawn:
        yield _forest(context, gains.head(MAX_GAINS))


def _forest(context: ReportContext, gains: pd.DataFrame) -> Chart:
    rows = gains.to_dict("records")
    figure, [[axes]] = panels(1, 1, 0.7 + 0.22 * len(rows), width=6)
    axes.axvline(0, color=INK, linewidth=0.6)
    for place, row in enumerate(rows):
        look = context.palette.look(row["encoder"])
        axes.plot([row["difference_low"], row["difference_high"]], [place, place], color=look["color"])
        axes.plot(row["difference"], place, markerfacecolor=look["color"] if row["significant"] else "white", **look)
    names = [wrapped(f"{row['encoder']} with {row['head']}/{row['context']}", 44) for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Test {context.metric_name}, graph head minus baseline")
    caption = (
        "Each graph head against the best head without a graph on the same embeddings. Right of the line the graph "
        "helps. Bars are 95% intervals; a filled marker is significant after Holm's correction."
    )
    if len(gains) < len(context.analysis.graph_gains):
        caption += f" The first {len(gains)} of {len(context.analysis.graph_gains):,}; tables/graph_gains.csv has all."
    return Chart("graph_gains", "What the graph adds", caption, figure)
