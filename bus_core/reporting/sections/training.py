"""Learning curves, and searches over a head's settings: their history, what mattered, and what each fold chose."""

import json
from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import GREY, INK, Chart, Look, key, panels, wrapped
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import LEAKS, settings
from bus_core.utils.text import count

MAX_MODELS = 4
FINE_TUNING = "encoder"
SEARCHERS = {"tpe": "tree-structured Parzen estimator", "gp": "Gaussian process"}
MAX_SEARCHES = 3


def curves(context: ReportContext) -> Iterator[Block]:
    epochs, ranked = context.comparison.curves, context.analysis.ranked
    eligible = set(zip(ranked["encoder"], ranked["head"], strict=True))
    trained = context.in_encoder_order(epochs.drop_duplicates(["encoder", "head"])).itertuples()
    models = [model for model in trained if (model.encoder, model.head) in eligible or model.head == FINE_TUNING]
    if not models:
        return
    shown = models[:MAX_MODELS]
    titles = {"loss": "Loss", "accuracy": "Accuracy"}
    if epochs["validation_auc"].notna().any():
        titles["auc"] = "AUC"
    height, width = 1 + 1.1 * len(titles), 1.4 + 2 * len(shown)
    figure, grid = panels(len(titles), len(shown), height, width, sharex="col", sharey="row")
    for column, model in zip(grid.T, shown, strict=True):
        own = epochs[(epochs["encoder"] == model.encoder) & (epochs["head"] == model.head)]
        lines = {"train": ("--", GREY), "validation": ("-", context.palette.colour(model.encoder))}
        # The joint context has a training of its own; the first one recorded is shown.
        for _, fold in own[own["context"] == model.context].sort_values("epoch").groupby("fold"):
            for axes, measure in zip(column, titles, strict=True):
                for split, (dashes, colour) in lines.items():
                    if f"{split}_{measure}" in fold:
                        axes.plot(fold["epoch"], fold[f"{split}_{measure}"], dashes, color=colour, linewidth=0.7)
        what = "fine-tuning" if model.head == FINE_TUNING else model.head
        what += "/joint" if model.context == "joint" else ""
        column[0].set_title(f"{wrapped(model.encoder, 22)}\n{wrapped(what, 22)}")
        column[-1].set_xlabel("Epoch")
        column[-1].xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for axes, name in zip(grid[:, 0], titles.values(), strict=True):
        axes.set_ylabel(name)
        axes.locator_params(axis="y", nbins=4)
    key(figure, {"training scans": {"color": GREY, "linestyle": "--"}, "validation scans": {"color": INK}})
    caption = context.if_folds("A line for each fold.", "No test scan is used.")
    if len(models) > len(shown):
        caption += f" {len(shown)} of {len(models):,} models; the tracking server has the curves of all."
    yield Chart("training", "Learning curves", caption, figure)


def trials_of(context: ReportContext, *samplers: str) -> pd.DataFrame:
    """The trials of these samplers, with their head's `experiment` and `leaks`."""
    trials, heads = context.comparison.trials, context.comparison.heads
    trials = trials[trials["sampler"].isin(samplers)]
    measures = dict.fromkeys(["score", "accuracy", "edges", "homophily"], float)
    trials = trials.astype(measures | {"chosen": bool}).sort_values(["head", "fold", "trial"])
    return context.in_encoder_order(trials.merge(heads[["encoder", "head", "experiment", "leaks"]]))


def searches(context: ReportContext) -> Iterator[Block]:
    trials = trials_of(context, *SEARCHERS)
    if trials.empty:
        return
    yield "Settings are tuned on validation scans, anew in each split. Test scans are scored once, with the best ones."
    for place, (_, search) in enumerate(list(trials.groupby(["encoder", "head"], sort=False))[:MAX_SEARCHES], start=1):
        yield _search_chart(context, search, f"tuning_{place}")
    frame = trials.sort_values("chosen", ascending=False, kind="stable").drop(columns="factor")
    frame["params"] = [json.dumps(one, default=str) for one in frame["params"]]
    columns = [
        tables.ENCODER,
        tables.HEAD,
        tables.whole("Fold", "fold"),
        tables.whole("Trial", "trial"),
        Column("Settings", lambda row: Cell(settings(json.loads(row["params"])))),
        tables.number("Validation AUC", "score"),
    ]
    caption = "The chosen trials come first. Each is the best of many, so its validation score is optimistic."
    most = min(15, max(1, trials["chosen"].sum()))
    yield Table("trials", "The settings that each fold chose", caption, frame, columns, most)


def _search_chart(context: ReportContext, trials: pd.DataFrame, name: str) -> Chart:
    first, known = trials.iloc[0], context.comparison.importances
    importances = known[(known["encoder"] == first["encoder"]) & (known["head"] == first["head"])]
    trials = trials.assign(k=[params.get("k", float("nan")) for params in trials["params"]])
    varies_k = trials["homophily"].notna().any() and trials["k"].nunique() > 1
    by_k = {"score": "Validation AUC", "homophily": "Validation homophily"} if varies_k else {}
    colour = context.palette.colour(first["encoder"])

    plots = 1 + (not importances.empty) + len(by_k)
    figure, grid = panels(2, 2, 4.2, width=6) if plots == 4 else panels(1, plots, 2.4, width=1.5 + 1.9 * plots)
    history, *others = grid.flat
    _draw_trials(history, trials, "trial", "score", colour)
    for _, fold in trials[trials["state"] == "complete"].groupby("fold"):
        history.step(fold["trial"], fold["score"].cummax(), where="post", color=colour, linewidth=0.7)
    history.set(xlabel="Trial", ylabel="Validation AUC")
    if not importances.empty:
        _draw_importances(others.pop(0), importances, colour)
    for axes, (measure, title) in zip(others, by_k.items(), strict=True):
        _draw_trials(axes, trials, "k", measure, colour)
        axes.set(xlabel="K, neighbours per scan", ylabel=title)
    looks: dict[str, Look] = {
        "complete": {"marker": ".", "color": colour, "linestyle": ""},
        "pruned": {"marker": "x", "color": GREY, "linestyle": ""},
        "a fold's choice": {"marker": "*", "color": INK, "linestyle": "", "markersize": 6},
        "a fold's best so far": {"color": colour, "linewidth": 0.7},
    }
    if not (trials["state"] == "pruned").any():
        del looks["pruned"]
    key(figure, looks, columns=2 * min(plots, 2))

    title = f"{first['experiment'] or 'Search'} for {first['encoder']} with {first['head']}"
    folds = count(trials["fold"].nunique(), "fold")
    caption = f"{count(len(trials), 'trial')} in {folds}, proposed by a {SEARCHERS[first['sampler']]}."
    if not importances.empty:
        caption += " Bars are the mean importance over folds, and dots the folds."
    if first["leaks"]:
        title += f" ({LEAKS})"
        history.set_title(LEAKS)
    return Chart(name, title, caption, figure)


def _draw_trials(axes: Axes, trials: pd.DataFrame, x: str, y: str, colour: str) -> None:
    pruned, chosen = trials["state"] == "pruned", trials["chosen"]
    axes.plot(trials.loc[pruned, x], trials.loc[pruned, y], "x", color=GREY, markersize=3, markeredgewidth=0.5)
    axes.plot(trials.loc[~pruned, x], trials.loc[~pruned, y], ".", color=colour, alpha=0.6, markeredgewidth=0)
    axes.plot(trials.loc[chosen, x], trials.loc[chosen, y], "*", color=INK, markersize=6, zorder=3)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _draw_importances(axes: Axes, importances: pd.DataFrame, colour: str) -> None:
    means = importances.groupby("setting")["importance"].mean().sort_values()
    axes.barh(range(len(means)), means, height=0.6, color=colour, alpha=0.5)
    places = means.index.get_indexer(importances["setting"])
    axes.plot(importances["importance"], places, ".", color=INK, markersize=2.5)
    axes.set_yticks(range(len(means)), [wrapped(name, 18) for name in means.index])
    axes.set_xlabel("Importance")
