"""Loss, accuracy and AUC over the epochs."""

from collections.abc import Iterator

from matplotlib.ticker import MaxNLocator

from bus_core.reporting.charts import GREY, INK, Chart, key, panels, wrapped
from bus_core.reporting.context import Block, ReportContext

MAX_MODELS = 4
FINE_TUNING = "encoder"


def blocks(context: ReportContext) -> Iterator[Block]:
    curves, ranked = context.comparison.curves, context.analysis.ranked
    eligible = set(zip(ranked["encoder"], ranked["head"], strict=True))
    trained = context.in_encoder_order(curves.drop_duplicates(["encoder", "head"]))
    models = [
        model for model in trained.itertuples() if (model.encoder, model.head) in eligible or model.head == FINE_TUNING
    ]
    if not models:
        return
    shown = models[:MAX_MODELS]
    titles = {"loss": "Loss", "accuracy": "Accuracy"} | (
        {"auc": "AUC"} if curves["validation_auc"].notna().any() else {}
    )
    figure, grid = panels(
        len(titles), len(shown), 1 + 1.1 * len(titles), width=min(7.2, 1.4 + 2 * len(shown)), sharex="col", sharey="row"
    )
    for column, model in zip(grid.T, shown, strict=True):
        own = curves[(curves["encoder"] == model.encoder) & (curves["head"] == model.head)]
        colours = {"train": GREY, "validation": context.palette.colour(model.encoder)}
        # The joint context has a training of its own; the first one recorded is shown.
        for _, fold in own[own["context"] == model.context].sort_values("epoch").groupby("fold"):
            for axes, measure in zip(column, titles, strict=True):
                for split, colour in colours.items():
                    dashes = "--" if split == "train" else "-"
                    if f"{split}_{measure}" in fold:
                        axes.plot(fold["epoch"], fold[f"{split}_{measure}"], dashes, color=colour, linewidth=0.7)
        what = "fine-tuning" if model.head == FINE_TUNING else model.head + "/joint" * (model.context == "joint")
        column[0].set_title(f"{wrapped(model.encoder, 22)}\n{wrapped(what, 22)}")
        column[-1].set_xlabel("Epoch")
        column[-1].xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for axes, name in zip(grid[:, 0], titles.values(), strict=True):
        axes.set_ylabel(name)
        axes.locator_params(axis="y", nbins=4)
    key(figure, {"training scans": {"color": GREY, "linestyle": "--"}, "validation scans": {"color": INK}})
    caption = "A line for each fold." if context.folds > 1 else "No test scan is used."
    if len(models) > len(shown):
        caption += f" {len(shown)} of {len(models):,} models; the tracking server has the curves of all."
    yield Chart("training", "Learning curves", caption, figure)
