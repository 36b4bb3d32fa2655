"""Every method's test scores and their ranking, and the model's results for each class."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from bus_core.evaluation.classes import confusion_matrix
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.findings.results import result_rows, results_table
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import Chart, key, panels, wrapped
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import TableRow, bounds, context_meanings, head_name, heading, with_interval
from bus_core.reporting.sections import roc
from bus_core.results.comparison import ENTRY
from bus_core.utils.text import count

MAX_HEADS = 12


def blocks(context: ReportContext) -> Iterator[Block]:
    ranked, failures = context.analysis.ranked, context.comparison.failures
    if not (listed := context.analysis.summary.query("experiment == ''")).empty:
        yield scores_table(context, listed, context.model if context.has_model else None)
    if context.has_model:
        columns = [tables.number(name, name) for name in context.scores.measures]
        yield Table("model", "The model's figures", "With 95% intervals.", context.model, columns, on_page=False)
    if len(ranked) > 1:
        expected = context.analysis.expected
        if (
            context.folds > 1
            and not ranked["by_source"].any()
            and abs(expected["score"] - context.chosen[context.metric]) > 5e-4
        ):
            yield (
                f"One fold's validation {context.nouns} are tested by another, so the choice of one model is slightly "
                f"optimistic. If each fold chooses its own method, the test {context.metric_name} is "
                f"{with_interval(expected, 'score')}."
            )
        yield _ranking(context)
    if context.has_model and context.metric == "auc":
        yield from _curves(context)
    if not failures.empty:
        columns = [tables.ENCODER, tables.HEAD, tables.whole("Fold", "fold"), tables.text("Reason", "reason")]
        caption = "A row without a head is a whole job. The same command tries them again."
        yield Table("failures", "Failures", caption, failures, columns)


def scores_table(context: ReportContext, methods: pd.DataFrame, model: pd.DataFrame | None = None) -> Table:
    """The results table of these rows of `Analysis.summary`, with intervals. Its CSV has one row for each method."""
    rows = result_rows(context.scores, methods, context.by_source)
    if model is not None:  # The model comes first.
        rows = rows.iloc[(rows.index != context.chosen.name).argsort(kind="stable")]
    table = results_table(context.scores, rows, model)
    caption = [table.caption, "The CSV pools the sources."] if table.frame["source"].any() else [table.caption]
    different = methods[methods["ranked"]].drop(list(context.scores.identical), errors="ignore")
    caption += ["With 95% intervals.", *context_meanings(different)]
    figures = [name + part for name in context.scores.measures for part in ("", "_sd", "_low", "_high")]
    status = ["validation_score", "folds", "complete", "ranked", "experiment", "leaks", "needs_mask"]
    frame = methods[[*ENTRY, *figures, "homophily", "homophily_sd", *status]]
    return replace(table, caption=" ".join(caption), frame=frame, shown=table.frame)


def _curves(context: ReportContext) -> Iterator[Chart]:
    """The first of these is the file `roc`."""
    compared = context.is_clinical and not context.clinical.comparators.empty
    if not context.target.is_binary:
        yield roc.of_classes(context)
    if compared:
        yield roc.with_comparators(context, "roc" if context.target.is_binary else "roc_comparators")
    if context.target.is_binary and (len(context.analysis.ranked) > 1 or not compared):
        heads = _drawn(context, MAX_HEADS // 2)
        yield roc.of_methods(context, heads, "roc_methods" if compared else "roc", _scope(context, heads))


def _drawn(context: ReportContext, most: int) -> dict[str, pd.DataFrame]:
    """The ranked methods of the coloured encoders, for each of the study's first `most` heads."""
    ranked = context.analysis.ranked
    groups = ranked[ranked["encoder"].isin(context.palette.leading)].sort_index().groupby(ENTRY[1:], sort=False)
    return {head_name(rows.iloc[0]): context.in_encoder_order(rows) for _, rows in list(groups)[:most]}


def _scope(context: ReportContext, heads: dict[str, pd.DataFrame]) -> str:
    """What a figure of these methods leaves out."""
    drawn, ranked, text = pd.concat(heads.values()), context.analysis.ranked, ""
    if len(drawn) < len(ranked):
        shown = f"{count(drawn['encoder'].nunique(), 'encoder')} under {count(len(heads), 'head')}"
        text = f" Drawn are {len(drawn)} of {len(ranked):,} methods: {shown}. tables/summary.csv has all."
    if drawn["by_source"].any():
        text += " The sources are pooled, also for methods that are given masks."
    return text


def _ranking(context: ReportContext) -> Chart:
    heads, metric = _drawn(context, MAX_HEADS), context.metric
    encoders = list(context.in_encoder_order(pd.concat(heads.values()))["encoder"].unique())
    figure, [[axes]] = panels(1, 1, 2.1 + 0.08 * len(encoders), width=2.5 + len(heads))
    step = min(0.14, 0.75 / len(encoders))
    for place, rows in enumerate(heads.values()):
        for row in rows.to_dict("records"):
            x = place + step * (encoders.index(row["encoder"]) - (len(encoders) - 1) / 2)
            look = context.palette.look(row["encoder"])
            axes.plot([x, x], [row[f"{metric}_low"], row[f"{metric}_high"]], color=look["color"])
            axes.plot(x, row[metric], **look)
    axes.set_xticks(range(len(heads)), [wrapped(name, 100 // len(heads)) for name in heads])
    axes.set(xlim=(-0.5, len(heads) - 0.5), ylabel=f"Test {context.metric_name}")
    axes.grid(axis="y")
    key(figure, {name: context.palette.look(name) for name in encoders}, columns=min(4, 1 + len(heads)))
    caption = (
        f"{context.if_folds('Mean over folds, with its', 'With the')} 95% interval. All methods share their test "
        f"{context.nouns}, so overlapping intervals do not rule out a difference; the paired tests decide."
    )
    return Chart("ranking", f"Test {context.metric_name} by head and encoder", caption + _scope(context, heads), figure)


def classes(context: ReportContext) -> Iterator[Block]:
    """With more than two classes: the model on each class against the rest, and its confusion matrix."""
    if context.target.is_binary:
        return
    columns = [tables.text("Class", "class"), tables.whole(heading(context.nouns), "scans"), *tables.metrics()]
    columns += tables.numbers({"ppv": "PPV", "f1": "F1"})
    caption = f"For the model, which gives each test {context.noun} its most probable class. With 95% intervals."
    caption += " PPV: the share of the calls of that class that are right."
    yield Table("classes", "Each class against the rest", caption, context.by_class, columns, len(context.classes))

    def column(called: str) -> Column:
        def cell(row: TableRow) -> Cell:
            own = cells[row["label"], called]
            return Cell(f"{own['scans']:,}", bounds(own, "share", ".0%"))

        return Column(f"Called {called}", cell, numeric=True)

    matrix = confusion_matrix(context.analysis, context.chosen.name)
    cells = {(row["label"], row["decision"]): row for row in matrix.to_dict("records")}
    columns = [tables.text("Label", "label"), *map(column, context.classes)]
    caption = f"Numbers of test {context.nouns}, with the 95% interval of their share of the row."
    shown = matrix.drop_duplicates("label")
    yield Table("confusion", "Confusion matrix", caption, matrix, columns, len(shown), shown=shown)
