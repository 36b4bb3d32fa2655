"""Every entry's test scores, and the pooled ROC curves."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from bus_core.evaluation.metrics import AT_THRESHOLD, auc
from bus_core.reporting import tables
from bus_core.reporting.charts import DASHES, GREY, SLATE, Chart, Look, key, panels, wrapped
from bus_core.reporting.clinical.comparators import draw_comparators
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import CONTEXTS, METRIC_TITLES, MINUS, Row, entry_name, head_name, percent
from bus_core.results.comparison import ENTRY

MAX_ROWS = 50
"""Ten encoders with the usual heads. A table that is longer still shows half as many."""
MAX_HEADS = 6


def blocks(context: ReportContext) -> Iterator[Block]:
    summary = context.analysis.summary
    listed = summary[summary["experiment"] == ""]
    if not listed.empty:
        yield scores_table(context, listed, "summary", "Test scores")
    if len(context.analysis.ranked) > 1:
        yield _ranking(context)
    if not context.analysis.ranked.empty and context.metric == "auc":
        yield _roc(context)
    if not context.comparison.failures.empty:
        columns = [tables.ENCODER, tables.HEAD, tables.text("Fold", "fold"), tables.text("Reason", "reason")]
        yield Table("failures", "Failures", "The same command tries them again.", context.comparison.failures, columns)


def scores_table(context: ReportContext, entries: pd.DataFrame, name: str, title: str) -> Table:
    """Rows of `Analysis.summary`."""

    def with_spread(measures: Iterable[str]) -> list[str]:
        return [measure + part for measure in measures for part in ("", "_sd", "_low", "_high")]

    status = ["validation_score", "folds", "complete", "ranked", "experiment", "leaks"]
    first = [*ENTRY, *with_spread(METRIC_TITLES), "homophily", "homophily_sd", *status]
    frame = entries[[*first, *with_spread(AT_THRESHOLD.values()), "needs_mask"]]
    facts, fixed = context.facts, f"{context.facts.threshold:.3g}"
    columns = [tables.text("Encoder", "encoder", aside="note"), tables.HEAD_IN_CONTEXT, tables.number("AUC", "auc")]
    caption = "Mean over folds (± sd), with its 95% interval." if context.folds > 1 else "With 95% intervals."
    if context.analysis.scores.has_validation_thresholds:
        columns += [
            tables.number(f"{METRIC_TITLES[rate]} at threshold", AT_THRESHOLD[rate], sd=False)
            for rate in ("sensitivity", "specificity")
        ]
        caption += f" At threshold: the one that gives {percent(facts.sensitivity)} sensitivity on validation scans."
    columns += [
        tables.number(f"{METRIC_TITLES[rate]} at {fixed}", rate, sd=rate == "accuracy")
        for rate in ("accuracy", "sensitivity", "specificity", "f1")
    ]
    caption += f" At {fixed}: a scan is called {context.classes[1]} from that probability."
    if (entries["by_source"] & entries["ranked"]).any():
        caption += (
            " An entry that is given masks has a row for all test scans of each source; the CSV pools the sources."
        )
    if entries["ranked"].any():
        used = set(entries.loc[entries["uses_graph"], "context"])
        caption = " ".join([caption, *(meaning for kind, meaning in CONTEXTS.items() if kind in used)])
    shown = pd.DataFrame([line for row in entries.to_dict("records") for line in _lines(context, row)])
    return Table(
        name, title, caption, frame, columns, MAX_ROWS if len(shown) <= MAX_ROWS else MAX_ROWS // 2, shown=shown
    )


def _lines(context: ReportContext, row: Row) -> list[Row]:
    if row["by_source"] and row["ranked"]:
        sources = context.by_source(row["entry"]).to_dict("records")
        return [{**row, **own, "note": f"on {own['level']}", "auc_sd": None, "accuracy_sd": None} for own in sources]
    return [{**row, "note": "given masks" if row["needs_mask"] else ""}]


def _heads(context: ReportContext) -> dict[str, pd.DataFrame]:
    """The ranked entries of the coloured encoders, by head and context, in the order of the study."""
    ranked = context.analysis.ranked
    shown = ranked[ranked["encoder"].isin(context.palette.leading)].sort_index()
    groups = shown.groupby(["head", "context"], sort=False)
    return {head_name(rows.iloc[0]): context.in_encoder_order(rows) for _, rows in groups}


def _encoders(context: ReportContext, heads: dict[str, pd.DataFrame]) -> list[str]:
    return list(context.in_encoder_order(pd.concat(heads.values()))["encoder"].unique())


def _scope(context: ReportContext) -> str:
    shown = len(context.palette.leading)
    text = f" The leading {shown} of {len(context.encoders)} encoders." if shown < len(context.encoders) else ""
    return text + " The sources are pooled, also for entries given masks." * bool(
        context.analysis.ranked["by_source"].any()
    )


def _ranking(context: ReportContext) -> Chart:
    heads, metric = dict(list(_heads(context).items())[: 2 * MAX_HEADS]), context.metric
    encoders = _encoders(context, heads)
    figure, [[axes]] = panels(1, 1, 2.1 + 0.08 * len(encoders))
    step = min(0.14, 0.75 / len(encoders))
    for place, rows in enumerate(heads.values()):
        for row in rows.to_dict("records"):
            x = place + step * (encoders.index(row["encoder"]) - (len(encoders) - 1) / 2)
            look = context.palette.look(row["encoder"])
            axes.plot([x, x], [row[f"{metric}_low"], row[f"{metric}_high"]], color=look["color"])
            axes.plot(x, row[metric], **look)
    axes.set_xticks(range(len(heads)), [wrapped(name, 100 // len(heads)) for name in heads])
    axes.set(xlim=(-0.5, len(heads) - 0.5), ylabel=f"Test {context.metric_name}")
    axes.grid(axis="y")
    key(figure, {name: context.palette.look(name) for name in encoders})
    caption = (
        f"{'Mean over folds, with its' if context.folds > 1 else 'With the'} 95% interval. All entries share "
        "their test scans, so overlapping intervals do not rule out a difference; the paired tests decide."
        + _scope(context)
    )
    return Chart("ranking", f"Test {context.metric_name} by head and encoder", caption, figure)


def _draw_roc(axes: Axes, context: ReportContext, entry: int, name: str, look: Look) -> None:
    _, labels, probabilities, *_ = context.analysis.scores.pooled(entry)
    false, true, _ = roc_curve(labels, probabilities)
    axes.plot(false, true, linewidth=1, label=f"{auc(labels, probabilities):.3f}  {name}".strip(), **look)


def _frame_roc(axes: Axes, title: str, beside: bool = False, **legend: Any) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
    axes.set(title=wrapped(title, 30), xlabel=f"1 {MINUS} specificity", xlim=(-0.01, 1), ylim=(0, 1.01))
    axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    place = {"loc": "center left", "bbox_to_anchor": (1.04, 0.5)} if beside else {"loc": "lower right"}
    axes.legend(title="AUC", title_fontsize=7, borderaxespad=0.2, alignment="left", **place, **legend)


def _roc_of_heads(context: ReportContext, heads: dict[str, pd.DataFrame], encoder: str) -> Figure:
    figure, [[axes]] = panels(1, 1, 3.0, width=4.8)
    dashes = {uses_graph: cycle(DASHES) for uses_graph in (True, False)}
    for name, rows in heads.items():
        uses_graph = rows["uses_graph"].iloc[0]
        colour = SLATE if uses_graph else context.palette.colour(encoder)
        _draw_roc(
            axes, context, rows.index[0], wrapped(name, 20), {"color": colour, "linestyle": next(dashes[uses_graph])}
        )
    draw_comparators(axes, context)
    _frame_roc(axes, encoder, beside=True, handlelength=3)
    axes.set_ylabel("Sensitivity")
    return figure


def _roc_of_encoders(context: ReportContext, heads: dict[str, pd.DataFrame], encoders: list[str]) -> Figure:
    """A plot for each head, under one of the chosen entry and its comparators if there are any."""
    compared = int(not context.clinical.comparators.empty)
    across = 2 if len(heads) == 4 else min(3, max(len(heads), 1 + compared))
    down = compared + -(-len(heads) // across)
    figure, grid = panels(down, across, 2.2 * down + 0.5, width=1.2 + 2 * across, sharey=True)
    looks = {encoder: {"color": context.palette.colour(encoder)} for encoder in encoders}
    if compared:
        chosen, axes = context.chosen, grid[0, 0]
        _draw_roc(
            axes,
            context,
            chosen["entry"],
            wrapped(entry_name(chosen), 30),
            {"color": context.palette.colour(chosen["encoder"])},
        )
        draw_comparators(axes, context)
        _frame_roc(axes, "The model and its comparators", beside=True, handlelength=3)
        axes.get_legend().set_in_layout(False)  # It lies over the empty places of its row.
    for axes, (name, rows) in zip(grid[compared:].flat, heads.items(), strict=False):
        for entry, encoder in rows["encoder"].items():
            _draw_roc(axes, context, entry, "", looks[encoder])
        _frame_roc(axes, name, ncols=1 + (len(rows) > 5), handlelength=1, columnspacing=0.8, labelspacing=0.2)
    for axes in grid[:, 0]:
        axes.set_ylabel("Sensitivity")
    for axes in grid.flat:
        if not axes.has_data():
            axes.remove()
    key(figure, looks, columns=across + 1)
    return figure


def _roc(context: ReportContext) -> Chart:
    heads = dict(list(_heads(context).items())[:MAX_HEADS])
    encoders = _encoders(context, heads)
    if len(encoders) == 1:
        figure = _roc_of_heads(context, heads, encoders[0])
    else:
        figure = _roc_of_encoders(context, heads, encoders)
    caption = "On the test scans."
    if context.folds > 1:
        caption = "The test scans of all folds are pooled, so these AUCs differ from the means over folds."
    return Chart("roc", "ROC curves", caption + _scope(context), figure)
