"""The homophily of the graphs, whether it explains accuracy, and a drawing of the Spearman graph."""

from collections.abc import Iterator

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bus_core.evaluation.homophily_fit import MIN_ENCODERS, MIN_POINTS, Line, fit, fold_points
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import GREY, INK, MARKERS, PALE, POINTS, Chart, Look, key, panels, wrapped
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import heading, number
from bus_core.results.comparison import ENTRY
from bus_core.utils.text import count

OUTCOMES = {"accuracy": "graph head", "probe": "linear probe", "gain": "graph head minus probe"}
MAX_GRAPHS = 2
MAX_NODES = 200


def blocks(context: ReportContext) -> Iterator[Block]:
    if not (measures := _measures(context)).frame.empty:
        yield measures
    if sets := fold_points(context.scores):
        (head, graph_context), points = next(iter(sets.items()))
        if line := fit(points, "accuracy"):
            yield _verdict(f"{head}/{graph_context}", points, line)
        if points["encoder"].nunique() >= MIN_ENCODERS and len(points) > 2:
            yield _scatter(context, f"{head}/{graph_context}", points)
        if not (fits := _fits(sets)).frame.empty:
            yield fits
    yield from _spearman_graph(context)


def _measures(context: ReportContext) -> Table:
    titles = {"homophily": "Homophily", "chance": "Chance", "adjusted": "Adjusted"}
    if context.target.is_binary:
        titles |= dict(zip(tables.CLASS_COLUMNS, map(heading, context.classes), strict=True))
    titles |= {"between_groups": "Between groups", "within_source": "Within source"}
    summary, results = context.analysis.summary, context.scores.results
    results = results.rename(columns={"benign": "negative", "malignant": "positive"})
    means = results.groupby("entry")[["edges", *titles]].mean().dropna(subset="edges")
    methods = summary.loc[summary["experiment"] == "", [*ENTRY, "leaks", "folds", "complete"]]
    frame = context.in_encoder_order(methods.sort_index().join(means, how="inner"))
    columns = [*tables.METHOD_COLUMNS, tables.whole("Edges", "edges"), *tables.numbers(titles)]
    caption = (
        f"Of the edges that touch a test scan{context.if_folds(', mean over folds')}. Homophily is the share of "
        "edges whose ends have the same label. Chance is what random edges would give. Adjusted homophily is 0 at "
        "chance and 1 if no edge joins the classes. A class's column is the homophily of that class. Between "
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
        tables.HEAD_IN_CONTEXT._replace(title="Graph of"),
        tables.text("Accuracy of", "accuracy_of"),
        tables.whole("Points", "points"),
        tables.number("Slope", "slope", ".2f"),
        tables.number("R²", "r_squared"),
    ]
    caption = "Least squares, a point for each encoder and fold. The points share scans, so 95% intervals are rough."
    frame = pd.DataFrame(rows, columns=names)
    return Table("homophily_fits", "Lines fitted to accuracy and homophily", caption, frame, columns, on_page=False)


def _scatter(context: ReportContext, name: str, points: pd.DataFrame) -> Chart:
    titles = {"accuracy": name} | ({"probe": "linear probe, no graph"} if points["probe"].notna().any() else {})
    figure, [row] = panels(1, len(titles), 3.0, width=2.4 + 2.1 * len(titles), sharex=True, sharey=True)
    for axes, (outcome, title) in zip(row, titles.items(), strict=True):
        _draw_points(axes, context, points, outcome)
        axes.set(title=wrapped(title, 40), xlabel="Homophily of the test graph")
    row[0].set_ylabel("Test accuracy")
    encoders = context.in_encoder_order(points)["encoder"]
    names = encoders.where(encoders.isin(context.palette.leading), "other encoders")
    key(figure, {name: context.palette.look(name) | POINTS for name in names}, columns=2 * len(titles))
    caption = context.if_folds("Small markers are folds; large ones are each encoder's mean.", "On the test scans.")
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
        look, x, y = context.palette.look(encoder) | POINTS, folds["homophily"], folds[outcome]
        axes.plot(x, y, markersize=3, alpha=0.75, markeredgewidth=0, **look)
        axes.plot(x.mean(), y.mean(), markersize=7.5, markeredgecolor="white", zorder=3, **look)


def _class_look(label: int, colour: str) -> Look:
    fill = {"markerfacecolor": colour if label % 2 else "white", "markeredgewidth": 0.6}
    return POINTS | fill | {"marker": MARKERS[label % len(MARKERS)], "color": INK}


def _draw_graph(axes: Axes, edges: pd.DataFrame, labels: pd.Series, colour: str) -> str:
    """Draw the first scans and their edges, and return their numbers in words."""
    ends, scans = pd.factorize(edges[["source", "target"]].to_numpy().ravel())
    pairs = np.unique(np.sort(ends.reshape(-1, 2), axis=1), axis=0)
    pairs, classes = pairs[pairs[:, 1] < MAX_NODES], labels[scans[:MAX_NODES]].to_numpy()
    graph = nx.empty_graph(len(classes))
    graph.add_edges_from(pairs)
    # The energy method has a pull to the centre, which keeps unconnected parts near the rest.
    spots = np.array(list(nx.spring_layout(graph, seed=0, method="energy").values()))
    mixed = classes[pairs[:, 0]] != classes[pairs[:, 1]]
    axes.add_collection(LineCollection(list(spots[pairs[~mixed]]), colors=GREY, linewidths=0.3, alpha=0.6))
    axes.add_collection(LineCollection(list(spots[pairs[mixed]]), colors=INK, linewidths=0.4, linestyles=":"))
    for label in np.unique(classes):
        axes.plot(*spots[classes == label].T, **_class_look(label, colour))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=PALE)
    return f"{count(len(classes), 'scan')}, {count(len(pairs), 'edge')}"


def _spearman_graph(context: ReportContext) -> Iterator[Block]:
    comparison = context.comparison
    heads = comparison.heads.query("not leaks").sort_values("experiment", kind="stable")[["encoder", "head"]]
    graphs = list(heads.merge(comparison.edges).groupby(["encoder", "head"], sort=False))[:MAX_GRAPHS]
    if not graphs:
        return
    labels = comparison.scans.set_index("scan")["label"]
    figure, [row] = panels(1, len(graphs), 3.4, width=2.4 + 2.4 * len(graphs))
    for axes, ((encoder, head), edges) in zip(row, graphs, strict=True):
        size = _draw_graph(axes, edges, labels, context.palette.colour(encoder))
        axes.set_title(f"{wrapped(f'{encoder} with {head}', 46)}\n{size}")
    looks = {name: _class_look(label, INK) for label, name in enumerate(context.classes)} | {
        "same label": {"color": GREY, "linewidth": 0.6},
        "across labels": {"color": INK, "linewidth": 0.8, "linestyle": ":"},
    }
    key(figure, looks)
    caption = context.if_folds("From the first fold. ") + "Linked scans are near; positions mean nothing else."
    yield Chart("spearman_graph", "Part of the Spearman graph", caption, figure)
