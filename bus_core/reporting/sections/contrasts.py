"""Paired differences: between encoders, and between graph heads and their baselines.

A single difference is in the answer already, so its table is only a file.
"""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Column, Table
from bus_core.reporting.render.wording import heading
from bus_core.utils.text import count


def _family(pairs: pd.DataFrame) -> str:
    return (
        "Differences are paired, with 95% intervals; one is significant if p < 0.05 after Holm's correction for "
        f"{count(len(pairs), 'test')}."
    )


def _counted(context: ReportContext) -> str:
    return context.if_folds("; each fold chooses its own, and they are counted if they differ")


def _versus(context: ReportContext, score: str, other: Column, other_score: str) -> list[Column]:
    metric = heading(context.metric_name)
    return [tables.number(metric, score), other, tables.number(metric, other_score), *tables.DIFFERENCE_COLUMNS]


def encoders(context: ReportContext) -> Iterator[Block]:
    if context.analysis.ranked["encoder"].nunique() < 2:
        return
    pairs = context.analysis.encoder_pairs
    columns = [tables.text("Encoder", "first", aside="first_head")]
    columns += _versus(context, "first_score", tables.text("Against", "second", aside="second_head"), "second_score")
    caption = f"Each encoder is named with its best head on the validation scans{_counted(context)}. {_family(pairs)}"
    title = "Encoders, each with its best head"
    yield Table("encoder_differences", title, caption, pairs, columns, 10, on_page=len(pairs) > 1)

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
    title = "Graph heads against their baselines"
    yield Table("graph_gains", title, caption, gains, tables.METHOD_COLUMNS + columns, on_page=len(gains) > 1)
