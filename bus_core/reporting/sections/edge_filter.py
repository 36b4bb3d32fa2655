"""The edge filter with training labels only, beside the published one that reads test labels."""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting import tables
from bus_core.reporting.charts import INK, Chart, Look, key, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import LEAKS, setting
from bus_core.results.comparison import ENTRY

FILTERS = {"none": "no filter", "train": "by training labels", "leak": "as published"}
LOOKS: dict[str, Look] = {
    "none": {"linestyle": "-", "marker": "o"},
    "train": {"linestyle": "--", "marker": "s", "markerfacecolor": "none", "markersize": 7},
    "leak": {"linestyle": ":", "marker": "x", "color": INK, "markersize": 6},
}
MAX_ROWS = 36


def varies_edge_filter(entries: pd.DataFrame) -> pd.Series:
    """Which rows of `Analysis.summary` belong to a side experiment in which some head filters its edges."""
    filters = entries["settings"].map(lambda own: str(own.get("edge_filter")))
    experiments = entries.loc[filters.isin(["train", "leak"]), "experiment"]
    return entries["experiment"].isin(experiments) & filters.isin(list(FILTERS))


def edge_filter(context: ReportContext, entries: pd.DataFrame) -> Iterator[Block]:
    """`entries` are rows of `Analysis.summary`."""
    thresholds = [one.get("threshold") for one in entries["settings"]]
    frame = entries.assign(
        order=[-float("inf") if threshold is None else threshold for threshold in thresholds],
        threshold=[setting(threshold) for threshold in thresholds],
        edge_filter=[one["edge_filter"] for one in entries["settings"]],
        edges=context.analysis.scores.results.groupby("entry")["edges"].mean(),
    )
    frame = context.in_encoder_order(frame.sort_values(["context", "order", "leaks", "edge_filter"]))
    measures = [metric + part for metric in ("accuracy", "auc") for part in ("", "_low", "_high")]
    frame = frame[[*ENTRY, "threshold", "edge_filter", "leaks", "folds", "complete", "edges", "homophily", *measures]]
    columns = [
        *tables.ENTRY_COLUMNS,
        tables.text("Threshold", "threshold"),
        Column("Filter", lambda row: Cell(FILTERS[row["edge_filter"]])),
        tables.whole("Test edges", "edges"),
        tables.number("Homophily", "homophily"),
        tables.number("Accuracy", "accuracy"),
        tables.number("AUC", "auc"),
    ]
    caption = (
        "Test scores with 95% intervals; not ranked. The filter drops strong edges across "
        "classes and weak ones within a class. As published it reads the labels of test scans, so its scores "
        "cannot be reached on a new scan."
    )
    yield Table("edge_filter", "Edge filter", caption, frame, columns, MAX_ROWS)
    yield _chart(context, frame)


def _chart(context: ReportContext, frame: pd.DataFrame) -> Chart:
    encoder, graph_context = frame[["encoder", "context"]].iloc[0]
    drawn = frame[(frame["encoder"] == encoder) & (frame["context"] == graph_context)]
    steps, titles = pd.Index(drawn["threshold"].unique()), {"accuracy": "Test accuracy", "homophily": "Homophily"}
    figure, [row] = panels(1, len(titles), 2.5, width=6.4)
    looks = {}
    for (how, leaks), line in drawn.groupby(["edge_filter", "leaks"], sort=False):
        name = f"{FILTERS[how]}: {LEAKS}" if leaks else FILTERS[how]
        looks[name] = {"color": context.palette.colour(encoder)} | LOOKS[how]
        for axes, measure in zip(row, titles, strict=True):
            axes.plot(steps.get_indexer(line["threshold"]), line[measure], **looks[name])
    for axes, title in zip(row, titles.values(), strict=True):
        axes.set_xticks(range(len(steps)), steps)
        axes.set(xlabel="Threshold", ylabel=title, title=wrapped(f"{encoder}, {graph_context} context", 40))
    key(figure, looks, columns=3)
    return Chart("edge_filter", "The effect of the edge filter and of its leak", "On the test scans.", figure)
