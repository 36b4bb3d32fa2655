"""Clinical use of the chosen entry: predictive values, biopsies avoided, and the decision curve."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import PercentFormatter

from bus_core.config import CLASSES
from bus_core.evaluation.clinical import birads
from bus_core.reporting import tables
from bus_core.reporting.charts import GREY, INK, Chart, panels, wrapped
from bus_core.reporting.clinical.wording import validation_scans
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.tables import Cell, Column, Table
from bus_core.reporting.wording import Row, entry_name, number, percent, with_interval
from bus_core.results.comparison import ENTRY


def _threshold(context: ReportContext) -> str:
    if context.facts.protocol == "external":
        return f"the frozen threshold of {context.facts.threshold:.3g}"
    return f"the threshold for {percent(context.facts.sensitivity)} validation sensitivity"


def blocks(context: ReportContext) -> Iterator[Block]:
    frame = context.clinical.utility
    if not frame.empty:
        yield _table(context, frame.assign(**context.chosen[ENTRY]))
    if context.metric == "auc":
        curves = context.clinical.decision_curve
        yield _decision_curve(context, curves)
        columns = [tables.number(name, name) for name in curves]
        yield Table("decision_curve", "Net benefit", "By risk threshold.", curves, columns, len(curves), on_page=False)


def _table(context: ReportContext, frame: pd.DataFrame) -> Table:
    def population(row: Row) -> Cell:
        names = {"all": "All test scans", "biopsied": "BI-RADS 4 and 5", "stated": "At the stated prevalence"}
        return Cell(names[row["population"]], f"{100 * row['prevalence']:.3g}% {context.classes[1]}")

    avoided, missed = ("Biopsies avoided", "Cancers missed") if context.classes == CLASSES else ("Ruled out", "Missed")
    columns = [
        Column("Population", population),
        tables.whole("Scans", "scans"),
        tables.number("Sensitivity reached", "sensitivity"),
        tables.number("Specificity", "specificity"),
        tables.number("PPV", "ppv"),
        tables.number("NPV", "npv"),
        tables.whole(avoided, "biopsies_avoided"),
        Column(missed, lambda row: tables.number("", "cancers_missed", _digits(row)).cell(row), numeric=True),
    ]
    caption = (
        f"For {entry_name(context.chosen)} at {_threshold(context)}, with Jeffreys' 95% intervals "
        "(which can differ a little from those of other tables)"
        f"{' and the folds pooled' * (context.folds > 1)}. PPV, NPV: positive and negative predictive value."
    )
    if context.classes == CLASSES:
        caption += " The counts are of scans, and assume that each leads to a biopsy unless the model calls it benign."
    names = {"biopsies_avoided": "ruled_out", "cancers_missed": "missed"} if context.classes != CLASSES else {}
    stored = frame.rename(columns={old + end: new + end for old, new in names.items() for end in ("", "_low", "_high")})
    return Table("utility", "Acting on the model's calls", caption, stored, columns, shown=frame)


def _digits(row: Row) -> str:
    """At a low prevalence, 0.4 missed cases must not be shown as none."""
    return ",.0f" if row["cancers_missed"] % 1 == 0 else ",.1f"


def _decision_curve(context: ReportContext, curves: pd.DataFrame) -> Chart:
    figure, [[axes]] = panels(1, 1, 2.5, width=5.2)
    risk, colour = curves["threshold"], context.palette.colour(context.chosen["encoder"])
    axes.plot(risk, curves["model"], color=colour, label=wrapped(entry_name(context.chosen), 24), zorder=3)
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
        f"at the test scans' share of {context.classes[1]} cases."
    )
    return Chart("decision_curve", "Decision curve", caption, figure)


def answers(context: ReportContext) -> dict[str, str]:
    rows = {row["population"]: row for row in context.clinical.utility.to_dict("records")}
    if not rows:
        return {}
    row, (negative, positive) = rows["all"], context.classes
    cases = row["scans"] * row["prevalence"]
    spared = f"{row['biopsies_avoided']:,.0f} of {row['scans'] - cases:,.0f}"
    missed = f"{number(row['cancers_missed'], _digits(row))} of {cases:,.0f}"
    tested = context.comparison.scans.iloc[context.analysis.scores.tested]
    # With several scans of a lesion, a count of scans is no count of biopsies.
    if (
        context.classes == CLASSES
        and not tested["lesion"].where(tested["lesion"] != "", tested["group"]).duplicated().any()
    ):
        outcome = f"avoids {spared} benign biopsies and misses {missed} cancers"
    else:
        outcome = f"rules out {spared} {negative} scans and misses {missed} {positive} ones"
    text = f"At {_threshold(context)}, {entry_name(context.chosen)} {outcome}. {_predictive_values(row)}."
    if "stated" in rows:
        text += f" At a prevalence of {percent(context.facts.prevalence or 0)}, {_predictive_values(rows['stated'])}."
    return {"What would it mean in use?": text}


def _predictive_values(row: Row) -> str:
    return f"PPV is {with_interval(row, 'ppv')} and NPV {with_interval(row, 'npv')}"


def methods(context: ReportContext) -> str:
    if context.clinical.utility.empty:
        return ""
    text = (
        "Intervals of predictive values and counts come from a Bayesian bootstrap of the groups with Jeffreys' prior, "
        "so that a sample without errors has an interval too."
    )
    if context.facts.prevalence:
        text += " Values at the stated prevalence follow from sensitivity and specificity by Bayes' rule."
    if context.facts.protocol != "external":
        text += f" For the decision curve, probabilities were calibrated on {validation_scans(context)} (Platt)."
    return text
