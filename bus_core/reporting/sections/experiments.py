"""The experiments of the clinical-features paper: threshold sweep, ablation, edge filter, and HOG."""

from collections.abc import Iterator

import pandas as pd

from bus_core.evaluation.comparison import ENTRY
from bus_core.reporting import tables
from bus_core.reporting.charts import INK, Chart, Look, key, panels, wrapped
from bus_core.reporting.sections.contrasts import same_head_table
from bus_core.reporting.sections.results import scores_table
from bus_core.reporting.sections.tuning import trials_of
from bus_core.reporting.subject import Block, Subject
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import LEAKS, setting

EDGE_FILTER = "edge filter"
FILTERS: dict[str, tuple[str, Look]] = {
    "none": ("no filter", {"linestyle": "-", "marker": "o"}),
    "train": ("filter by training labels", {"linestyle": "--", "marker": "s", "markerfacecolor": "white"}),
    "leak": (f"published filter: {LEAKS}", {"linestyle": ":", "marker": "x"}),
}
VALIDATION_COLUMNS = [
    tables.number("Validation accuracy", "accuracy"),
    tables.number("Validation AUC", "score"),
]
MOST_ROWS = 40


def blocks(subject: Subject) -> Iterator[Block]:
    summary = subject.analysis.summary
    side = summary[summary["experiment"] != ""]
    yield from _sweep(subject)
    yield from _ablation(subject)
    if not (searched := side[side["experiment"] != EDGE_FILTER]).empty:
        yield scores_table(subject, searched, "side_experiments", "Test scores of the side experiments, not ranked")
    if not (filtered := side[side["experiment"] == EDGE_FILTER]).empty:
        yield from _edge_filter(subject, filtered)
    yield from _hog(subject)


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


def _by_threshold(thresholds: pd.Series) -> pd.Series:
    """A key for sorting that puts no threshold first."""
    return thresholds.astype(float).fillna(-2)


def _sweep(subject: Subject) -> Iterator[Block]:
    trials = trials_of(subject, "grid")
    if trials.empty:
        return
    varied = (
        pd.DataFrame([{name: repr(value) for name, value in one.items()} for one in trials["params"]]).nunique() > 1
    )
    names = list(varied.index[varied]) or list(varied.index)
    values = [", ".join(setting(params.get(name)) for name in names) for params in trials["params"]]
    trials = trials.assign(value=values, order=_by_threshold(trials["params"].str.get("threshold")))
    frame = _over_folds(trials.sort_values("order", kind="stable"), ["value"])
    frame, axis = subject.in_encoder_order(frame), ", ".join(names).capitalize()
    columns = [
        tables.ENCODER,
        tables.HEAD,
        tables.text(axis, "value"),
        tables.whole("Edges", "edges"),
        tables.number("Homophily", "homophily"),
        *VALIDATION_COLUMNS,
        tables.whole("Folds won", "folds_won"),
    ]
    caption = "Mean ± sd over folds. No test label is read."
    yield Table("threshold_sweep", "Threshold sweep", caption, frame, columns, MOST_ROWS)

    drawn = frame[~frame["leaks"] & frame["encoder"].isin(subject.palette.leading)]
    if drawn.empty:
        return
    steps = pd.Index(drawn["value"].unique())
    figure, [row] = panels(1, 3, 2.2)
    for axes, (measure, title) in zip(
        row, {"edges": "Edges", "homophily": "Homophily", "score": "Validation AUC"}.items(), strict=True
    ):
        for (encoder, _), line in drawn.groupby(["encoder", "head"]):
            axes.plot(steps.get_indexer(line["value"]), line[measure], **subject.palette.look(encoder))
        axes.set_xticks(range(len(steps)), steps)
        axes.set(xlabel=axis, ylabel=title)
    row[0].set_ylim(bottom=0)
    row[0].yaxis.set_major_formatter("{x:,.0f}")
    key(figure, {encoder: subject.palette.look(encoder) for encoder in drawn["encoder"]})
    yield Chart("threshold_sweep", "Threshold sweep", "Means over folds.", figure)


def _steps(trials: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """For each factor of one fold's search, its trials and the best one before them, which they had to beat."""
    for factor, tried in trials[trials["factor"].fillna("") != ""].groupby("factor", sort=False):
        incumbent = trials[trials["trial"] < tried["trial"].min()].nlargest(1, "score")
        step = pd.concat([incumbent, tried])
        step = step.assign(factor=factor, value=[setting(params.get(factor)) for params in step["params"]])
        yield step.assign(chosen=step["score"].rank(method="first", ascending=False) == 1)


def _ablation(subject: Subject) -> Iterator[Block]:
    searches = trials_of(subject, "stepwise").groupby(["encoder", "head", "fold"], sort=False)
    steps = [step for _, search in searches for step in _steps(search)]
    if not steps:
        return
    trials = pd.concat(steps)
    frame = _over_folds(trials, ["factor", "value"])
    frame = frame.iloc[frame.groupby(["encoder", "head", "factor"], sort=False).ngroup().argsort(kind="stable")]
    columns = [
        tables.ENCODER,
        tables.HEAD,
        tables.text("Factor", "factor"),
        tables.text("Value", "value"),
        *VALIDATION_COLUMNS,
        tables.whole("Folds won", "folds_won"),
    ]
    caption = (
        "One factor at a time, each fold keeping its best value for the next factor. Mean ± sd over folds; "
        "no test label is read."
    )
    yield Table("ablation", "Ablation", caption, frame, columns, MOST_ROWS)


def _edge_filter(subject: Subject, entries: pd.DataFrame) -> Iterator[Block]:
    edges = subject.analysis.scores.results.groupby("entry")["edges"].mean()
    frame = entries.assign(
        order=_by_threshold(entries["settings"].str.get("threshold")),
        threshold=[setting(one.get("threshold")) for one in entries["settings"]],
        edge_filter=[str(one.get("edge_filter", "none")) for one in entries["settings"]],
        edges=edges,
    )
    frame = subject.in_encoder_order(frame.sort_values(["context", "order", "leaks", "edge_filter"]))
    measures = [metric + part for metric in ("accuracy", "auc") for part in ("", "_low", "_high")]
    frame = frame[[*ENTRY, "threshold", "edge_filter", "leaks", "folds", "complete", "edges", "homophily", *measures]]
    columns = [
        *tables.ENTRY_COLUMNS,
        tables.text("Threshold", "threshold"),
        Column(
            "Filter reads",
            lambda row: Cell(
                "test labels too"
                if row["leaks"]
                else "training labels"
                if row["edge_filter"] == "train"
                else "no filter"
            ),
        ),
        tables.whole("Edges", "edges"),
        tables.number("Homophily", "homophily"),
        tables.number("Accuracy", "accuracy"),
        tables.number("AUC", "auc"),
    ]
    caption = (
        "Test scans, mean over folds with its 95% interval; not ranked. The filter drops strong edges across "
        "classes and weak ones within a class. As published it reads the labels of test scans, so its scores "
        "cannot be had on a new scan."
    )
    yield Table("edge_filter", "Edge filter", caption, frame, columns, MOST_ROWS)

    first = frame.iloc[0]
    drawn = frame[(frame["encoder"] == first["encoder"]) & (frame["context"] == first["context"])]
    steps = pd.Index(drawn["threshold"].unique())
    figure, [row] = panels(1, 2, 2.6, width=6.4)
    looks = {}
    for (how, leaks), line in drawn.groupby(["edge_filter", "leaks"], sort=False):
        name, look = FILTERS.get("leak" if leaks else how, (how, {}))
        looks[name] = look | {"color": INK if leaks else subject.palette.colour(first["encoder"])}
        for axes, measure in zip(row, ["accuracy", "homophily"], strict=True):
            axes.plot(steps.get_indexer(line["threshold"]), line[measure], **looks[name])
    for axes, title in zip(row, ["Test accuracy", "Homophily"], strict=True):
        axes.set_xticks(range(len(steps)), steps)
        axes.set(
            xlabel="Threshold",
            ylabel=title,
            title=wrapped(f"{first['encoder']}, {first['context']} context", 40),
        )
    key(figure, looks, columns=3)
    yield Chart("edge_filter", "What the edge filter and its leak are worth", "Means over folds.", figure)


def _hog(subject: Subject) -> Iterator[Block]:
    families = {name: name.partition("@")[0] for name in subject.analysis.ranked["encoder"] if "+" not in name}
    if not {"hog", "clinical"} <= set(families.values()):
        return
    pairs = subject.analysis.same_head_pairs
    sides = zip(pairs["first"].map(families), pairs["second"].map(families), strict=True)
    pairs = pairs.loc[[set(side) == {"hog", "clinical"} for side in sides]]
    if not pairs.empty:
        yield same_head_table(subject, pairs, "hog_against_features", "HOG against the ten features")
