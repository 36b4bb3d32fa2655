"""The homophily of the graphs, and whether that explains accuracy."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bus_core.evaluation.homophily_fit import MIN_ENCODERS, MIN_POINTS, Line, fit, fold_points
from bus_core.reporting import tables
from bus_core.reporting.charts import GREY, INK, PALE, Chart, Look, key, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.sections.spearman import spearman_graph
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import heading, number
from bus_core.results.comparison import ENTRY

OUTCOMES = {"accuracy": "graph head", "probe": "linear probe", "gain": "graph head minus probe"}


def blocks(context: ReportContext) -> Iterator[Block]:
    measures = _measures(context)
    if not measures.frame.empty:
        yield measures
    if sets := fold_points(context.analysis.scores):
        (head, graph_context), points = next(iter(sets.items()))
        if line := fit(points, "accuracy"):
            yield _verdict(f"{head}/{graph_context}", points, line)
        if points["encoder"].nunique() >= MIN_ENCODERS and len(points) > 2:
            yield _scatter(context, f"{head}/{graph_context}", points)
        if not (fits := _fits(sets)).frame.empty:
            yield fits
    yield from spearman_graph(context)


def _measures(context: ReportContext) -> Table:
    titles = {
        "homophily": "Homophily",
        "chance": "Chance",
        "adjusted": "Adjusted",
        **dict(zip(tables.CLASS_COLUMNS, map(heading, context.classes), strict=True)),
        "between_groups": "Between groups",
        "within_source": "Within source",
    }
    summary, results = context.analysis.summary, context.analysis.scores.results
    results = results.rename(columns={"benign": "negative", "malignant": "positive"})
    means = results.groupby("entry")[["edges", *titles]].mean().dropna(subset="edges")
    entries = summary.loc[summary["experiment"] == "", [*ENTRY, "leaks", "folds", "complete"]]
    frame = context.in_encoder_order(entries.sort_index().join(means, how="inner"))
    columns = [
        *tables.ENTRY_COLUMNS,
        tables.whole("Edges", "edges"),
        *(tables.number(title, name) for name, title in titles.items()),
    ]
    caption = (
        f"Of the edges that touch a test scan{', mean over folds' * (context.folds > 1)}. Homophily is the share of "
        "edges whose ends have the same label. Chance is what random edges would give. Adjusted homophily is 0 at "
        "chance and 1 if no edge joins the classes. The next two columns are the homophily of each class. Between "
        "groups leaves out edges inside a patient or a set of duplicates. Within source is the share of edges that "
        "stay in one source."
    )
    return Table("homophily", "The test graphs", caption, frame, columns)


def _verdict(name: str, points: pd.DataFrame, graph: Line) -> str:
    probe, gain = fit(points, "probe"), fit(points, "gain")
    text = f"Over {len(graph.x):,} results of {points['encoder'].nunique()} encoders, the accuracy of {name} "
    text += f"{_trend(graph.slope_interval)} homophily (R² = {number(graph.r_squared, '.2f')})."
    if probe is None or gain is None:
        return f"{text} Without a linear probe on each encoder, the effects of graph and encoder cannot be separated."
    text += (
        f" That of the linear probe, which never sees the graph, {_trend(probe.slope_interval)} it "
        f"(R² = {number(probe.r_squared, '.2f')}). The graph head's margin over the probe "
        f"{_trend(gain.slope_interval)} it"
    )
    if gain.slope_interval[0] > 0:
        margin = number(points["gain"].mean(), "+.3f")
        return f"{text}, so higher homophily does matter to the graph head. That margin is {margin} on average."
    if probe.slope_interval[0] > 0:
        return f"{text}, so here homophily indicates a good encoder and is no evidence that the graph helps."
    return f"{text}."


def _trend(slope_interval: tuple[float, float]) -> str:
    low, high = slope_interval
    return "rises with" if low > 0 else "falls with" if high < 0 else "shows no significant link to"


def _fits(sets: dict[tuple[str, str], pd.DataFrame]) -> Table:
    rows = [
        (*name, title, len(line.x), line.slope, *line.slope_interval, line.intercept, line.r_squared)
        for name, points in sets.items()
        for outcome, title in OUTCOMES.items()
        if (line := fit(points, outcome))
    ]
    names = ["head", "context", "accuracy_of", "points", "slope", "slope_low", "slope_high", "intercept", "r_squared"]
    columns = [
        tables.text("Graph of", "head"),
        tables.text("Context", "context"),
        tables.text("Accuracy of", "accuracy_of"),
        tables.whole("Points", "points"),
        tables.number("Slope", "slope", ".2f"),
        tables.number("R²", "r_squared"),
    ]
    caption = (
        "Least squares, a point for each encoder and fold. The points share scans, so the 95% intervals are rough."
    )
    frame = pd.DataFrame(rows, columns=names)
    return Table("homophily_fits", "Lines fitted to accuracy and homophily", caption, frame, columns, on_page=False)


def _scatter(context: ReportContext, name: str, points: pd.DataFrame) -> Chart:
    titles = {"accuracy": name} | ({"probe": "linear probe, no graph"} if points["probe"].notna().any() else {})
    figure, [row] = panels(1, len(titles), 3.0, width=2.4 + 2.1 * len(titles), sharex=True, sharey=True)
    for axes, (outcome, title) in zip(row, titles.items(), strict=True):
        _draw_points(axes, context, points, outcome)
        axes.set(title=wrapped(title, 40), xlabel="Homophily of the test graph")
    row[0].set_ylabel("Test accuracy")
    present = [encoder for encoder in context.encoders if encoder in set(points["encoder"])]
    looks = {
        encoder if encoder in context.palette.leading else "other encoders": context.palette.look(encoder)
        | {"linestyle": ""}
        for encoder in present
    }
    key(figure, looks, columns=2 * len(titles))
    caption = (
        "Small markers are folds; large ones are each encoder's mean." if context.folds > 1 else "On the test scans."
    )
    if fit(points, "accuracy"):
        caption += " The line and its 95% band are fitted to the folds alone."
    else:
        caption += f" No line is fitted: that needs {MIN_POINTS} points that differ in homophily."
    return Chart("homophily", "Accuracy against homophily", caption, figure)


def _draw_points(axes: Axes, context: ReportContext, points: pd.DataFrame, outcome: str) -> None:
    if line := fit(points, outcome):
        x = np.linspace(points["homophily"].min(), points["homophily"].max())
        y, low, high = line.band(x)
        axes.fill_between(x, low, high, color=PALE, linewidth=0)
        axes.plot(x, y, color=INK, linewidth=0.9, zorder=2.5)
        axes.text(0.04, 0.97, f"R² = {number(line.r_squared)}", transform=axes.transAxes, va="top")
    coloured = points["encoder"].isin(context.palette.leading)
    others = points[~coloured]
    axes.plot(others["homophily"], others[outcome], ".", color=GREY, markersize=2, alpha=0.5)
    for encoder, folds in points[coloured].groupby("encoder"):
        look: Look = context.palette.look(encoder) | {"linestyle": ""}
        axes.plot(folds["homophily"], folds[outcome], markersize=3, alpha=0.75, markeredgewidth=0, **look)
        axes.plot(
            folds["homophily"].mean(), folds[outcome].mean(), markersize=7.5, markeredgecolor="white", zorder=3, **look
        )
