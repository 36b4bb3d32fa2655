"""Where the entries that are best on validation fail: in subgroups, in calibration, and at the threshold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bus_core.evaluation.calibration import Reliability, reliability
from bus_core.evaluation.metrics import confusion, ratio
from bus_core.reporting import tables
from bus_core.reporting.charts import GREY, Chart, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.sections.maps import embedding_maps
from bus_core.reporting.sections.subgroups import dice_table, left_out_sources, subgroup_tables
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import entry_name, head_name, number

RATES = {
    "accuracy": "Accuracy",
    "sensitivity": "Sens.",
    "specificity": "Spec.",
    "precision": "Precision",
    "npv": "NPV",
    "f1": "F1",
    "fpr": "FPR",
    "fdr": "FDR",
    "fnr": "FNR",
    "mcc": "MCC",
}
FULL_BIN = 10


def blocks(context: ReportContext) -> Iterator[Block]:
    if context.shortlist.empty:
        return
    if (ranked := len(context.analysis.ranked)) > 1:
        covered = len(context.breakdown.entries)
        text = f"This section follows {entry_name(context.chosen)}, which was chosen on validation scans."
        text += " It pools the test scans of all folds." * (context.folds > 1)
        yield text + (f" Its CSV files cover {covered:,} of the {ranked:,} entries." if covered < ranked else "")
    if context.facts.protocol == "leave-source-out":
        yield left_out_sources(context)
    yield from subgroup_tables(context)
    if not context.comparison.dice.empty:
        yield dice_table(context)
    yield _calibration(context)
    yield _confusion_table(context, context.breakdown.confusions())
    yield _reliability_and_confusion(context)
    yield from embedding_maps(context)


def _calibration(context: ReportContext) -> Table:
    columns = [
        *tables.ENTRY_COLUMNS,
        tables.number("Brier score", "brier"),
        tables.number("Calibration error", "calibration_error"),
    ]
    caption = (
        f"Lower is better for both. A constant probability, the share of {context.classes[1]} scans, would have a "
        f"Brier score of {number(context.breakdown.uninformed_brier)}. With 95% intervals."
    )
    frame = context.breakdown.calibration()
    return Table("calibration", "Calibration", caption, frame, columns, shown=frame.head(len(context.shortlist)))


def _confusion_table(context: ReportContext, confusions: pd.DataFrame) -> Table:
    columns = [*tables.ENTRY_COLUMNS, *(tables.number(title, name) for name, title in RATES.items())]
    caption = (
        f"At a threshold of {context.facts.threshold:.3g}. Sensitivity is also called recall. NPV: negative "
        "predictive value. FPR, FDR, FNR: false positive, discovery and negative rates. MCC: Matthews "
        "correlation."
    )
    return Table("confusion", "Rates from the confusion matrix", caption, confusions, columns, on_page=False)


def _draw_reliability(axes: Axes, bins: Reliability, colour: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
    joined = bins.scans >= FULL_BIN
    axes.plot(bins.predicted[joined], bins.observed[joined], color=colour, linewidth=0.8)
    areas = 3 + 150 * bins.scans / bins.scans.sum()
    axes.scatter(bins.predicted, bins.observed, s=areas, color=colour, linewidths=0, clip_on=False)
    axes.set(xlabel="Predicted probability", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])


def _draw_confusion(axes: Axes, counts: np.ndarray, classes: tuple[str, str], colour: str) -> None:
    shares = np.nan_to_num(ratio(counts, counts.sum(axis=1, keepdims=True)))
    tint = LinearSegmentedColormap.from_list("tint", ["white", colour])
    # Never the full colour, so that black figures stay legible.
    axes.pcolormesh([-0.5, 0.5, 1.5], [-0.5, 0.5, 1.5], shares, cmap=tint, vmin=0, vmax=2.2)
    for (actual, called), amount in np.ndenumerate(counts):
        axes.text(called, actual, f"{amount:,}", ha="center", va="center", fontsize=9)
    axes.set_xticks([0, 1], [wrapped(name, 12) for name in classes])
    axes.set_yticks([0, 1], [wrapped(name, 12) for name in classes])
    axes.set(xlabel="Predicted", ylim=(1.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _reliability_and_confusion(context: ReportContext) -> Chart:
    shown, scores = len(context.shortlist), context.analysis.scores
    chosen = scores.has_validation_thresholds
    if shown == 1:
        figure, grid = panels(1, 2, 2.4, width=5)
        grid = grid.T
    else:
        figure, grid = panels(2, shown, 3.5, width=0.4 + 1.7 * shown, height_ratios=[3, 2], sharey="row")
    for (curve, matrix), row in zip(grid.T, context.shortlist.to_dict("records"), strict=True):
        colour, test = context.palette.colour(row["encoder"]), scores.pooled(row["entry"])
        tp, fn, fp, tn = confusion(
            test.labels, test.probabilities, test.thresholds if chosen else scores.facts.threshold
        )
        _draw_reliability(curve, reliability(test.labels, test.probabilities), colour)
        _draw_confusion(matrix, np.array([[tn, fp], [fn, tp]]), context.classes, colour)
        curve.set_title(f"{wrapped(row['encoder'], 22)}\n{wrapped(head_name(row), 22)}")
    grid[0, 0].set_ylabel(wrapped(f"Share {context.classes[1]}"))
    grid[1, 0].set_ylabel("Label")
    caption = (
        "A calibrated model lies on the diagonal. Each marker is a tenth of the probability scale, with an area that "
        f"grows with its scans; the line joins those with at least {FULL_BIN}. The matrices count test scans at "
        + ("the validation threshold." if chosen else f"a threshold of {scores.facts.threshold:.3g}.")
    )
    return Chart("calibration", "Reliability curves and confusion matrices", caption, figure)
