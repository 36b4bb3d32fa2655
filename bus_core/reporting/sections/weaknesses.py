"""Where the model fails: in subgroups, in calibration, and at the threshold."""

import re
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bus_core.evaluation.breakdown import MIN_SCANS, POOR_DICE, dice_by_source
from bus_core.evaluation.calibration import Reliability, reliability
from bus_core.evaluation.metrics import confusion, ratio
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import GREY, Chart, panels, wrapped
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import heading, number, proper_name
from bus_core.results.comparison import ENTRY

RATES = {"accuracy": "Accuracy", "sensitivity": "Sens.", "specificity": "Spec.", "precision": "Precision"}
RATES |= {name: name.upper() for name in ("npv", "f1", "fpr", "fdr", "fnr", "mcc")}
FULL_BIN = 10
MAX_LEVELS = 16


def blocks(context: ReportContext) -> Iterator[Block]:
    if context.design.leaves_sources_out:
        yield _left_out_sources(context)
    yield from _subgroups(context)
    if not context.comparison.dice.empty:
        yield _dice(context)
    yield _calibration(context)
    yield _confusion_table(context)
    yield _reliability_and_confusion(context)


def _calibration(context: ReportContext) -> Table:
    titles = {"brier": "Brier score", "calibration_error": "Calibration error"}
    caption = (
        f"Lower is better for both. A constant probability, the share of {context.positive} scans, would have a "
        f"Brier score of {number(context.breakdown.uninformed_brier)}. With 95% intervals."
    )
    frame = context.breakdown.calibration()
    return Table("calibration", "Calibration", caption, frame, tables.numbers(titles), shown=frame.head(1))


def _confusion_table(context: ReportContext) -> Table:
    columns = [*tables.METHOD_COLUMNS, *tables.numbers(RATES)]
    caption = (
        f"At a threshold of {context.facts.threshold:.3g}. Sensitivity is also called recall. NPV: negative "
        "predictive value. FPR, FDR, FNR: false positive, discovery and negative rates. MCC: Matthews correlation."
    )
    frame = context.breakdown.confusions()
    return Table("confusion", "Rates from the confusion matrix", caption, frame, columns, on_page=False)


def _draw_reliability(axes: Axes, bins: Reliability, colour: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
    joined = bins.scans >= FULL_BIN
    axes.plot(bins.predicted[joined], bins.observed[joined], color=colour, linewidth=0.8)
    areas = 3 + 150 * bins.scans / bins.scans.sum()
    axes.scatter(bins.predicted, bins.observed, s=areas, color=colour, linewidths=0, clip_on=False)
    axes.set(xlabel="Predicted probability", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])


def _draw_confusion(axes: Axes, counts: np.ndarray, classes: tuple[str, ...], colour: str) -> None:
    shares = np.nan_to_num(ratio(counts, counts.sum(axis=1, keepdims=True)))
    tint = LinearSegmentedColormap.from_list("tint", ["white", colour])
    # Never the full colour, so that black figures stay legible.
    axes.pcolormesh(range(len(classes)), range(len(classes)), shares, cmap=tint, vmin=0, vmax=2.2)
    for (actual, called), amount in np.ndenumerate(counts):
        axes.text(called, actual, f"{amount:,}", ha="center", va="center", fontsize=9)
    axes.set_xticks(range(len(classes)), [wrapped(name, 12) for name in classes])
    axes.set_yticks(range(len(classes)), [wrapped(name, 12) for name in classes])
    axes.set(xlabel="Predicted", ylabel="Label", ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _reliability_and_confusion(context: ReportContext) -> Chart:
    figure, [[curve, matrix]] = panels(1, 2, 2.4, width=5)
    colour, test = context.palette.colour(context.chosen["encoder"]), context.scores.pooled(context.chosen.name)
    tp, fn, fp, tn = confusion(test.labels, test.probabilities, test.thresholds)
    _draw_reliability(curve, reliability(test.labels, test.probabilities), colour)
    _draw_confusion(matrix, np.array([[tn, fp], [fn, tp]]), context.classes, colour)
    curve.set_ylabel(wrapped(f"Share {context.positive}"))
    caption = (
        "A calibrated model lies on the diagonal. Each marker is a tenth of the probability scale, with an area that "
        f"grows with its scans; the line joins those with at least {FULL_BIN}. The matrix counts test scans at "
        f"{context.design.threshold_name}."
    )
    return Chart("calibration", "Reliability curve and confusion matrix", caption, figure)


def _subgroups(context: ReportContext) -> Iterator[Table]:
    """By source, device, BI-RADS and each `--subgroup`. The page shows the chosen method, and the CSV others too."""
    caption = (
        f"For the model, at {context.design.threshold_name}{context.if_folds(', with the folds pooled')}. "
        f"With 95% intervals, except for an AUC that is perfect or comes from fewer than {MIN_SCANS} scans of a class."
    )
    measures = [*tables.by_class(context.classes), *tables.metrics("_at_threshold")]
    names: set[str] = set()
    for factor, rows in context.subgroups.groupby("factor", sort=False):
        if rows["level"].nunique() == 1:
            continue
        name = "by_" + (re.sub("[^a-z0-9]+", "_", factor.lower())[:40].strip("_") or "subgroup")
        while name in names:
            name += "_2"
        names.add(name)
        title, frame = proper_name(factor), rows.drop(columns="factor")
        columns, shown = [tables.text(heading(title), "level"), *measures], frame[frame["entry"] == context.chosen.name]
        yield Table(name, f"By {title}", caption, frame, columns, MAX_LEVELS, shown=shown)


def _left_out_sources(context: ReportContext) -> Table:
    analysis = context.analysis
    frame, columns = analysis.ranked[ENTRY], [*tables.METHOD_COLUMNS]
    for fold, source in enumerate(context.facts.fold_names):
        name = f"{context.metric} on {source}"
        frame = frame.assign(**analysis.by_fold[frame.index, fold].columns(name))
        columns.append(tables.number(source, name))
    caption = f"Test {context.metric_name} on each source, with its 95% interval, after training on the others."
    return Table("leave_source_out", "Leaving one source out", caption, frame, columns, on_page=len(frame) > 1)


def _dice(context: ReportContext) -> Table:
    columns = [
        tables.ENCODER,
        tables.text("Source", "source"),
        tables.whole("Scans", "scans"),
        *tables.numbers({"dice": "Mean Dice", "median": "Median"}),
        tables.number(f"Under {POOR_DICE}", "poor", ".0%"),
    ]
    caption = (
        "On the test scans that have a mask. Dice is the overlap of the found lesion and the mask: 1 if they are "
        "equal, 0 if they do not touch. With the 95% interval of the mean."
    )
    frame = context.in_encoder_order(dice_by_source(context.analysis))
    return Table("dice", "How well the lesion is found", caption, frame, columns)
