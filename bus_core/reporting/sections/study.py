"""The methods section of the page: its paragraphs, the data, and how each entry was made."""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting import tables
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.sections.flow import flow_chart
from bus_core.reporting.sections.methods import paragraphs
from bus_core.reporting.sections.table1 import table1
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import settings
from bus_core.utils.text import series


def data_blocks(context: ReportContext) -> Iterator[Block]:
    yield table1(context)
    yield flow_chart(context)
    yield _sources(context)


def method_blocks(context: ReportContext) -> Iterator[Block]:
    yield from paragraphs(context).values()
    if not context.comparison.origins.empty:
        yield _origins(context)
    if not context.comparison.heads.empty:
        yield _models(context)


def _sources(context: ReportContext) -> Table:
    counts = context.comparison.scans.groupby("source").agg(
        scans=("label", "size"), positive=("label", "sum"), groups=("group", "nunique")
    )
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
    alike = frame.query("not leaks").groupby(["encoder", "code", "recipe", "needs_mask"], sort=False, as_index=False)
    columns = [
        tables.ENCODER,
        Column("Heads", lambda row: Cell(series(row["head"]))),
        tables.text("Version of bus-graph", "code"),
        Column("Training of the encoder", lambda row: Cell(row["recipe"] or "none")),
        Column("Given test masks", lambda row: Cell("yes" if row["needs_mask"] else "no")),
    ]
    caption = "A report joins all studies on the same scans and partitions, so these can differ."
    return Table("origins", "How each entry was made", caption, frame, columns, 20, shown=alike.agg({"head": list}))


def _models(context: ReportContext) -> Table:
    heads = context.in_encoder_order(context.comparison.heads).sort_values("experiment", kind="stable")
    frame = heads[["encoder", "head", "kind", "description", "uses_graph", "experiment", "leaks"]].assign(
        settings=heads["settings"].map(settings), encoder_description=heads["encoder"].map(context.facts.encoders)
    )
    columns = [tables.ENCODER, tables.HEAD, tables.text("Settings", "settings")]
    return Table("models", "Settings of the heads", "As configured, before any tuning.", frame, columns, on_page=False)
