"""The report's first screen: each question with a verdict and one figure, computed from the results."""

from collections.abc import Callable

import pandas as pd

from bus_core.evaluation.cases import rate_columns
from bus_core.evaluation.clinical import birads
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.render.wording import TableRow, difference, method_name, metric_name, percent, with_interval
from bus_core.utils.text import count, series

Reply = tuple[str, str] | None
"""A verdict, and the figure behind it. None if the question does not apply."""


def answer(context: ReportContext) -> dict[str, tuple[str, str]]:
    """Each question that this study can answer, and its reply."""
    if context.analysis.ranked.empty:
        return {"Which model?": ("None.", "No method that may be ranked has a result in every fold.")}
    questions: dict[str, Callable[[ReportContext], Reply]] = {
        "Which model?": _model,
        "How good is it?": _score,
        "How many does it find?": _sensitivity,
        "How many false alarms?": _specificity,
        "Does it add to BI-RADS?": _added_value,
        "How does it compare?": _comparators,
        "Is there a shortcut?": _shortcut,
        "Will it hold elsewhere?": _elsewhere,
        "Is another method better?": _other_methods,
        "Which encoder is best?": _encoder,
        "Does the graph help?": _graph,
    }
    return {question: reply for question, ask in questions.items() if (reply := ask(context))}


def _model(context: ReportContext) -> Reply:
    methods = len(context.analysis.ranked)
    return f"{context.chosen_name}.", f"Chosen among {methods:,} methods on validation scans." if methods > 1 else ""


def _figure(context: ReportContext, row: TableRow, name: str) -> str:
    """`0.912 (0.881 to 0.930)`. A model that is given masks has a figure for each source."""
    if not context.chosen["by_source"]:
        return with_interval(row, name)
    return series((f"{with_interval(own, name)} on {source}" for source, own in context.by_source().iterrows()), most=8)


def _score(context: ReportContext) -> Reply:
    chosen = context.chosen
    figure = f"Test {context.metric_name} {_figure(context, chosen, context.metric)}."
    if context.metric != "auc":
        return "Unknown: no test set has both classes.", figure
    above = chosen["auc_low"] > 0.5 or chosen["auc"] == 1
    return "Better than chance." if above else "Not shown to be better than chance.", figure


def _rate(context: ReportContext, name: str) -> tuple[float, str]:
    row = rate_columns([context.scores.pooled(context.chosen.name)], [name], "_at_threshold")
    return row[f"{name}_at_threshold"], f"{name.capitalize()} {_figure(context, row, f'{name}_at_threshold')}"


def _sensitivity(context: ReportContext) -> Reply:
    share, figure = _rate(context, "sensitivity")
    if pd.isna(share):
        return None
    target = f"; the target was {percent(context.facts.sensitivity)}" if context.design.trains else ""
    return f"It finds {share:.0%} of {context.positive} scans.", f"{figure}{target}."


def _specificity(context: ReportContext) -> Reply:
    share, figure = _rate(context, "specificity")
    return None if pd.isna(share) else (f"It flags {1 - share:.0%} of {context.classes[0]} scans.", f"{figure}.")


def _verdict(row: TableRow, yes: str, no: str, undecided: str) -> str:
    return (yes if row["difference"] > 0 else no) if row["significant"] else undecided


def _added_value(context: ReportContext) -> Reply:
    if context.chosen["by_source"] or context.clinical.added_value.empty:
        return None
    row = context.clinical.added_value.iloc[0]
    verdict = _verdict(row, "Yes.", "No.", "There is no evidence that it does.")
    return verdict, f"Adding the model changes the AUC of BI-RADS by {difference(row)}."


def _comparators(context: ReportContext) -> Reply:
    rows = [row for row in context.clinical.comparators.to_dict("records") if row["name"] != birads.NAME]
    if context.chosen["by_source"] or not rows:
        return None
    verdicts: dict[str, list[str]] = {}
    for row in rows:
        verdict = _verdict(row, "Better than", "Worse than", "Not shown to differ from")
        verdicts.setdefault(verdict, []).append(row["name"])
    worst = min(rows, key=lambda row: row["difference"])
    figure = f"Its {metric_name(worst['measure'])} minus that of {worst['name']}: {difference(worst)}."
    return " ".join(f"{verdict} {series(names, most=3)}." for verdict, names in verdicts.items()), figure


def _shortcut(context: ReportContext) -> Reply:
    if (table := context.clinical.shortcuts).empty:
        return None
    first, found = table.iloc[0], table.loc[table["significant"], "name"]
    figure = f"The label follows from {first['name']} alone with an AUC of {with_interval(first, 'auc')}."
    if context.comparison.appearance.empty:
        figure += " This run recorded no image size, colour or text: repeat its command to check those."
    return "None was found." if found.empty else f"Yes: {series(found, most=3)}.", figure


def _elsewhere(context: ReportContext) -> Reply:
    if not context.design.trains:
        return None
    sources, folds = context.comparison.scans.set_index("scan")["source"], context.comparison.folds
    tested = folds["split"] == "test"
    # A given split may hold out whole sources too.
    shared = tested.groupby([folds["fold"], folds["scan"].map(sources)]).nunique() > 1
    if sources.nunique() == 1:
        return "Not tested.", "All scans come from one source."
    if shared.any() or not tested.any():
        return "Not tested.", "Training and test scans share their sources; see --protocol leave-source-out."
    lowest = context.by_source().sort_values(context.metric).iloc[0]
    figure = f"The lowest {context.metric_name} is {with_interval(lowest, context.metric)}, on {lowest.name}."
    return "Every figure is from a source left out of training.", figure


def _other_methods(context: ReportContext) -> Reply:
    ranked = context.analysis.ranked
    if len(ranked) < 2:
        return None
    leads, metric = context.analysis.leads, context.metric_name
    if context.chosen.name == ranked.index[0]:
        verdict = "No, it is ahead of all." if leads["significant"].all() else "No, but some are as good within chance."
        return verdict, f"Its {metric} minus that of {method_name(ranked.iloc[1])}: {difference(leads.iloc[0])}."
    leader, lead = ranked.iloc[0], leads.loc[context.chosen.name]
    verdict = "Yes, on these test scans." if lead["significant"] else "Not significantly."
    if leader["context"] != "single":
        verdict += " The leader cannot score one new scan."
    return verdict, f"The {metric} of {method_name(leader)} is higher by {difference(lead)}."


def _encoder(context: ReportContext) -> Reply:
    if (pairs := context.analysis.encoder_pairs).empty:
        return None
    top = pairs.iloc[0]
    verdict = f"{top['first']}." if pairs["significant"][pairs["first"] == top["first"]].all() else "Undecided."
    return verdict, f"The {context.metric_name} of {top['first']} minus that of {top['second']}: {difference(top)}."


def _graph(context: ReportContext) -> Reply:
    if (gains := context.analysis.graph_gains).empty:
        return None
    better, worse = (int((gains["significant"] & (sign * gains["difference"] > 0)).sum()) for sign in (1, -1))
    if better:
        verdict = "Yes." if better == len(gains) else f"In {better} of {count(len(gains), 'comparison')}."
    else:
        verdict = "No." if worse == len(gains) else "There is no evidence that it does."
    best = gains.loc[gains["difference"].idxmax()]
    return verdict, f"At best, the graph changes the {context.metric_name} by {difference(best)}."
