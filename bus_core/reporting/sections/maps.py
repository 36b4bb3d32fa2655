"""The embeddings in two dimensions, by label and by source."""

from collections.abc import Iterator

from matplotlib import colormaps

from bus_core.reporting.charts import GREY, INK, Chart, Look, key, panels, wrapped
from bus_core.reporting.context import Block, ReportContext

MAX_ENCODERS = 4
MAX_SCANS = 1500
SOURCE_MARKERS = "sxD+vP1*"


def embedding_maps(context: ReportContext) -> Iterator[Block]:
    maps, scans = context.comparison.maps, context.comparison.scans
    mapped = set(maps["encoder"])
    encoders = [name for name in context.palette.leading if name in mapped][:MAX_ENCODERS]
    if not encoders:
        return
    points = maps[maps["encoder"].isin(encoders)].merge(scans, on="scan")
    sources = _source_looks(sorted(points["source"].unique()))
    rows = 1 + (len(sources) > 1)
    if len(encoders) == 1:
        figure, grid = panels(1, rows, 2.7, width=0.6 + 2.6 * rows)
        grid = grid.T
    else:
        figure, grid = panels(rows, len(encoders), 0.7 + 1.7 * rows, width=min(7.2, 2.4 * len(encoders)))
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
    looks = {context.classes[0]: negative, context.classes[1]: dot | {"marker": "^", "color": filled}}
    looks |= {f"from {name}": dot | look for name, look in sources.items() if rows > 1}
    key(figure, {name: look | {"markersize": 4} for name, look in looks.items()})
    caption = "The first two principal components of the test scans" + " of the first fold" * (context.folds > 1)
    caption += f", at most {MAX_SCANS:,} of them." if points["scan"].nunique() > MAX_SCANS else "."
    if rows > 1:
        caption += (
            " If sources are better separated than labels, the embeddings describe the scanner more than the lesion."
        )
    yield Chart("embeddings", "Map of the embeddings", caption, figure)


def _source_looks(sources: list[str]) -> dict[str, Look]:
    """From a scale of their own, since the usual colours stand for encoders."""
    return {
        source: {
            "color": colormaps["viridis"](0.7 * place / max(1, len(sources) - 1)),
            "marker": SOURCE_MARKERS[place % len(SOURCE_MARKERS)],
        }
        for place, source in enumerate(sources)
    }
