"""The clinical sections: shortcuts, lesions and patients, comparators, and use. They follow the chosen method."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import PercentFormatter

from bus_core.config import CLASSES
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.comparators import MIN_GROUPS
from bus_core.evaluation.clinical.shortcuts import ALPHA
from bus_core.evaluation.clinical.units import MAX_INTERVALS
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import GREY, INK, Chart, panels
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import TableRow, count_format, heading, method_name, p_value, proper_name
from bus_core.results.comparison import ENTRY
from bus_core.utils.text import count, series

POPULATIONS = {"all": "All test scans", "biopsied": "BI-RADS 4 and 5", "stated": "At the stated prevalence"}


def shortcuts(context: ReportContext) -> Iterator[Block]:
    def p_holm(row: TableRow) -> Cell:
        return Cell("no variation" if pd.isna(row["p_holm"]) else p_value(row["p_holm"]))

    def among_similar(row: TableRow) -> Cell:
        if pd.isna(row["leader_auc"]):
            return Cell("too few scans" if row["significant"] else "")
        return tables.estimate(row, "leader_auc")

    if (frame := context.clinical.shortcuts).empty:
        return
    columns = [tables.text("Shortcut", "name"), *tables.by_class(context.classes, tables.text)]
    columns += [tables.number("AUC alone", "auc"), Column("p, Holm", p_holm, numeric=True)]
    caption = (
        "How well each predicts the label of test scans, with 95% intervals; 0.5 is chance. The classes are "
        f"described by their medians, or by the share of scans in which it was found. Significant is p < {ALPHA}."
    )
    if frame["significant"].any():
        columns.append(Column("Leader's AUC among similar scans", among_similar, numeric=True))
        caption += (
            f" The leader is {method_name(context.analysis.ranked.iloc[0])}. Its AUC counts only pairs of scans "
            "that the shortcut does not tell apart."
        )
    yield Table("shortcuts", "What is not tissue", caption, frame, columns)


def units(context: ReportContext) -> Iterator[Block]:
    frame = context.clinical.units
    shown = frame[frame["entry"] == context.chosen["entry"]]
    columns = [tables.text("Unit", "unit"), *tables.by_class(context.classes), *tables.metrics()]
    caption = f"For the model{context.if_folds(', as means over folds')}, with 95% intervals. "
    caption += f"The rates are at {context.design.threshold_name}."
    if mixed := [count(row["mixed"], row["unit"]) for row in shown.to_dict("records") if row["mixed"]]:
        caption += f" Counted as {context.positive}: {series(mixed)} with scans of both classes."
    if len(context.analysis.ranked) > MAX_INTERVALS:
        caption += f" The first {MAX_INTERVALS} methods of the CSV have intervals."
    title = f"By {series(shown['unit'])}"
    yield Table("units", title, caption, frame, columns, shown=shown, on_page=not context.larger_units.empty)


def comparators(context: ReportContext) -> Iterator[Block]:
    def model(row: TableRow) -> Cell:
        cell = tables.estimate(row, f"model_{row['measure']}")
        return cell._replace(text=f"{'AUC' if row['measure'] == 'auc' else 'Sens.'} {cell.text}")

    frame = context.clinical.comparators
    if unusable := [name for name in context.clinical.by_name if name not in list(frame.get("name", []))]:
        names = series(map(proper_name, unusable))
        yield f"Not compared, since they scored under {MIN_GROUPS} test patients or groups of a class: {names}."
    if frame.empty:
        return
    columns = [
        Column("Comparator", lambda row: Cell(proper_name(row["name"]), f"{row['scans']:,} scans")),
        *tables.metrics(),
        Column("The model", model, numeric=True),
        *tables.DIFFERENCE_COLUMNS[:2],
    ]
    caption = "On the test scans that each comparator scored, with 95% intervals."
    if (frame["measure"] == "sensitivity").any():
        caption += " Against a yes-or-no call, the difference is in sensitivity, at that comparator's specificity."
    if (frame["measure"] == "auc").any():
        caption += " BI-RADS and ratings from 1 to 5 count as positive from 4, and probabilities from 0.5."
    caption += context.if_folds(" The folds are pooled, so the model's AUC differs from its mean over folds.")
    yield Table("comparators", "The model against its comparators", caption, frame, columns)

    if not (added := context.clinical.added_value).empty:
        added = added.rename(columns={"first_score": "combined_auc", "second_score": "birads_auc"})
        aucs = tables.numbers({"birads_auc": "BI-RADS", "combined_auc": "BI-RADS and the model"})
        columns = [tables.whole("Scans", "scans"), *aucs, *tables.DIFFERENCE_COLUMNS[:2]]
        caption = "AUC, with 95% intervals."
        yield Table("added_value", "What the model adds to BI-RADS", caption, added, columns, on_page=False)


def use(context: ReportContext) -> Iterator[Block]:
    if not (frame := context.clinical.utility).empty:
        yield _utility(context, frame.assign(**context.chosen[ENTRY]))
    if context.metric == "auc":
        curves = context.clinical.decision_curve
        yield _decision_curve(context, curves)
        columns = [tables.number(name, name) for name in curves]
        yield Table("decision_curve", "Net benefit", "By risk threshold.", curves, columns, len(curves), on_page=False)


def _utility(context: ReportContext, frame: pd.DataFrame) -> Table:
    def population(row: TableRow) -> Cell:
        share = f"{100 * row['prevalence']:.3g}% {context.positive}"
        return Cell(POPULATIONS[row["population"]], f"{row['scans']:,.0f} scans, {share}")

    def missed_cases(row: TableRow) -> Cell:
        return tables.estimate(row, missed, count_format(row[missed]))

    caption = (
        f"For the model at {context.design.threshold_name}, with 95% intervals"
        f"{context.if_folds(' and the folds pooled')}. PPV, NPV: positive and negative predictive value."
    )
    avoided, missed = "biopsies_avoided", "cancers_missed"
    if context.classes == CLASSES:
        caption += " The counts are of scans, and assume that each leads to a biopsy unless the model calls it benign."
    else:
        frame = frame.rename(columns=lambda name: name.replace(avoided, "ruled_out").replace(missed, "missed"))
        avoided, missed = "ruled_out", "missed"
    columns = [
        Column("Population", population),
        *tables.metrics()[1:],
        tables.whole(heading(avoided.replace("_", " ")), avoided),
        Column(heading(missed.replace("_", " ")), missed_cases, numeric=True),
        *tables.numbers({"ppv": "PPV", "npv": "NPV"}),
    ]
    return Table("utility", "Acting on the model's calls", caption, frame, columns)


def _decision_curve(context: ReportContext, curves: pd.DataFrame) -> Chart:
    figure, [[axes]] = panels(1, 1, 2.5, width=5.2)
    risk, colour = curves["threshold"], context.palette.colour(context.chosen["encoder"])
    axes.plot(risk, curves["model"], color=colour, label="The model", zorder=3)
    if birads.NAME in curves:
        axes.plot(risk, curves[birads.NAME], color=INK, linestyle="--", linewidth=0.9, label="BI-RADS 4 and 5")
    act = "Biopsy" if context.classes == CLASSES else "Act on"
    axes.plot(risk, curves["all"], color=GREY, linewidth=0.9, label=f"{act} all")
    axes.axhline(0, color=GREY, linewidth=0.9, linestyle=":", label=f"{act} none")
    top = max(curves.drop(columns="threshold").max(axis=None), 0.01)
    axes.set(xlim=(0, risk.max()), ylim=(-0.15 * top, 1.08 * top), xlabel="Risk threshold", ylabel="Net benefit")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside right center")
    caption = (
        "The risk threshold is the risk from which one would act. The highest curve is the best strategy there, "
        f"at the test scans' share of {context.positive} cases."
    )
    return Chart("decision_curve", "Decision curve", caption, figure)
