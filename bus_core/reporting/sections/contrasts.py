"""Paired differences: between encoders, and between graph heads and their baselines."""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import INK, Chart, panels, wrapped
from bus_core.reporting.render.tables import Column, Table
from bus_core.reporting.render.wording import METRIC_TITLES, method_name
from bus_core.utils.text import count

MAX_GAINS = 12


def _family(pairs: pd.DataFrame) -> str:
    return (
        "Differences are paired, with 95% intervals; one is significant if p < 0.05 after Holm's correction for "
        f"{count(len(pairs), 'test')}."
    )


def _counted(context: ReportContext) -> str:
    return context.if_folds("; each fold chooses its own, and they are counted if they differ")


def _versus(context: ReportContext, score: str, other: Column, other_score: str) -> list[Column]:
    metric = METRIC_TITLES[context.metric]
    return [tables.number(metric, score), other, tables.number(metric, other_score), *tables.DIFFERENCE_COLUMNS]


def encoders(context: ReportContext) -> Iterator[Block]:
    if context.analysis.ranked["encoder"].nunique() < 2:
        return
    pairs = context.analysis.encoder_pairs
    columns = [tables.text("Encoder", "first", aside="first_head")]
    columns += _versus(context, "first_score", tables.text("Against", "second", aside="second_head"), "second_score")
    caption = f"Each encoder is named with its best head on the validation scans{_counted(context)}. {_family(pairs)}"
    yield Table("encoder_differences", "Encoders, each with its best head", caption, pairs, columns, most=10)

    if not (pairs := context.analysis.same_head_pairs).empty:
        columns = [tables.HEAD_IN_CONTEXT, tables.text("Encoder", "first")]
        columns += _versus(context, "first_score", tables.text("Against", "second"), "second_score")
        heads = pairs.groupby(["head", "context"], sort=False).size()
        title, most = "Encoders under the same head", min(max(heads.iloc[0], 6), 10)
        # With one head, this table would repeat the one above.
        yield Table("same_head_differences", title, _family(pairs), pairs, columns, most, on_page=len(heads) > 1)


def graphs(context: ReportContext) -> Iterator[Block]:
    if context.analysis.graph_gains.empty:
        return
    gains = context.in_encoder_order(context.analysis.graph_gains)
    columns = _versus(context, "graph_score", tables.text("Baseline", "baseline"), "baseline_score")
    caption = (
        "The baseline is the head without a graph, on the same embeddings, that is best on the validation "
        f"scans{_counted(context)}. {_family(gains)}"
    )
    title, drawn = "Graph heads against their baselines", len(gains) > 4
    yield Table("graph_gains", title, caption, gains, tables.METHOD_COLUMNS + columns, MAX_GAINS, on_page=not drawn)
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
    names = [wrapped(method_name(row | {"uses_graph": True}), 44) for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Test {context.metric_name}, graph head minus baseline")
    caption = (
        "Each graph head against the best head without a graph on the same embeddings. Right of the line the graph "
        "helps. Bars are 95% intervals; a filled marker is significant after Holm's correction."
    )
    if len(gains) < len(context.analysis.graph_gains):
        caption += f" The first {len(gains)} of {len(context.analysis.graph_gains):,}; tables/graph_gains.csv has all."
    return Chart("graph_gains", "What the graph adds", caption, figure)
