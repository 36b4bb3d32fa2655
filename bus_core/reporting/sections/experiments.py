"""Side experiments, each found by what it holds: a grid of settings, an ablation, or an edge filter."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import INK, Chart, Look, key, panels
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import LEAKS, setting
from bus_core.reporting.sections.results import scores_table
from bus_core.reporting.sections.training import trials_of
from bus_core.results.comparison import ENTRY

VALIDATION_COLUMNS = [
    *tables.numbers({"accuracy": "Validation accuracy", "score": "Validation AUC"}),
    tables.whole("Folds won", "folds_won"),
]
MEANS = "Mean ± sd over folds. "
TIES = " A tie goes to the value that was tried first."
MAX_ROWS = 40
FILTERS = {"none": "no filter", "train": "by training labels", "leak": "as published"}
LOOKS: dict[str, Look] = {
    "none": {"linestyle": "-", "marker": "o"},
    "train": {"linestyle": "--", "marker": "s", "markerfacecolor": "none", "markersize": 7},
    "leak": {"linestyle": ":", "marker": "x", "color": INK, "markersize": 6},
}


def blocks(context: ReportContext) -> Iterator[Block]:
    side = context.analysis.summary.query("experiment != ''")
    yield from _sweep(context)
    yield from _ablation(context)
    filters = side["settings"].map(lambda own: str(own.get("edge_filter")))
    filtering = side.loc[filters.isin(["train", "leak"]), "experiment"]
    filtered = side["experiment"].isin(filtering) & filters.isin(list(FILTERS))
    if not filtered.all():
        table = scores_table(context, side[~filtered])
        yield replace(table, name="side_experiments", title="Side experiments, not ranked")
    if filtered.any():
        yield from _edge_filter(context, side[filtered])


def _over_folds(trials: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return trials.groupby(["encoder", "head", "leaks", *keys], sort=False, as_index=False).agg(
        edges=("edges", "mean"),
        homophily=("homophily", "mean"),
        accuracy=("accuracy", "mean"),
        accuracy_sd=("accuracy", "std"),
        score=("score", "mean"),
        score_sd=("score", "std"),
        folds_won=("chosen", "sum"),
    )


def _varied(params: pd.Series) -> list[str]:
    """The settings that a grid gave more than one value."""
    values = pd.DataFrame(list(params)).map(setting).nunique()
    return list(values.index[values > 1]) or list(values.index)


def _sweep(context: ReportContext) -> Iterator[Block]:
    trials = trials_of(context, "grid")
    if trials.empty:
        return
    names = _varied(trials["params"])
    values = [", ".join(setting(params.get(name)) for name in names) for params in trials["params"]]
    frame, axis = _over_folds(trials.assign(value=values), ["value"]), ", ".join(names).capitalize()
    columns = [tables.ENCODER, tables.HEAD, tables.text(axis, "value"), *VALIDATION_COLUMNS]
    caption = context.if_folds(MEANS) + "No test label is read." + TIES
    if frame["edges"].notna().any():
        columns[3:3] = [tables.whole("Edges", "edges"), tables.number("Homophily", "homophily")]
        caption += " Edges are those of the training graph."
    yield Table("threshold_sweep", f"{axis} sweep", caption, frame, columns, MAX_ROWS)
    if (drawn := frame[~frame["leaks"] & frame["encoder"].isin(context.palette.leading)]).empty:
        return
    titles = {"edges": "Edges", "homophily": "Homophily", "score": "Validation AUC"}
    lines = [(name, context.palette.look(name), rows) for (name, _), rows in drawn.groupby(["encoder", "head"])]
    figure = _line_plots(drawn["value"].rename(axis), lines, titles)
    caption = context.if_folds("Means over folds.", "No test label is read.")
    yield Chart("threshold_sweep", f"{axis} sweep", caption, figure)


def _line_plots(x: pd.Series, lines: list[tuple[str, Look, pd.DataFrame]], titles: dict[str, str]) -> Figure:
    """A plot for each column in `titles` that has values. A line has a name, a look, and rows indexed like `x`."""
    steps = pd.Index(x.unique())
    titles = {name: title for name, title in titles.items() if any(rows[name].notna().any() for *_, rows in lines)}
    figure, [row] = panels(1, len(titles), 2.4, width=1.2 + 2.5 * len(titles))
    for axes, (measure, title) in zip(row, titles.items(), strict=True):
        for _, look, rows in lines:
            axes.plot(steps.get_indexer(x[rows.index]), rows[measure], **look)
        axes.set_xticks(range(len(steps)), steps)
        axes.set(xlabel=x.name, ylabel=title)
        if measure == "edges":
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter("{x:,.0f}")
    key(figure, {name: look for name, look, _ in lines}, columns=3)
    return figure


def _steps(trials: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """For each factor of one fold's search, its trials and the best one before them, which they had to beat."""
    for factor, tried in trials[trials["factor"].fillna("") != ""].groupby("factor", sort=False):
        best_before = trials[trials["trial"] < tried["trial"].min()].nlargest(1, "score")
        step = pd.concat([best_before, tried])
        step = step.assign(factor=factor, value=[setting(params.get(factor)) for params in step["params"]])
        yield step.assign(chosen=step["score"].rank(method="first", ascending=False) == 1)


def _ablation(context: ReportContext) -> Iterator[Block]:
    searches = trials_of(context, "stepwise").groupby(["encoder", "head", "fold"], sort=False)
    steps = [step for _, search in searches for step in _steps(search)]
    if not steps:
        return
    frame = _over_folds(pd.concat(steps), ["factor", "value"])
    frame = frame.iloc[frame.groupby(["encoder", "head", "factor"], sort=False).ngroup().argsort(kind="stable")]
    columns = [tables.ENCODER, tables.HEAD, tables.text("Factor", "factor"), tables.text("Value", "value")]
    caption = context.if_folds(MEANS) + "One factor at a time, keeping its best value. No test label is read."
    yield Table("ablation", "Ablation", caption + TIES, frame, columns + VALIDATION_COLUMNS, MAX_ROWS)


def _edge_filter(context: ReportContext, methods: pd.DataFrame) -> Iterator[Block]:
    """The filter by training labels beside the published one, which reads test labels."""
    thresholds = [one.get("threshold") for one in methods["settings"]]
    frame = methods.assign(
        order=[-float("inf") if threshold is None else threshold for threshold in thresholds],
        threshold=[setting(threshold) for threshold in thresholds],
        edge_filter=[one["edge_filter"] for one in methods["settings"]],
        edges=context.scores.results.groupby("entry")["edges"].mean(),
    )
    frame = context.in_encoder_order(frame.sort_values(["context", "order", "leaks", "edge_filter"]))
    measures = [metric + part for metric in ("accuracy", "auc") for part in ("", "_low", "_high")]
    frame = frame[[*ENTRY, "threshold", "edge_filter", "leaks", "folds", "complete", "edges", "homophily", *measures]]
    columns = [
        *tables.METHOD_COLUMNS,
        Column("Filter", lambda row: Cell(FILTERS[row["edge_filter"]], f"threshold {row['threshold']}")),
        *tables.numbers({"accuracy": "Accuracy", "auc": "AUC", "homophily": "Homophily"}),
        tables.whole("Test edges", "edges"),
    ]
    caption = (
        "Test scores with 95% intervals; not ranked. The filter drops strong edges across "
        "classes and weak ones within a class. As published it reads the labels of test scans, so its scores "
        "cannot be reached on a new scan."
    )
    yield Table("edge_filter", "Edge filter", caption, frame, columns, MAX_ROWS)

    encoder, graph_context = frame[["encoder", "context"]].iloc[0]
    drawn = frame[(frame["encoder"] == encoder) & (frame["context"] == graph_context)]
    colour: Look = {"color": context.palette.colour(encoder)}
    lines = [
        (f"{FILTERS[how]}: {LEAKS}" if leaks else FILTERS[how], colour | LOOKS[how], rows)
        for (how, leaks), rows in drawn.groupby(["edge_filter", "leaks"], sort=False)
    ]
    titles = {"accuracy": "Test accuracy", "homophily": "Homophily"}
    figure = _line_plots(drawn["threshold"].rename("Threshold"), lines, titles)
    caption = f"On the test scans, for {encoder} in the {graph_context} context."
    yield Chart("edge_filter", "The effect of the edge filter and of its leak", caption, figure)
