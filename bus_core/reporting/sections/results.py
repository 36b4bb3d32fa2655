"""Every method's test scores, their ranking, and the pooled ROC curves."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from bus_core.evaluation.metrics import AT_THRESHOLD, auc
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.findings.results import result_rows, results_table
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import DASHES, GREY, INK, MARKERS, Chart, Look, key, panels, wrapped
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import METRIC_TITLES, MINUS, context_meanings, head_name, proper_name
from bus_core.results.comparison import ENTRY

MAX_HEADS = 6
POOLED = "The test scans of all folds are pooled, so these AUCs differ from the means over folds."

Heads = dict[str, pd.DataFrame]
"""Rows of `Analysis.summary`, by the name of their head and context."""


def blocks(context: ReportContext) -> Iterator[Block]:
    ranked, failures = context.analysis.ranked, context.comparison.failures
    if not (listed := context.analysis.summary.query("experiment == ''")).empty:
        yield scores_table(context, listed, "summary", "Test scores")
    if len(ranked) > 1:
        yield _ranking(context)
    if not ranked.empty and context.metric == "auc":
        if compared := not context.clinical.comparators.empty:
            yield _roc_with_comparators(context)
        if len(ranked) > 1 or not compared:
            yield _roc(context, "roc_methods" if compared else "roc")
    if not failures.empty:
        columns = [tables.ENCODER, tables.HEAD, tables.whole("Fold", "fold"), tables.text("Reason", "reason")]
        caption = "A row without a head is a whole job. The same command tries them again."
        yield Table("failures", "Failures", caption, failures, columns)


def scores_table(context: ReportContext, methods: pd.DataFrame, name: str, title: str) -> Table:
    """The results table of these rows of `Analysis.summary`, with intervals. Its CSV has one row for each method."""

    def with_spread(measures: Iterable[str]) -> list[str]:
        return [measure + part for measure in measures for part in ("", "_sd", "_low", "_high")]

    table = results_table(context.scores, result_rows(context.scores, methods, context.by_source), name, title)
    caption = [table.caption, "The CSV pools the sources."] if table.frame["source"].any() else [table.caption]
    caption += ["With 95% intervals.", *context_meanings(methods[methods["ranked"]])]
    status = ["validation_score", "folds", "complete", "ranked", "experiment", "leaks"]
    first = [*ENTRY, *with_spread(METRIC_TITLES), "homophily", "homophily_sd", *status]
    frame = methods[[*first, *with_spread(AT_THRESHOLD.values()), "needs_mask"]]
    return replace(table, caption=" ".join(caption), frame=frame, shown=table.frame)


def _drawn(context: ReportContext, most: int) -> tuple[Heads, list[str]]:
    """The ranked methods of the coloured encoders under the study's first `most` heads, and their encoders."""
    ranked = context.analysis.ranked
    groups = ranked[ranked["encoder"].isin(context.palette.leading)].sort_index().groupby(ENTRY[1:], sort=False)
    heads = {head_name(rows.iloc[0]): context.in_encoder_order(rows) for _, rows in list(groups)[:most]}
    return heads, list(context.in_encoder_order(pd.concat(heads.values()))["encoder"].unique())


def _scope(context: ReportContext) -> str:
    shown = len(context.palette.leading)
    text = f" The leading {shown} of {len(context.encoders)} encoders." if shown < len(context.encoders) else ""
    if context.analysis.ranked["by_source"].any():
        text += " The sources are pooled, also for methods that are given masks."
    return text


def _ranking(context: ReportContext) -> Chart:
    (heads, encoders), metric = _drawn(context, 2 * MAX_HEADS), context.metric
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
        f"{context.if_folds('Mean over folds, with its', 'With the')} 95% interval. All methods share their test "
        f"scans, so overlapping intervals do not rule out a difference; the paired tests decide.{_scope(context)}"
    )
    return Chart("ranking", f"Test {context.metric_name} by head and encoder", caption, figure)


def _roc(context: ReportContext, stem: str) -> Chart:
    """A plot for each head, with a curve for each encoder. The heads of an only encoder share one plot."""
    heads, encoders = _drawn(context, MAX_HEADS)
    plots = heads if len(encoders) > 1 else {encoders[0]: pd.concat(heads.values())}
    across = 2 if len(plots) == 4 else min(3, len(plots))
    down = -(-len(plots) // across)
    figure, grid = panels(down, across, 2.2 * down + 0.7, width=1.4 + 2 * across, sharey=True)
    for axes, (title, rows) in zip(grid.flat, plots.items(), strict=False):
        for row, dashes in zip(rows.to_dict("records"), cycle(DASHES)):
            name, dashes = ("", "-") if len(encoders) > 1 else (head_name(row), dashes)
            _draw_roc(axes, context, row["entry"], name, color=context.palette.colour(row["encoder"]), linestyle=dashes)
        _frame_roc(axes, title, loc="lower right", ncols=1 + (len(rows) > MAX_HEADS), labelspacing=0.2)
    for axes in grid.flat[len(plots) :]:
        axes.remove()
    if len(encoders) > 1:
        key(figure, {encoder: {"color": context.palette.colour(encoder)} for encoder in encoders}, across + 1)
    return Chart(stem, "ROC curves", context.if_folds(POOLED, "On the test scans.") + _scope(context), figure)


def _draw_roc(axes: Axes, context: ReportContext, method: int, name: str, **look: Any) -> None:
    test = context.scores.pooled(method)
    label = f"{auc(test.labels, test.probabilities):.3f}  {wrapped(name, 24)}".strip()
    axes.plot(*roc_curve(test.labels, test.probabilities)[:2], linewidth=1, label=label, **look)


def _roc_with_comparators(context: ReportContext) -> Chart:
    """A yes-or-no call is a point, and a score is a curve."""
    figure, [[axes]] = panels(1, 1, 3.0, width=4.8)
    _draw_roc(axes, context, context.chosen.name, "the model", color=context.palette.colour(context.chosen["encoder"]))
    test, markers, dashes = context.scores.pooled(context.chosen["entry"]), cycle(MARKERS), cycle(DASHES[1:])
    for row in context.clinical.comparators.to_dict("records"):
        comparator, name = context.clinical.by_name[row["name"]], wrapped(proper_name(row["name"]), 20)
        if comparator.is_call:
            look: Look = {"marker": next(markers), "markerfacecolor": "white", "linestyle": "", "clip_on": False}
            axes.plot(1 - row["specificity"], row["sensitivity"], color=INK, label=name, **look)
        else:
            scores = comparator.scores[test.scans]
            false, true, _ = roc_curve(test.labels[~np.isnan(scores)], scores[~np.isnan(scores)])
            axes.plot(false, true, color=INK, linewidth=0.9, linestyle=next(dashes), label=f"{row['auc']:.3f}  {name}")
    _frame_roc(axes, "", loc="center left", bbox_to_anchor=(1.04, 0.5), handlelength=3)
    return Chart("roc", "The model and its comparators", context.if_folds(POOLED, "On the test scans."), figure)


def _frame_roc(axes: Axes, title: str, **legend: Any) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
    axes.set(title=wrapped(title, 30), xlabel=f"1 {MINUS} specificity", xlim=(-0.01, 1), ylim=(0, 1.01))
    axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], ylabel="Sensitivity")
    axes.legend(title="AUC", title_fontsize=7, borderaxespad=0.2, alignment="left", **legend)
