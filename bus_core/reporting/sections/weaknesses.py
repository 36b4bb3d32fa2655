"""Where the methods that are best on validation fail: in subgroups, in calibration, and at the threshold."""

import re
from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bus_core.evaluation.breakdown import MIN_SCANS, POOR_DICE, dice_by_source
from bus_core.evaluation.calibration import Reliability, reliability
from bus_core.evaluation.metrics import confusion, ratio
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import GREY, INK, Chart, Look, key, panels, wrapped
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import head_name, heading, number, proper_name
from bus_core.results.comparison import ENTRY

RATES = {"accuracy": "Accuracy", "sensitivity": "Sens.", "specificity": "Spec.", "precision": "Precision"}
RATES |= {name: name.upper() for name in ("npv", "f1", "fpr", "fdr", "fnr", "mcc")}
FULL_BIN = 10
MAX_LEVELS = 16
MAX_ENCODERS = 4
MAX_SCANS = 1500
SOURCE_MARKERS = "sxD+vP1*"


def blocks(context: ReportContext) -> Iterator[Block]:
    if (ranked := len(context.analysis.ranked)) > 1:
        covered = len(context.breakdown.methods)
        text = f"This section follows {context.chosen_name}, which was chosen on validation scans."
        text += context.if_folds(" It pools the test scans of all folds.")
        yield text + (f" Its CSV files cover {covered:,} of the {ranked:,} methods." if covered < ranked else "")
    if context.design.leaves_sources_out:
        yield _left_out_sources(context)
    yield from _subgroups(context)
    if not context.comparison.dice.empty:
        yield _dice(context)
    yield _calibration(context)
    yield _confusion_table(context)
    yield _reliability_and_confusion(context)
    yield from _embedding_maps(context)


def _calibration(context: ReportContext) -> Table:
    titles = {"brier": "Brier score", "calibration_error": "Calibration error"}
    columns = [*tables.METHOD_COLUMNS, *tables.numbers(titles)]
    caption = (
        f"Lower is better for both. A constant probability, the share of {context.positive} scans, would have a "
        f"Brier score of {number(context.breakdown.uninformed_brier)}. With 95% intervals."
    )
    frame = context.breakdown.calibration()
    return Table("calibration", "Calibration", caption, frame, columns, shown=frame.head(len(context.shortlist)))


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
    axes.set(xlabel="Predicted", ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _reliability_and_confusion(context: ReportContext) -> Chart:
    shown, scores = len(context.shortlist), context.scores
    chosen, fixed = scores.has_validation_thresholds, scores.facts.threshold
    if shown == 1:
        figure, grid = panels(1, 2, 2.4, width=5)
        grid = grid.T
    else:
        figure, grid = panels(2, shown, 3.5, width=0.4 + 1.7 * shown, height_ratios=[3, 2], sharey="row")
    for (curve, matrix), row in zip(grid.T, context.shortlist.to_dict("records"), strict=True):
        colour, test = context.palette.colour(row["encoder"]), scores.pooled(row["entry"])
        tp, fn, fp, tn = confusion(test.labels, test.probabilities, test.thresholds if chosen else fixed)
        _draw_reliability(curve, reliability(test.labels, test.probabilities), colour)
        _draw_confusion(matrix, np.array([[tn, fp], [fn, tp]]), context.classes, colour)
        curve.set_title(f"{wrapped(row['encoder'], 22)}\n{wrapped(head_name(row), 22)}")
    grid[0, 0].set_ylabel(wrapped(f"Share {context.positive}"))
    grid[1, 0].set_ylabel("Label")
    caption = (
        "A calibrated model lies on the diagonal. Each marker is a tenth of the probability scale, with an area that "
        f"grows with its scans; the line joins those with at least {FULL_BIN}. The matrices count test scans at "
        f"{_threshold(context)}."
    )
    return Chart("calibration", "Reliability curves and confusion matrices", caption, figure)


def _threshold(context: ReportContext) -> str:
    fixed = f"a threshold of {context.facts.threshold:.3g}"
    return context.design.threshold_name if context.scores.has_validation_thresholds else fixed


def _subgroups(context: ReportContext) -> Iterator[Table]:
    """By source, device, BI-RADS and each `--subgroup`. The page shows the chosen method, and the CSV others too."""
    caption = (
        f"For {context.chosen_name}, at {_threshold(context)}. "
        f"With 95% intervals, except for an AUC that is perfect or comes from fewer than {MIN_SCANS} scans of a class."
    )
    suffix = "_at_threshold" if context.scores.has_validation_thresholds else ""
    measures = [*tables.by_class(context.classes), *tables.metrics(suffix)]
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


def _embedding_maps(context: ReportContext) -> Iterator[Block]:
    maps, scans = context.comparison.maps, context.comparison.scans
    mapped = set(maps["encoder"])
    encoders = [name for name in context.palette.leading if name in mapped][:MAX_ENCODERS]
    if not encoders:
        return
    points = maps[maps["encoder"].isin(encoders)].merge(scans, on="scan")
    names = sorted(points["source"].unique())
    colours = colormaps["viridis"](np.linspace(0, 0.7, len(names)))  # The usual colours stand for encoders.
    sources = {name: {"color": c, "marker": m} for name, c, m in zip(names, colours, cycle(SOURCE_MARKERS))}
    rows = 2 if len(sources) > 1 else 1
    if len(encoders) == 1:
        figure, grid = panels(1, rows, 2.7, width=0.6 + 2.6 * rows)
        grid = grid.T
    else:
        figure, grid = panels(rows, len(encoders), 0.7 + 1.7 * rows, width=2.4 * len(encoders))
    dot: Look = {"linestyle": "", "markersize": 2.6, "markeredgewidth": 0.5}
    negative = dot | {"marker": "o", "color": GREY, "markerfacecolor": "none"}
    for column, encoder in zip(grid.T, encoders, strict=True):
        own = points[points["encoder"] == encoder]
        own = own.sample(min(len(own), MAX_SCANS), random_state=0)
        positive = dot | {"marker": "^", "color": context.palette.colour(encoder)}
        for label, look in enumerate([negative, positive]):
            column[0].plot(*own.loc[own["label"] == label, ["x", "y"]].to_numpy().T, **look)
        for axes in column[1:]:
            for source, look in sources.items():
                axes.plot(*own.loc[own["source"] == source, ["x", "y"]].to_numpy().T, **dot, **look)
        column[0].set_title(wrapped(encoder, 24))
    for axes, title in zip(grid[:, 0], ["By label", "By source"], strict=False):
        axes.set_ylabel(title)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    filled = context.palette.colour(encoders[0]) if len(encoders) == 1 else INK
    looks = {context.classes[0]: negative, context.positive: dot | {"marker": "^", "color": filled}}
    looks |= {f"from {name}": dot | look for name, look in sources.items() if rows > 1}
    key(figure, {name: look | {"markersize": 4} for name, look in looks.items()})
    caption = "The first two principal components of the test scans" + context.if_folds(" of the first fold")
    caption += f", at most {MAX_SCANS:,} of them." if points["scan"].nunique() > MAX_SCANS else "."
    if rows > 1:
        caption += " If sources separate better than labels, the embeddings describe the scanner more than the lesion."
    yield Chart("embeddings", "Map of the embeddings", caption, figure)
