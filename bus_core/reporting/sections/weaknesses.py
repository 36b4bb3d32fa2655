"""Where the model fails: in subgroups, in calibration, and at the threshold."""

import re
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bus_core.evaluation.breakdown import MIN_SCANS
from bus_core.evaluation.calibration import Reliability, reliability
from bus_core.evaluation.metrics import ratio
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
    yield _calibration(context)
    if context.target.is_binary:
        yield _confusion_table(context)
    yield _reliability_and_confusion(context)


def _calibration(context: ReportContext) -> Table:
    titles = {"brier": "Brier score", "calibration_error": "Calibration error"}
    caption = (
        "For the model's calibrated probabilities, with 95% intervals. Lower is better for the Brier score and the "
        f"error; guessing the classes' shares has a Brier score of {number(context.breakdown.uninformed_brier)}."
    )
    if context.target.is_binary:
        titles |= {"slope": "Slope", "intercept": "Intercept"}
        caption += " A slope below 1 means that the probabilities are too extreme, and an intercept below 0 too high."
    frame = context.breakdown.calibration(calibrated=True)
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
        axes.text(called, actual, f"{amount:,}", ha="center", va="center", fontsize=min(9, 70 / len(classes)))
    axes.set_xticks(
        range(len(classes)), [wrapped(name, 12) for name in classes], rotation=90 if len(classes) > 3 else 0
    )
    axes.set_yticks(range(len(classes)), [wrapped(name, 12) for name in classes])
    axes.set(xlabel="Predicted", ylabel="Label", ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _reliability_and_confusion(context: ReportContext) -> Chart:
    scores, classes, binary = context.scores, context.classes, context.target.is_binary
    side = min(2.3 + 0.15 * len(classes), 4.6)
    figure, [[curve, matrix]] = panels(1, 2, side, width=2.6 + side, width_ratios=[2.4, side])
    colour, test = context.palette.colour(context.chosen["encoder"]), scores.pooled(context.chosen.name)
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (test.labels, test.decisions), 1)
    _draw_reliability(curve, reliability(test.labels, scores.shipped(context.chosen.name).probabilities), colour)
    _draw_confusion(matrix, counts, classes, colour)
    curve.set(ylabel=wrapped(f"Share {context.positive}") if binary else "Share of right calls", box_aspect=1)
    caption = (
        "A calibrated model lies on the diagonal. Each marker is a tenth of the probability scale, with an area that "
        f"grows with its {context.nouns}; the line joins those with at least {FULL_BIN}. The matrix counts test "
        f"{context.nouns} {_decision(context)}."
    )
    return Chart("calibration", "The model's reliability curve and confusion matrix", caption, figure)


def _decision(context: ReportContext) -> str:
    return f"at {context.threshold_name}" if context.target.is_binary else "by their most probable class"


def _subgroups(context: ReportContext) -> Iterator[Table]:
    """By source, device, BI-RADS and each `--subgroup`. The page shows the chosen method, and the CSV others too."""
    caption = (
        f"Test {context.nouns} {_decision(context)}{context.if_folds(', with the folds pooled')}. With 95% intervals, "
        f"except for an AUC that is perfect or comes from fewer than {MIN_SCANS} {context.nouns} of a class."
    )
    measures = [tables.whole(heading(context.nouns), "scans"), *tables.MACRO_COLUMNS]
    if context.target.is_binary:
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
        yield Table(name, f"The model by {title}", caption, frame, columns, MAX_LEVELS, shown=shown)


def _left_out_sources(context: ReportContext) -> Table:
    analysis = context.analysis
    frame, columns = analysis.ranked[ENTRY], [*tables.METHOD_COLUMNS]
    for fold, source in enumerate(context.facts.fold_names):
        name = f"{context.metric} on {source}"
        frame = frame.assign(**analysis.by_fold[frame.index, fold].columns(name))
        columns.append(tables.number(source, name))
    caption = f"Test {context.metric_name} on each source, with its 95% interval, after training on the others."
    return Table("leave_source_out", "Leaving one source out", caption, frame, columns, on_page=len(frame) > 1)
