"""The answers on shortcuts, lesions and patients, comparators, and clinical use."""

import pandas as pd

from bus_core.config import CLASSES
from bus_core.evaluation import bootstrap
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.shortcuts import ALPHA, MARKS
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.render.wording import (
    TableRow,
    corrected_p,
    count_format,
    difference,
    method_name,
    metric_name,
    number,
    percent,
    with_interval,
)
from bus_core.utils.text import count, series

NO_DIFFERENCE = "no significant difference"


def clinical_answers(context: ReportContext) -> dict[str, str]:
    """Each question with its answer, which is empty if the question does not apply."""
    replies = {"Is there a shortcut?": _shortcuts(context)}
    if context.chosen["by_source"]:  # The other answers would pool the sources.
        return replies
    comparators = {row["name"]: row for row in context.clinical.comparators.to_dict("records")}
    if not (units := context.larger_units.dropna(subset="auc")).empty:
        replies[f"And by {series(units['unit'])}?"] = _units(context, units.to_dict("records"))
    if rating := comparators.pop(birads.NAME, None):
        replies["Does it add to BI-RADS?"] = _against_birads(context, rating)
    if comparators:
        replies["How does it compare?"] = _against_others(context, list(comparators.values()))
    return replies | {"What would it mean in use?": _use(context)}


def _shortcuts(context: ReportContext) -> str:
    table = context.clinical.shortcuts
    if table.empty:
        return ""
    if found := table[table["significant"]].to_dict("records"):
        text = _found_shortcuts(context, found)
    elif (nearest := table.sort_values("p_holm").iloc[0])["p_holm"] < bootstrap.ALPHA:
        text = (
            f"None is significant at the level {ALPHA}. The nearest is {nearest['name']}, with an AUC of "
            f"{with_interval(nearest, 'auc')} and {corrected_p(nearest)}."
        )
    else:
        text = "None was found."
    if context.comparison.appearance.empty:
        text += " This run did not record image size, colour or burnt-in text: repeat its command to check those."
    return text


def _found_shortcuts(context: ReportContext, found: list[TableRow]) -> str:
    (first, *others), leader = found, context.analysis.ranked.iloc[0]
    is_marks = first["name"] == MARKS
    opening = "Burnt-in text or calipers alone predict" if is_marks else f"The {first['name']} alone predicts"
    text = f"Yes. {opening} the label, with an AUC of {with_interval(first, 'auc')}. "
    if pd.isna(first["leader_auc"]):
        text += (
            f"This shortcut tells nearly all scans apart, so the AUC of {method_name(leader)} cannot be separated "
            "from it, and may owe nothing to the tissue."
        )
    else:
        text += (
            f"Comparing only scans that are similar in {first['name']}, {method_name(leader)} has an AUC of "
            + with_interval(first, "leader_auc")
            + ("." if leader["by_source"] else f", against {number(leader['auc'])} on all.")
        )
        if is_marks:
            text += " Faint marks can be missed, so that figure may still be too high."
    if others:
        text += " Also significant: " + series(f"{row['name']} (AUC {number(row['auc'])})" for row in others) + "."
    return text


def _units(context: ReportContext, rows: list[TableRow]) -> str:
    scores = series(
        f"{with_interval(row, 'auc')} for the {count(row['negative'] + row['positive'], row['unit'])}" for row in rows
    )
    return f"With their scans pooled, {context.chosen_name} has an AUC of {scores}."


def _verdict(row: TableRow) -> str:
    if not row["significant"]:
        return NO_DIFFERENCE
    return "significantly better" if row["difference"] > 0 else "significantly worse"


def _against_birads(context: ReportContext, row: TableRow) -> str:
    text = (
        f"On {row['scans']:,} rated scans, BI-RADS alone has an AUC of {with_interval(row, 'auc')}, and "
        f"{context.chosen_name} {number(row['model_auc'])}: {_verdict(row)}."
    )
    if context.clinical.added_value.empty:
        return text
    added, verdict = context.clinical.added_value.iloc[0], "There is no evidence that it does."
    if added["significant"]:
        verdict = "Yes." if added["difference"] > 0 else "No."
    return f"{verdict} {text} Combining the two changes the AUC of BI-RADS by {difference(added)}."


def _against_others(context: ReportContext, rows: list[TableRow]) -> str:
    verdicts: dict[str, list[str]] = {}
    for row in rows:
        verdicts.setdefault(_verdict(row), []).append(row["name"])
    level = verdicts.pop(NO_DIFFERENCE, [])
    parts = [f"{verdict} than {series(names, most=4)}" for verdict, names in verdicts.items()]
    text = f"{context.chosen_name} is {', and '.join(parts)}. " if parts else ""
    if level:
        text += f"No significant difference was found from {series(level, most=4)}; that does not show equality. "
    worst = min(rows, key=lambda row: row["difference"])
    name = f"{worst['name']}, its worst case" if len(rows) > 1 else worst["name"]
    matched = " at the same specificity" if worst["measure"] == "sensitivity" else ""
    return f"{text}Against {name}, {metric_name(worst['measure'])}{matched} differs by {difference(worst)}."


def _use(context: ReportContext) -> str:
    rows = {row["population"]: row for row in context.clinical.utility.to_dict("records")}
    if not rows:
        return ""
    row, (negative, positive), tested = rows["all"], context.classes, context.tested
    cases = row["scans"] * row["prevalence"]
    spared = f"{row['biopsies_avoided']:,.0f} of {row['scans'] - cases:,.0f}"
    missed = f"{number(row['cancers_missed'], count_format(row['cancers_missed']))} of {cases:,.0f}"
    # With several scans of a lesion, a count of scans is not a count of biopsies.
    if context.classes == CLASSES and tested["lesion"].where(tested["lesion"] != "", tested["group"]).is_unique:
        outcome = f"avoids {spared} benign biopsies and misses {missed} cancers"
    else:
        outcome = f"rules out {spared} {negative} scans and misses {missed} {positive} ones"
    text = f"At {context.design.threshold_name}, {context.chosen_name} {outcome}. {_predictive_values(row)}."
    if "stated" in rows:
        text += f" At a prevalence of {percent(context.facts.prevalence or 0)}, {_predictive_values(rows['stated'])}."
    return text


def _predictive_values(row: TableRow) -> str:
    return f"PPV is {with_interval(row, 'ppv')} and NPV {with_interval(row, 'npv')}"
