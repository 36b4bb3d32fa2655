"""The experiments of the clinical-features paper: threshold sweep, ablation, edge filter, and HOG."""

from collections.abc import Iterator

import pandas as pd

from bus_core.reporting import tables
from bus_core.reporting.charts import Chart, key, panels
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.sections.contrasts import same_head_table
from bus_core.reporting.sections.edge_filter import EDGE_FILTER, edge_filter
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
    if not (searched := side[side["experiment"] != EDGE_FILTER]).empty:
        yield scores_table(context, searched, "side_experiments", "Test scores of the side experiments, not ranked")
    if not (filtered := side[side["experiment"] == EDGE_FILTER]).empty:
        yield from edge_filter(context, filtered)
    yield from _hog(context)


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
    columns = [
        tables.ENCODER,
        tables.HEAD,
        tables.text(axis, "value"),
        tables.whole("Edges", "edges"),
        tables.number("Homophily", "homophily"),
        *VALIDATION_COLUMNS,
    ]
    caption = "Mean ± sd over folds. Edges are those of the graph that was trained on; no test label is read."
    caption += TIES
    yield Table("threshold_sweep", f"{axis} sweep", caption, frame, columns, MAX_ROWS)
    if not (drawn := frame[~frame["leaks"] & frame["encoder"].isin(context.palette.leading)]).empty:
        yield _sweep_chart(context, drawn, axis)


def _sweep_chart(context: ReportContext, means: pd.DataFrame, axis: str) -> Chart:
    steps = pd.Index(means["value"].unique())
    titles = {"edges": "Edges", "homophily": "Homophily", "score": "Validation AUC"}
    figure, [row] = panels(1, len(titles), 2.2)
    for axes, (measure, title) in zip(row, titles.items(), strict=True):
        for (encoder, _), line in means.groupby(["encoder", "head"]):
            axes.plot(steps.get_indexer(line["value"]), line[measure], **context.palette.look(encoder))
        axes.set_xticks(range(len(steps)), steps)
        axes.set(xlabel=axis, ylabel=title)
    row[0].set_ylim(bottom=0)
    row[0].yaxis.set_major_formatter("{x:,.0f}")
    key(figure, {encoder: context.palette.look(encoder) for encoder in means["encoder"]})
    return Chart("threshold_sweep", f"{axis} sweep", "Means over folds.", figure)


def _steps(trials: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """For each factor of one fold's search, its trials and the best one before them, which they had to beat."""
    for factor, tried in trials[trials["factor"].fillna("") != ""].groupby("factor", sort=False):
        incumbent = trials[trials["trial"] < tried["trial"].min()].nlargest(1, "score")
        step = pd.concat([incumbent, tried])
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
    caption = (
        "One factor at a time, each fold keeping its best value for the next factor. Mean ± sd over folds; "
        "no test label is read."
    )
    yield Table("ablation", "Ablation", caption + TIES, frame, columns, MAX_ROWS)


def _hog(context: ReportContext) -> Iterator[Block]:
    families = {name: name.partition("@")[0] for name in context.analysis.ranked["encoder"] if "+" not in name}
    if not {"hog", "clinical"} <= set(families.values()):
        return
    pairs = context.analysis.same_head_pairs
    sides = zip(pairs["first"].map(families), pairs["second"].map(families), strict=True)
    pairs = pairs.loc[[set(side) == {"hog", "clinical"} for side in sides]]
    if not pairs.empty:
        yield same_head_table(context, pairs, "hog_against_features", "HOG against the ten features")
