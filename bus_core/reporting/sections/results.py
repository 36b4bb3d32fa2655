"""Every entry's test scores, and the pooled ROC curves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bus_core.evaluation.comparison import ENTRY
from bus_core.evaluation.metrics import auc, roc_curve
from bus_core.reporting import tables
from bus_core.reporting.charts import DASHES, GREY, Chart, key, panels, wrapped
from bus_core.reporting.subject import Block, Subject
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import METRIC_TITLES, head_name

MOST_ROWS = 25
MOST_HEADS = 6
CONTEXTS = {
    "split": "split links a test scan to the other test scans",
    "joint": "joint links it to all scans",
    "single": "single uses training scans only, as a deployed model must",
}


def blocks(subject: Subject) -> Iterator[Block]:
    summary = subject.analysis.summary
    listed = summary[summary["experiment"] == ""]
    if not listed.empty:
        yield scores_table(subject, listed, "summary", "Test scores")
    if len(subject.analysis.ranked) > 1:
        yield _ranking(subject)
    if not subject.analysis.ranked.empty and subject.metric == "auc":
        yield _roc(subject)
    if not subject.comparison.failures.empty:
        columns = [tables.ENCODER, tables.text("Fold", "fold"), tables.text("Reason", "reason")]
        yield Table(
            "failures",
            "Failed jobs",
            "The same command tries them again.",
            subject.comparison.failures,
            columns,
        )


def scores_table(subject: Subject, entries: pd.DataFrame, name: str, title: str) -> Table:
    """Rows of `Analysis.summary`."""
    measures = [metric + part for metric in METRIC_TITLES for part in ("", "_sd", "_low", "_high")]
    status = ["validation_score", "folds", "complete", "ranked", "experiment", "leaks"]
    frame = entries[[*ENTRY, *measures, "homophily", "homophily_sd", *status]]
    columns = [*tables.ENTRY_COLUMNS, *tables.METRIC_COLUMNS]
    caption = (
        "Mean ± sd over folds, with the 95% interval of the mean. "
        if subject.folds > 1
        else "With 95% intervals. "
    )
    caption += f"A scan is called malignant from a probability of {subject.facts.threshold:.3g}."
    if entries["homophily"].notna().any():
        columns.append(tables.number("Homophily", "homophily"))
    if entries["ranked"].any() and (entries["context"] != "single").any():
        caption += (
            f" Contexts: {'; '.join(CONTEXTS[name] for name in CONTEXTS if name in set(entries['context']))}."
        )
    return Table(name, title, caption, frame, columns, most=MOST_ROWS)


def _heads(subject: Subject) -> dict[str, pd.DataFrame]:
    """The ranked entries of the coloured encoders, by head and context, in the order of the study."""
    ranked = subject.analysis.ranked
    shown = ranked[ranked["encoder"].isin(subject.palette.leading)].sort_index()
    groups = shown.groupby(["head", "context"], sort=False)
    return {head_name(rows.iloc[0]): subject.in_encoder_order(rows) for _, rows in groups}


def _who(subject: Subject) -> str:
    shown = len(subject.palette.leading)
    return (
        f" The leading {shown} of {len(subject.encoders)} encoders." if shown < len(subject.encoders) else ""
    )


def _ranking(subject: Subject) -> Chart:
    heads, metric = dict(list(_heads(subject).items())[: 2 * MOST_HEADS]), subject.metric
    encoders = [
        name for name in subject.encoders if any(name in set(rows["encoder"]) for rows in heads.values())
    ]
    figure, [[axes]] = panels(1, 1, 2.4 + 0.05 * len(encoders))
    step = min(0.14, 0.75 / len(encoders))
    for place, rows in enumerate(heads.values()):
        for row in rows.to_dict("records"):
            x = place + step * (encoders.index(row["encoder"]) - (len(encoders) - 1) / 2)
            look = subject.palette.look(row["encoder"])
            axes.plot([x, x], [row[f"{metric}_low"], row[f"{metric}_high"]], color=look["color"])
            axes.plot(x, row[metric], **look)
    axes.set_xticks(range(len(heads)), [wrapped(name, 100 // len(heads)) for name in heads])
    axes.set(xlim=(-0.5, len(heads) - 0.5), ylabel=f"Test {subject.metric_name}")
    axes.grid(axis="y")
    key(figure, {name: subject.palette.look(name) for name in encoders})
    caption = (
        "Mean over folds, with its 95% interval. All entries share their test scans, so overlapping intervals "
        "do not rule out a difference; the paired tests below decide." + _who(subject)
    )
    return Chart("ranking", f"Test {subject.metric_name} by head and encoder", caption, figure)


def _draw_roc(axes: Axes, subject: Subject, entry: int, **look: Any) -> float:
    labels, probabilities = map(
        np.concatenate, zip(*(fold.of(entry) for fold in subject.analysis.scores.test), strict=True)
    )
    false, true, _ = roc_curve(labels, probabilities)
    axes.plot(false, true, linewidth=1, **look)
    return auc(labels, probabilities)


def _frame_roc(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.5)
    axes.set(xlabel="False positive rate", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01))
    axes.label_outer()


def _roc(subject: Subject) -> Chart:
    """A panel for each head; with one encoder, one panel and a line for each head."""
    heads = dict(list(_heads(subject).items())[:MOST_HEADS])
    encoders = list(subject.in_encoder_order(pd.concat(heads.values()))["encoder"].unique())
    if len(encoders) == 1:
        figure, [[axes]] = panels(1, 1, 3.0, width=3.6)
        for (name, rows), dashes in zip(heads.items(), DASHES, strict=False):
            area = _draw_roc(
                axes, subject, rows.index[0], color=subject.palette.colour(encoders[0]), linestyle=dashes
            )
            axes.lines[-1].set_label(f"{area:.3f}  {wrapped(name, 20)}")
        axes.legend(loc="lower right", title="Pooled AUC", handlelength=3, alignment="left")
        axes.set_title(wrapped(encoders[0], 50))
        _frame_roc(axes)
    else:
        across = 2 if len(heads) == 4 else min(3, len(heads))
        down = -(-len(heads) // across)
        figure, grid = panels(down, across, 2.2 * down + 0.6, width=2.4 * max(across, 2.4))
        for axes, (name, rows) in zip(grid.flat, heads.items(), strict=False):
            for entry, encoder in rows["encoder"].items():
                area = _draw_roc(axes, subject, entry, color=subject.palette.colour(encoder))
                axes.lines[-1].set_label(f"{area:.3f}")
            axes.legend(
                loc="lower right",
                title="Pooled AUC",
                ncols=1 + (len(rows) > 5),
                handlelength=1,
                columnspacing=0.8,
            )
            axes.set_title(wrapped(name))
            _frame_roc(axes)
        for axes in grid.flat[len(heads) :]:
            axes.remove()
        key(figure, {name: {"color": subject.palette.colour(name)} for name in encoders}, columns=across + 1)
    caption = (
        "The test scans of all folds are pooled, so these AUCs differ a little from the means over folds."
    )
    return Chart(
        "roc", "ROC curves", (caption if subject.folds > 1 else "On the test scans.") + _who(subject), figure
    )
