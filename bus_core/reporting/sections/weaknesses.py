"""Where the favoured entries fail: by source, device and BI-RADS, in calibration, and at the threshold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bus_core.config import CLASSES
from bus_core.evaluation.breakdown import MIN_SCANS, TARGET_SENSITIVITY
from bus_core.evaluation.calibration import Reliability, reliability
from bus_core.evaluation.metrics import ratio
from bus_core.reporting import tables
from bus_core.reporting.charts import GREY, Chart, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.sections.maps import embedding_maps
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import METRIC_TITLES, entry_name, head_name, number
from bus_core.results.comparison import ENTRY

FACTORS = {"source": "Source", "device": "Device", "birads": "BI-RADS"}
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
MAX_LEVELS = 16
FULL_BIN = 10


def blocks(context: ReportContext) -> Iterator[Block]:
    if context.shortlist.empty:
        return
    if (ranked := len(context.analysis.ranked)) > 1:
        first, covered = entry_name(context.shortlist.iloc[0]), len(context.breakdown.entries)
        text = f"This section follows the entries that validation favours, first {first}, and pools all test folds."
        yield text + (f" Its CSV files cover {covered:,} of the {ranked:,} entries." if covered < ranked else "")
    if context.facts.protocol == "leave-source-out":
        yield _left_out_sources(context)
    yield from _subgroups(context)
    yield _calibration(context)
    confusions = context.breakdown.confusions()
    yield _confusion_table(context, confusions)
    yield _reliability_and_confusion(context, confusions)
    yield from embedding_maps(context)


def _left_out_sources(context: ReportContext) -> Table:
    analysis, sources = context.analysis, context.facts.fold_names
    frame, columns = analysis.ranked[ENTRY], [*tables.ENTRY_COLUMNS]
    for fold, source in enumerate(sources):
        name = f"{context.metric} on {source}"
        frame = frame.assign(**analysis.estimates["by_fold"][frame.index, fold].columns(name))
        columns.append(tables.number(source, name))
    caption = f"Test {context.metric_name} on each source, with its 95% interval, after training on the others."
    return Table("leave_source_out", "Leaving one source out", caption, frame, columns)


def _subgroups(context: ReportContext) -> Iterator[Table]:
    for factor, rows in context.subgroups.groupby("factor", sort=False):
        levels = rows["level"].nunique()
        if levels == 1:
            continue
        entries = min(len(context.shortlist), max(1, 8 // levels)) if factor == "source" else 1
        columns = [
            *tables.ENTRY_COLUMNS,
            tables.text(FACTORS[factor], "level"),
            tables.whole("Benign", "benign"),
            tables.whole("Malignant", "malignant"),
            *(tables.number(title, name) for name, title in METRIC_TITLES.items() if name != "f1"),
        ]
        caption = f"With 95% intervals, except for a perfect score or one that rests on fewer than {MIN_SCANS} scans."
        title = f"By {'BI-RADS category' if factor == 'birads' else factor}"
        yield Table(
            f"by_{factor}", title, caption, rows.drop(columns="factor"), columns, min(entries * levels, MAX_LEVELS)
        )


def _calibration(context: ReportContext) -> Table:
    frame = context.breakdown.calibration()
    columns = [
        *tables.ENTRY_COLUMNS,
        tables.number("Brier score", "brier"),
        tables.number("Calibration error", "calibration_error"),
    ]
    title = "Calibration"
    caption = (
        "For the Brier score and calibration error, lower is better. Giving every scan the share of "
        f"malignant ones would have a Brier score of {number(context.breakdown.uninformed_brier)}."
    )
    if frame[["sensitivity", "specificity"]].notna().any(axis=None):
        columns += [tables.number("Sensitivity", "sensitivity"), tables.number("Specificity", "specificity")]
        title += f", and specificity at {TARGET_SENSITIVITY:.0%} sensitivity"
        caption += (
            f" Each fold's threshold is the highest that finds {TARGET_SENSITIVITY:.0%} of its malignant "
            "validation scans; the last two columns are what it then gives on test scans."
        )
    return Table("calibration", title, f"{caption} With 95% intervals.", frame, columns, len(context.shortlist))


def _confusion_table(context: ReportContext, confusions: pd.DataFrame) -> Table:
    columns = [*tables.ENTRY_COLUMNS, *(tables.number(title, name) for name, title in RATES.items())]
    caption = (
        f"At a threshold of {context.facts.threshold:.3g}. Sensitivity is also called recall. NPV: negative "
        "predictive value. FPR, FDR, FNR: false positive, discovery and negative rates. MCC: Matthews "
        "correlation."
    )
    return Table("confusion", "Rates from the confusion matrix", caption, confusions, columns, len(context.shortlist))


def _draw_reliability(axes: Axes, bins: Reliability, colour: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
    joined = bins.scans >= FULL_BIN
    axes.plot(bins.predicted[joined], bins.observed[joined], color=colour, linewidth=0.8)
    areas = 3 + 150 * bins.scans / bins.scans.sum()
    axes.scatter(bins.predicted, bins.observed, s=areas, color=colour, linewidths=0, clip_on=False)
    axes.set(xlabel="Predicted probability", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])


def _draw_confusion(axes: Axes, counts: np.ndarray, colour: str) -> None:
    shares = np.nan_to_num(ratio(counts, counts.sum(axis=1, keepdims=True)))
    tint = LinearSegmentedColormap.from_list("tint", ["white", colour])
    # Never the full colour, so that black figures stay legible.
    axes.pcolormesh([-0.5, 0.5, 1.5], [-0.5, 0.5, 1.5], shares, cmap=tint, vmin=0, vmax=2.2)
    for (actual, called), amount in np.ndenumerate(counts):
        axes.text(called, actual, f"{amount:,}", ha="center", va="center", fontsize=9)
    axes.set_xticks([0, 1], CLASSES)
    axes.set_yticks([0, 1], CLASSES)
    axes.set(xlabel="Called", ylim=(1.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _reliability_and_confusion(context: ReportContext, confusions: pd.DataFrame) -> Chart:
    shown, breakdown = len(context.shortlist), context.breakdown
    if shown == 1:
        figure, grid = panels(1, 2, 2.4, width=5)
        grid = grid.T
    else:
        figure, grid = panels(2, shown, 3.5, width=0.4 + 1.7 * shown, height_ratios=[3, 2], sharey="row")
    for (curve, matrix), row in zip(grid.T, confusions.head(shown).to_dict("records"), strict=True):
        colour = context.palette.colour(row["encoder"])
        _draw_reliability(curve, reliability(breakdown.labels, breakdown.probabilities[row["entry"]]), colour)
        _draw_confusion(matrix, np.array([[row["tn"], row["fp"]], [row["fn"], row["tp"]]]), colour)
        name = head_name(context.shortlist.loc[row["entry"]])
        curve.set_title(f"{wrapped(row['encoder'], 22)}\n{wrapped(name, 22)}")
    grid[0, 0].set_ylabel("Share malignant")
    grid[1, 0].set_ylabel("Label")
    caption = (
        "On the diagonal, probabilities mean what they say; a marker's area grows with the scans in its "
        f"tenth of the scale, and the line joins tenths with at least {FULL_BIN}. The matrices count test scans."
    )
    return Chart("calibration", "Reliability curves and confusion matrices", caption, figure)
