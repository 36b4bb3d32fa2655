"""ROC curves: of the methods, of the model's classes, and of the model with its comparators.

A curve is the mean of its folds' curves, so its area is the AUC that the tables give.
"""

from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from bus_core.evaluation.cases import Cases
from bus_core.evaluation.clinical import birads
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.render.charts import DASHES, GREY, INK, MARKERS, SLATE, Chart, Look, key, panels, wrapped
from bus_core.reporting.render.wording import MINUS, TableRow, head_name, number

FALSE_RATES = np.linspace(0, 1, 501)
KINDS = {"reader": INK, "aided": "#117733", "model": "#882255"}
"""The colour of each kind of comparator."""


def of_methods(context: ReportContext, heads: dict[str, pd.DataFrame], stem: str, scope: str) -> Chart:
    """A plot for each head, with a curve for each encoder. The heads of an only encoder share one plot."""
    methods = pd.concat(heads.values())
    encoders = context.in_encoder_order(methods)["encoder"].unique()
    plots = heads if len(encoders) > 1 else {encoders[0]: methods}
    across = 2 if len(plots) == 4 else min(3, len(plots))
    down = -(-len(plots) // across)
    figure, grid = panels(down, across, 2.2 * down + 0.7, width=1.4 + 2 * across)
    for axes, (title, rows) in zip(grid.flat, plots.items(), strict=False):
        for row, (shade, dashes) in zip(rows.to_dict("records"), cycle(product([None, SLATE], DASHES))):
            look: Look = {"color": context.palette.colour(row["encoder"]), "label": number(row["auc"])}
            if len(encoders) == 1:
                look = {"color": shade or look["color"], "linestyle": dashes, "label": _label(row, head_name(row))}
            _draw_curve(axes, context.scores.cases[row["entry"]], **look)
        _frame(axes, title, loc="lower right", ncols=1 + (len(rows) > 5 and len(encoders) > 1), labelspacing=0.2)
    for axes in grid.flat[len(plots) :]:
        axes.remove()
    if len(encoders) > 1:
        key(figure, {encoder: {"color": context.palette.colour(encoder)} for encoder in encoders}, across + 1)
    return Chart(stem, "ROC curves", _on_test_scans(context) + scope, figure)


def of_classes(context: ReportContext) -> Chart:
    figure, axes = _with_long_legend(len(context.classes))
    classes = zip(*(fold.by_class() for fold in context.scores.cases[context.chosen.name]), strict=True)
    looks = cycle(product([context.palette.colour(context.chosen["encoder"]), INK, GREY], DASHES))
    for row, folds, (colour, dashes) in zip(context.by_class.to_dict("records"), classes, looks, strict=False):
        _draw_curve(axes, folds, color=colour, linestyle=dashes, label=_label(row, row["class"]))
    _frame(axes, "", loc="center left", bbox_to_anchor=(1.04, 0.5), handlelength=3)
    return Chart("roc", "The model's ROC curve for each class against the rest", _on_test_scans(context), figure)


def with_comparators(context: ReportContext, stem: str) -> Chart:
    """Every comparator is drawn: a yes-or-no call as a point, and a score as a curve."""
    scores, rows = context.clinical.analysis.scores, context.clinical.comparators.to_dict("records")
    folds, colour = scores.cases[context.chosen.name], context.palette.colour(context.chosen["encoder"])
    figure, axes = _with_long_legend(len(rows) + 2)
    label = _label(scores.summary.loc[context.chosen.name], "the model")
    _draw_curve(axes, folds, color=colour, linewidth=2, label=label)
    for point in context.clinical.utility.head(1).to_dict("records"):
        _draw_point(axes, point, color=colour, marker="*", markersize=9, label="the model at its threshold")
    looks = cycle(product(["none", "full", "left", "top"], MARKERS))
    for row, (fill, marker), dashes in zip(rows, looks, cycle(DASHES[1:])):
        comparator, name = context.clinical.by_name[row["name"]], wrapped(row["name"], 30)
        part = (
            f" ({row['scans']:,} of {len(scores.tested):,} {context.nouns})"
            if row["scans"] < len(scores.tested)
            else ""
        )
        theirs = [fold._replace(probabilities=comparator.scores[fold.scans]).scored() for fold in folds]
        look: Look = {
            "color": KINDS.get(row["kind"], SLATE),
            "marker": marker,
            "fillstyle": fill,
            "markeredgewidth": 0.7,
        }
        if row["name"] == birads.NAME:
            _draw_birads(axes, context, _label(row, "BI-RADS") + part)
        elif comparator.is_call:
            _draw_point(axes, row, label=name + part, **look)
        else:
            label = _label(row, name) + part
            _draw_curve(axes, theirs, linewidth=0.7, linestyle=dashes, markevery=0.3, label=label, **look)
    _frame(axes, "", loc="center left", bbox_to_anchor=(1.04, 0.5), handlelength=3)
    caption = _on_test_scans(context) + " A marker without a line is a yes-or-no call."
    if any(row["scans"] < len(scores.tested) for row in rows):
        caption += f" Not all curves are on the same {context.nouns}, as the legend says; the paired tests are."
    return Chart(stem, f"The model and its comparators, for the class {context.positive}", caption, figure)


def _on_test_scans(context: ReportContext) -> str:
    return f"On the test {context.nouns}." + context.if_folds(" A method's curve is the mean over the folds.")


def _label(row: TableRow, name: str) -> str:
    return f"{number(row['auc'])}  {wrapped(name, 30)}"


def _with_long_legend(lines: int) -> tuple[Any, Axes]:
    figure, [[axes]] = panels(1, 1, max(3.2, 0.6 + 0.17 * lines), width=6.2)
    axes.set_box_aspect(1)
    return figure, axes


def _draw_curve(axes: Axes, folds: Sequence[Cases], linewidth: float = 1, **look: Any) -> None:
    curves = [roc_curve(fold.labels, fold.probabilities)[:2] for fold in folds if len(set(fold.labels)) == 2]
    if curves:
        found = np.mean([np.interp(FALSE_RATES, *curve) for curve in curves], axis=0)
        axes.plot([0, *FALSE_RATES], [0, *found], linewidth=linewidth, **look)


def _draw_point(axes: Axes, row: TableRow, **look: Any) -> None:
    axes.plot(1 - row["specificity"], row["sensitivity"], linestyle="", clip_on=False, zorder=3, **look)


def _draw_birads(axes: Axes, context: ReportContext, label: str) -> None:
    """BI-RADS has a few categories and no curve, so each category is a named point."""
    test = context.clinical.analysis.scores.pooled(context.chosen.name)
    rated = test._replace(probabilities=context.clinical.ratings[test.scans]).scored()
    false, true, cuts = roc_curve(rated.labels, rated.probabilities, drop_intermediate=False)
    axes.plot(
        false, true, ":", color=GREY, marker="d", linewidth=0.7, markevery=slice(1, None), clip_on=False, label=label
    )
    names = {birads.SCORES.get(name): name for name in sorted(set(context.tested["birads"]))}
    for x, y, cut in zip(false[1:], true[1:], cuts[1:], strict=True):
        axes.annotate(f"≥{names[cut]}", (x, y), (3, -8), textcoords="offset points", color=SLATE, fontsize=6)


def _frame(axes: Axes, title: str, **legend: Any) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
    axes.set(title=wrapped(title, 30), xlabel=f"1 {MINUS} specificity", xlim=(-0.01, 1), ylim=(0, 1.01))
    axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], ylabel="Sensitivity")
    axes.legend(title="AUC", title_fontsize=7, borderaxespad=0.2, alignment="left", **legend)
