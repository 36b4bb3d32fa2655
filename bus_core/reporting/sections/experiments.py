"""Side experiments, each found by what it holds: a grid of settings, an ablation, or an edge filter."""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting import tables
from bus_core.reporting.charts import Chart, key, panels
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.sections.edge_filter import edge_filter, varies_edge_filter
from bus_core.reporting.sections.results import scores_table
from bus_core.reporting.sections.tuning import trials_of
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import setting

VALIDATION_COLUMNS = [
    tables.number("Validation accuracy", "accuracy"),
    tables.number("Validation AUC", "score"),
    tables.whole("Folds won", "folds_won"),
]
TIES = " A tie goes to the value that was tried first."
MAX_ROWS = 40


def blocks(context: ReportContext) -> Iterator[Block]:
    summary = context.analysis.summary
    side = summary[summary["experiment"] != ""]
    yield from _sweep(context)
    yield from _ablation(context)
    filtered = varies_edge_filter(side)
    if not filtered.all():
        yield scores_table(
            context, side[~filtered], "side_experiments", "Test scores of the side experiments, not ranked"
        )
    if filtered.any():
        yield from edge_filter(context, side[filtered])


def _means(context: ReportContext) -> str:
    return "Mean ± sd over folds. " if context.folds > 1 else ""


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
    caption = _means(context) + "No test label is read." + TIES
    if frame["edges"].notna().any():
        columns[3:3] = [tables.whole("Edges", "edges"), tables.number("Homophily", "homophily")]
        caption += " Edges are those of the training graph."
    yield Table("threshold_sweep", f"{axis} sweep", caption, frame, columns, MAX_ROWS)
    if not (drawn := frame[~frame["leaks"] & frame["encoder"].isin(context.palette.leading)]).empty:
        yield _sweep_chart(context, drawn, axis)


def _sweep_chart(context: ReportContext, means: pd.DataFrame, axis: str) -> Chart:
    steps = pd.Index(means["value"].unique())
    titles = {"edges": "Edges", "homophily": "Homophily", "score": "Validation AUC"}
    titles = {name: title for name, title in titles.items() if means[name].notna().any()}
    figure, [row] = panels(1, len(titles), 2.2, width=1.2 + 2 * len(titles))
    for axes, (measure, title) in zip(row, titles.items(), strict=True):
        for (encoder, _), line in means.groupby(["encoder", "head"]):
            axes.plot(steps.get_indexer(line["value"]), line[measure], **context.palette.look(encoder))
        axes.set_xticks(range(len(steps)), steps)
        axes.set(xlabel=axis, ylabel=title)
        if measure == "edges":
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter("{x:,.0f}")
    key(figure, {encoder: context.palette.look(encoder) for encoder in means["encoder"]})
    return Chart(
        "threshold_sweep",
        f"{axis} sweep",
        "Means over folds." if context.folds > 1 else "No test label is read.",
        figure,
    )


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
    columns = [
        tables.ENCODER,
        tables.HEAD,
        tables.text("Factor", "factor"),
        tables.text("Value", "value"),
        *VALIDATION_COLUMNS,
    ]
    caption = _means(context) + "One factor at a time, keeping its best value for the next. No test label is read."
    yield Table("ablation", "Ablation", caption + TIES, frame, columns, MAX_ROWS)
