"""Searches over a head's settings: their history, what mattered, and what each fold chose."""

import json
from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bus_core.reporting import tables
from bus_core.reporting.charts import GREY, INK, Chart, Look, key, panels, wrapped
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import LEAKS, settings
from bus_core.utils.text import count

SEARCHERS = {"tpe": "tree-structured Parzen estimator", "gp": "Gaussian process"}
MAX_SEARCHES = 3


def trials_of(context: ReportContext, *samplers: str) -> pd.DataFrame:
    """The trials of these samplers, with their head's `experiment` and `leaks`."""
    trials, heads = context.comparison.trials, context.comparison.heads
    trials = trials[trials["sampler"].isin(samplers)]
    if trials.empty:
        return trials
    measures = dict.fromkeys(["score", "accuracy", "edges", "homophily"], float)
    trials = trials.astype(measures | {"chosen": bool}).sort_values(["head", "fold", "trial"])
    return context.in_encoder_order(
        trials.merge(heads[["encoder", "head", "experiment", "leaks"]], on=["encoder", "head"])
    )


def blocks(context: ReportContext) -> Iterator[Block]:
    trials = trials_of(context, *SEARCHERS)
    if trials.empty:
        return
    yield "Settings are tuned on validation scans, anew in each split. Test scans are scored once, with the best ones."
    searches = list(trials.groupby(["encoder", "head"], sort=False))
    for place, (_, search) in enumerate(searches[:MAX_SEARCHES], start=1):
        yield _search_chart(context, search, f"tuning_{place}")
    chosen_first = trials.sort_values(["chosen"], ascending=False, kind="stable")
    frame = chosen_first.drop(columns="factor").assign(
        params=[json.dumps(one, default=str) for one in chosen_first["params"]]
    )
    columns = [
        tables.ENCODER,
        tables.HEAD,
        tables.whole("Fold", "fold"),
        tables.whole("Trial", "trial"),
        Column("Settings", lambda row: Cell(settings(json.loads(row["params"])))),
        tables.number("Validation AUC", "score"),
    ]
    caption = (
        "The chosen trials come first. Each is the best of many, so its validation score is optimistically biased."
    )
    yield Table(
        "trials", "The settings that each fold chose", caption, frame, columns, min(15, max(1, trials["chosen"].sum()))
    )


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
    caption = (
        f"{count(len(trials), 'trial')} in {count(trials['fold'].nunique(), 'fold')}, proposed by a "
        f"{SEARCHERS[first['sampler']]}."
    )
    if not importances.empty:
        caption += " Bars are the mean importance over folds, and dots the folds."
    if first["leaks"]:
        title += f" ({LEAKS})"
        history.set_title(LEAKS)
    return Chart(name, title, caption, figure)


def _draw_trials(axes: Axes, trials: pd.DataFrame, x: str, y: str, colour: str) -> None:
    pruned, chosen = trials["state"] == "pruned", trials["chosen"]
    axes.plot(trials.loc[pruned, x], trials.loc[pruned, y], "x", color=GREY, markersize=3, markeredgewidth=0.5)
    axes.plot(
        trials.loc[~pruned, x], trials.loc[~pruned, y], ".", color=colour, alpha=0.6, markeredgewidth=0, markersize=5
    )
    axes.plot(trials.loc[chosen, x], trials.loc[chosen, y], "*", color=INK, markersize=6, zorder=3)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _draw_importances(axes: Axes, importances: pd.DataFrame, colour: str) -> None:
    means = importances.groupby("setting")["importance"].mean().sort_values()
    axes.barh(range(len(means)), means, height=0.6, color=colour, alpha=0.5)
    axes.plot(
        importances["importance"], means.index.get_indexer(importances["setting"]), ".", color=INK, markersize=2.5
    )
    axes.set_yticks(range(len(means)), [wrapped(name, 18) for name in means.index])
    axes.set_xlabel("Importance")
