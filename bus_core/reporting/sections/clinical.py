"""The clinical sections: shortcuts, lesions and patients, comparators, and use. They are all about the model."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.ticker import PercentFormatter

from bus_core.config import CLASSES
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.evaluation.clinical.comparators import MIN_GROUPS
from bus_core.evaluation.clinical.shortcuts import ALPHA, MARKS
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import GREY, INK, Chart, panels
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import TableRow, count_format, heading, p_value, proper_name
from bus_core.results.comparison import ENTRY
from bus_core.utils.text import count, series

KINDS = {"reader": "reader", "aided": "aided reader", "model": "outside model"}
POPULATIONS = {"all": "All", "biopsied": "BI-RADS 4 and 5", "stated": "At the stated prevalence"}


def shortcuts(context: ReportContext) -> Iterator[Block]:
    def p_holm(row: TableRow) -> Cell:
        return Cell("no variation" if pd.isna(row["p_holm"]) else p_value(row["p_holm"]))

    def among_similar(row: TableRow) -> Cell:
        if pd.isna(row["model_auc"]):
            return Cell(f"too few {context.nouns}" if row["significant"] else "")
        return tables.estimate(row, "model_auc")

    if (frame := context.clinical.shortcuts).empty:
        return
    described = tables.by_class(context.classes if context.target.is_binary else ["others", "that class"], tables.text)
    if not context.target.is_binary:
        described.insert(0, tables.text("Best told class", "class"))
    columns = [tables.text("Shortcut", "name"), *described, tables.number("AUC alone", "auc")]
    columns.append(Column("p, Holm", p_holm, numeric=True))
    caption = (
        f"How well each predicts the label of test {context.nouns}, with 95% intervals; 0.5 is chance. The classes are "
        f"described by their medians, or by the share in which it was found. Significant is p < {ALPHA}."
    )
    if frame["significant"].any():
        columns.append(Column(f"Model's AUC among similar {context.nouns}", among_similar, numeric=True))
        caption += " The model's AUC counts only pairs that the shortcut does not tell apart."
        if MARKS in set(frame["name"][frame["significant"]]):
            caption += " Faint marks can be missed, so it may still be too high."
    yield Table("shortcuts", "What is not tissue", caption, frame, columns)


def units(context: ReportContext) -> Iterator[Block]:
    frame, larger = context.clinical.units.replace({"unit": {"scan": context.noun}}), context.clinical.larger
    shown = frame[(frame["entry"] == context.chosen.name) & frame["unit"].isin([context.noun, *larger])]
    columns = [tables.text("Unit", "unit"), *tables.by_class(context.target.binary_view().classes), *tables.metrics()]
    caption = f"For the class {context.positive}, with 95% intervals. The rates are at {context.threshold_name}."
    if mixed := [count(row["mixed"], row["unit"]) for row in shown.to_dict("records") if row["mixed"]]:
        caption += f" Counted as {context.positive}: {series(mixed)} with {context.nouns} of other classes too."
    title = f"The model by {series(shown['unit'])}"
    yield Table("units", title, caption, frame, columns, shown=shown, on_page=bool(larger))
    for unit, clinical in larger.items():
        for table in (*_comparators(context, clinical, unit), *_utility(context, clinical, unit)):
            yield replace(table, name=f"{table.name}_by_{unit}", title=f"{table.title}, by {unit}")


def comparators(context: ReportContext) -> Iterator[Block]:
    clinical = context.clinical
    if unusable := [name for name in clinical.by_name if name not in list(clinical.comparators.get("name", []))]:
        names = series(map(proper_name, unusable), most=20)
        yield f"Not compared, since they scored under {MIN_GROUPS} test patients or groups of a class: {names}."
    yield from _comparators(context, clinical, context.noun)
    if not (added := clinical.added_value).empty:
        added = added.rename(columns={"first_score": "combined_auc", "second_score": "birads_auc"})
        aucs = tables.numbers({"birads_auc": "BI-RADS", "combined_auc": "BI-RADS and the model"})
        columns = [tables.whole(heading(context.nouns), "scans"), *aucs, *tables.DIFFERENCE_COLUMNS[:2]]
        caption = "AUC, with 95% intervals."
        yield Table("added_value", "What the model adds to BI-RADS", caption, added, columns, on_page=False)


def _comparators(context: ReportContext, clinical: ClinicalAnalysis, unit: str) -> Iterator[Table]:
    def name(row: TableRow) -> Cell:
        kind = KINDS.get(row["kind"])
        return Cell(proper_name(row["name"]), (f"{kind}, " if kind else "") + count(row["scans"], unit))

    def model(row: TableRow) -> Cell:
        cell = tables.estimate(row, f"model_{row['measure']}")
        return cell._replace(text=f"{'AUC' if row['measure'] == 'auc' else 'Sens.'} {cell.text}")

    if (frame := clinical.comparators).empty:
        return
    columns = [Column("Comparator", name), *tables.metrics(), Column("The model", model, numeric=True)]
    caption = f"For the class {context.positive}, on the test {unit}s that each comparator scored, with 95% intervals."
    caption += " The difference is the model minus the comparator."
    if (frame["measure"] == "sensitivity").any():
        caption += (
            " Against a yes-or-no call it is in sensitivity, with the model set to that comparator's specificity."
        )
    if (frame["measure"] == "auc").any():
        caption += " BI-RADS and ratings from 1 to 5 count as positive from 4, and probabilities from 0.5."
    title = "The model against each comparator"
    yield Table("comparators", title, caption, frame, columns + tables.DIFFERENCE_COLUMNS[:2], len(frame))


def use(context: ReportContext) -> Iterator[Block]:
    yield from _utility(context, context.clinical, context.noun)
    if context.clinical.analysis.scores.metric == "auc":
        curves = context.clinical.decision_curve
        yield _decision_curve(context, curves)
        columns = [tables.number(name, name) for name in curves]
        yield Table("decision_curve", "Net benefit", "By risk threshold.", curves, columns, len(curves), on_page=False)


def _utility(context: ReportContext, clinical: ClinicalAnalysis, unit: str) -> Iterator[Table]:
    def population(row: TableRow) -> Cell:
        share = f"{100 * row['prevalence']:.3g}% {context.positive}"
        return Cell(POPULATIONS[row["population"]], f"{row['scans']:,.0f} {unit}s, {share}")

    def missed_cases(row: TableRow) -> Cell:
        return tables.estimate(row, missed, count_format(row[missed]))

    if (frame := clinical.utility.assign(**context.chosen[ENTRY])).empty:
        return
    caption = (
        f"Test {unit}s are called {context.positive} at {context.threshold_name}. With 95% intervals. "
        "PPV, NPV: positive and negative predictive value."
    )
    avoided, missed = "biopsies_avoided", "cancers_missed"
    if context.classes == CLASSES:
        caption += f" The counts assume that each {unit} leads to a biopsy unless the model calls it benign."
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
    yield Table("utility", "Acting on the model's calls", caption, frame, columns)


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
        f"at the test {context.nouns}' share of {context.positive} cases."
    )
    return Chart("decision_curve", "Decision curve", caption, figure)
