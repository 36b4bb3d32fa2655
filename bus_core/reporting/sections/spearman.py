"""A drawing of part of the Spearman graph."""

from collections.abc import Iterator

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bus_core.reporting.charts import GREY, INK, PALE, Chart, Look, key, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.utils.text import count

MAX_GRAPHS = 2
MAX_NODES = 200


def _draw(axes: Axes, edges: pd.DataFrame, labels: pd.Series, colour: str) -> str:
    """Returns the size of what was drawn."""
    ends, scans = pd.factorize(edges[["source", "target"]].to_numpy().ravel())
    pairs = np.unique(np.sort(ends.reshape(-1, 2), axis=1), axis=0)
    pairs, positive = pairs[pairs[:, 1] < MAX_NODES], labels[scans[:MAX_NODES]].to_numpy() == 1
    graph = nx.empty_graph(len(positive))
    graph.add_edges_from(pairs)
    # The energy method has a pull to the centre, which keeps unconnected parts near the rest.
    spots = np.array(list(nx.spring_layout(graph, seed=0, method="energy").values()))
    mixed = positive[pairs[:, 0]] != positive[pairs[:, 1]]
    axes.add_collection(LineCollection(list(spots[pairs[~mixed]]), colors=GREY, linewidths=0.3, alpha=0.6))
    axes.add_collection(LineCollection(list(spots[pairs[mixed]]), colors=INK, linewidths=0.4, linestyles=":"))
    axes.plot(*spots[~positive].T, "o", color=INK, markerfacecolor="white", markeredgewidth=0.6)
    axes.plot(*spots[positive].T, "^", color=colour, markersize=5)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=PALE)
    return f"{count(len(positive), 'scan')}, {count(len(pairs), 'edge')}"


def spearman_graph(context: ReportContext) -> Iterator[Block]:
    comparison = context.comparison
    if comparison.edges.empty:
        return
    heads = comparison.heads.query("not leaks").sort_values("experiment", kind="stable")[["encoder", "head"]]
    graphs = list(heads.merge(comparison.edges).groupby(["encoder", "head"], sort=False))[:MAX_GRAPHS]
    if not graphs:
        return
    labels = comparison.scans.set_index("scan")["label"]
    figure, [row] = panels(1, len(graphs), 3.4, width=2.4 + 2.4 * len(graphs))
    for axes, ((encoder, head), edges) in zip(row, graphs, strict=True):
        size = _draw(axes, edges, labels, context.palette.colour(encoder))
        axes.set_title(f"{wrapped(f'{encoder} with {head}', 46)}\n{size}")
    looks: dict[str, Look] = {
        context.classes[0]: {"marker": "o", "color": INK, "markerfacecolor": "white", "linestyle": ""},
        context.classes[1]: {"marker": "^", "color": INK, "linestyle": ""},
        "same label": {"color": GREY, "linewidth": 0.6},
        "across labels": {"color": INK, "linewidth": 0.8, "linestyle": ":"},
    }
    key(figure, looks)
    caption = (
        "From the first fold. " * (context.folds > 1)
        + "Linked scans are drawn near each other; positions mean nothing else."
    )
    yield Chart("spearman_graph", "Part of the Spearman graph", caption, figure)
