"""A drawing of part of the Spearman graph."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bus_core.reporting.charts import GREY, INK, PALE, Chart, Look, key, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.utils.text import count

MAX_GRAPHS = 2
MAX_NODES = 200
STEPS = 120


def spring_layout(nodes: int, edges: np.ndarray) -> np.ndarray:
    """Fruchterman and Reingold's positions, with a pull to the centre that keeps loose parts in view."""
    linked = np.zeros((nodes, nodes))
    linked[edges[:, 0], edges[:, 1]] = linked[edges[:, 1], edges[:, 0]] = 1
    degrees = linked.sum(axis=1).clip(1)
    # Without this, a dense cluster would shrink to a dot.
    linked /= np.sqrt(np.maximum.outer(degrees, degrees))
    # A position is one complex number.
    spots = np.random.default_rng(0).normal(size=(nodes, 2)) @ [1, 1j]
    for stride in np.geomspace(np.sqrt(nodes) / 2, 0.02, STEPS):
        apart = spots[:, None] - spots
        distance = np.abs(apart).clip(0.01)
        force = (apart * (1 / distance**2 - linked * distance)).sum(axis=1) - 0.6 * spots
        spots += force / np.abs(force).clip(stride) * stride
    return np.c_[spots.real, spots.imag]


def _draw(axes: Axes, edges: pd.DataFrame, labels: pd.Series, colour: str) -> str:
    """Returns the size of what was drawn."""
    ends, scans = pd.factorize(edges[["source", "target"]].to_numpy().ravel())
    pairs = np.unique(np.sort(ends.reshape(-1, 2), axis=1), axis=0)
    pairs, malignant = pairs[pairs[:, 1] < MAX_NODES], labels[scans[:MAX_NODES]].to_numpy() == 1
    spots = spring_layout(len(malignant), pairs)
    mixed = malignant[pairs[:, 0]] != malignant[pairs[:, 1]]
    axes.add_collection(LineCollection(list(spots[pairs[~mixed]]), colors=GREY, linewidths=0.3, alpha=0.6))
    axes.add_collection(LineCollection(list(spots[pairs[mixed]]), colors=INK, linewidths=0.4, linestyles=":"))
    axes.plot(*spots[~malignant].T, "o", color=INK, markerfacecolor="white", markeredgewidth=0.6)
    axes.plot(*spots[malignant].T, "^", color=colour, markersize=5)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=PALE)
    return f"{count(len(malignant), 'scan')}, {count(len(pairs), 'edge')}"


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
        "benign": {"marker": "o", "color": INK, "markerfacecolor": "white", "linestyle": ""},
        "malignant": {"marker": "^", "color": INK, "linestyle": ""},
        "same label": {"color": GREY, "linewidth": 0.6},
        "across labels": {"color": INK, "linewidth": 0.8, "linestyle": ":"},
    }
    key(figure, looks)
    caption = "From the first fold. Linked scans are drawn near each other; positions mean nothing else."
    yield Chart("spearman_graph", "Part of the Spearman graph", caption, figure)
