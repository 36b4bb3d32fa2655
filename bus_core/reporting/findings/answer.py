"""The report's first screen: each question with a verdict and one figure, computed from the results."""

import re
from collections.abc import Callable

import pandas as pd

from bus_core.reporting.findings import readers
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.render.wording import (
    TableRow,
    difference,
    head_name,
    heading,
    method_name,
    number,
    percent,
    with_interval,
)
from bus_core.utils.text import count, series

Reply = tuple[str, str] | None
"""A verdict, and the figure behind it. None if the question does not apply."""


def answer(context: ReportContext) -> dict[str, tuple[str, str]]:
    """Each question that this study can answer, and its reply."""
    if not context.has_model:
        return {"Which model?": ("None.", "No method that may be ranked has a result in every fold.")}
    questions: dict[str, Callable[[ReportContext], Reply]] = {"Which model?": _model, "How good is it?": _score}
    if context.target.is_binary:
        questions |= {"How many does it find?": _sensitivity, "How many false alarms?": _specificity}
    else:
        questions |= {"How often is it right?": _balanced_accuracy, "Which class is hardest?": _hardest_class}
    # These would pool the sources, which a model that is given masks must not.
    if context.is_clinical and not context.chosen["by_source"]:
        questions |= {
            "Is it as good as readers?": readers.answer,
            "Does it add to BI-RADS?": _added_value,
            "How does it compare?": _outside_models,
        }
    questions |= {
        "Is there a lesion at all?": _lesion_step,
        "Is there a shortcut?": _shortcut,
        "Will it hold elsewhere?": _elsewhere,
        "Is another method better?": _other_methods,
        "Which encoder is best?": _encoder,
        "Does the graph help?": _graph,
    }
    return {question: reply for question, ask in questions.items() if (reply := ask(context))}


def _first_clause(description: str) -> str:
    return re.split(r", | \(", description.rstrip("."))[0]


def _model(context: ReportContext) -> Reply:
    chosen, scores = context.chosen, context.scores
    parts = context.facts.encoders.get(chosen["encoder"], chosen["encoder"]).split("; joined with ")
    encoder = series(dict.fromkeys(map(_first_clause, parts)), most=3)
    text = f"In the tables it is {method_name(chosen)}."
    if chosen.name in context.without_neighbours:
        text += " Its scores use no neighbours."
    if (methods := len(context.analysis.ranked)) > 1:
        text += f" Validation {context.nouns} chose it among {methods:,} methods."
    if twins := [method for method, twin in scores.identical.items() if twin == chosen.name]:
        names = series((_other(context, scores.methods.loc[twin]) for twin in twins), most=2)
        text += f" Its scores are identical to those of {names}."
    return f"{heading(_first_clause(chosen['description']))}, on top of {encoder}.", text


def _other(context: ReportContext, method: TableRow) -> str:
    """The name of another method, without repeating the model's encoder."""
    same = method["encoder"] == context.chosen["encoder"]
    return f"the head {head_name(method)}" if same else method_name(method)


def _figure(context: ReportContext, name: str) -> str:
    """`0.912 (0.881 to 0.930)`. A model that is given masks has a figure for each source."""
    rows = context.model.to_dict("records")
    return series((with_interval(row, name) + (row["source"] and f" on {row['source']}") for row in rows), most=8)


def _shares(shares: pd.Series) -> str:
    """`93%`, or the range over the sources."""
    return " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares.min(), shares.max())))


def _score(context: ReportContext) -> Reply:
    figure = f"{heading(context.metric_name)} {_figure(context, context.metric)}"
    figure += f", tested on {context.census(context.tested)}."
    if context.metric != "auc":
        return "Unknown: no test set has two classes.", figure
    if not (context.model["auc_low"].fillna(context.model["auc"]).dropna() > 0.5).all():
        return "Not shown to be better than chance.", figure
    pair = " from ".join(reversed(context.classes)) if context.target.is_binary else "a class from the rest"
    return f"It tells {pair} in {_shares(context.model['auc'])} of pairs of {context.nouns}.", figure


def _sensitivity(context: ReportContext) -> Reply:
    if (found := context.model["sensitivity_at_threshold"]).isna().all():
        return None
    figure = f"Sensitivity {_figure(context, 'sensitivity_at_threshold')} at {context.threshold_name}."
    if context.threshold is not None:
        figure += f" The aim is {percent(context.facts.sensitivity)}."
        figure += context.if_folds(f" These {context.nouns} helped to set that threshold.")
    return f"{_shares(found)} of the {context.positive} {context.nouns}.", figure


def _specificity(context: ReportContext) -> Reply:
    if (cleared := context.model["specificity_at_threshold"]).isna().all():
        return None
    figure = f"Specificity {_figure(context, 'specificity_at_threshold')}."
    return f"{_shares(1 - cleared)} of the {context.classes[0]} {context.nouns}.", figure


def _balanced_accuracy(context: ReportContext) -> Reply:
    verdict = f"For {_shares(context.model['balanced_accuracy'])} of a class's {context.nouns}, on average."
    figure = _figure(context, "balanced_accuracy")
    return verdict, f"Balanced accuracy {figure}; guessing would give {1 / len(context.classes):.2f}."


def _hardest_class(context: ReportContext) -> Reply:
    hardest = context.by_class.nsmallest(1, "sensitivity").iloc[0]
    if context.chosen["by_source"] or hardest["sensitivity"] == 1:
        return None
    return f"The class {hardest['class']}.", f"Its sensitivity is {with_interval(hardest, 'sensitivity')}."


def _verdict(row: TableRow, yes: str, no: str, undecided: str) -> str:
    return (yes if row["difference"] > 0 else no) if row["significant"] else undecided


def _added_value(context: ReportContext) -> Reply:
    if context.clinical.added_value.empty:
        return None
    row = context.clinical.added_value.iloc[0]
    verdict = _verdict(row, "Yes.", "No.", "Not shown.")
    alone = f"For {context.positive}, BI-RADS alone has an AUC of {number(row['second_score'])}"
    return verdict, f"{alone}; adding the model changes it by {difference(row)}."


def _outside_models(context: ReportContext) -> Reply:
    """Also for the comparators of an older run, which did not record who is a reader."""
    if not (rows := [row for row in context.clinical.comparators.to_dict("records") if row["kind"] in ("model", "")]):
        return None
    verdicts: dict[str, list[str]] = {}
    for row in rows:
        verdict = _verdict(row, "Better than", "Worse than", "Not shown to differ from")
        verdicts.setdefault(verdict, []).append(row["name"])
    worst = min(rows, key=lambda row: row["difference"])
    measure = "AUC" if worst["measure"] == "auc" else "sensitivity at equal specificity"
    figure = f"Its {measure} minus that of {worst['name']} is {difference(worst)}."
    return " ".join(f"{verdict} {series(names, most=3)}." for verdict, names in verdicts.items()), figure


def _lesion_step(context: ReportContext) -> Reply:
    if not (step := context.lesion_step):
        return None
    lost, cases = (step["lost"], f"{context.positive} ones") if step["positive"] else (step["lesions_lost"], "lesions")
    verdict = f"It finds none in {step['cleared']:.0%} of the normal {context.nouns}, and in {lost:.0%} of the {cases}."
    return verdict, f"AUC {with_interval(step, 'auc')}."


def _shortcut(context: ReportContext) -> Reply:
    if (table := context.clinical.shortcuts).empty:
        return None
    first, found = table.iloc[0], table.loc[table["significant"], "name"]
    auc = f"AUC for {first['class']}" if "class" in first else "AUC"
    alone = with_interval(first, "auc")
    verdict = f"Yes: the label can be told from {series(found, most=3)}." if len(found) else "None was found."
    if found.empty:
        figure = f"The nearest is {first['name']}, with an {auc} of {alone}."
    elif pd.isna(first["model_auc"]):
        figure = f"That alone gives an {auc} of {alone}, so the model may owe nothing to tissue."
    else:
        within = with_interval(first, "model_auc")
        overall = context.by_class.set_index("class").loc[first["class"]] if "class" in first else context.chosen
        falls = first["model_auc_high"] < overall["auc"]
        verdict += f" The model {'seems' if falls else 'is not shown'} to rely on that."
        figure = f"Among {context.nouns} alike in {first['name']}, the model's {auc} is {within}."
    if context.comparison.appearance.empty:
        figure += " Image size, colour and text were not recorded: repeat the study to check them."
    return verdict, figure


def _elsewhere(context: ReportContext) -> Reply:
    if not context.design.trains:
        return None
    sources, folds = context.comparison.scans.set_index("scan")["source"], context.comparison.folds
    tested = folds["split"] == "test"
    # A given split may hold out whole sources too.
    shared = tested.groupby([folds["fold"], folds["scan"].map(sources)]).nunique() > 1
    if sources.nunique() == 1:
        return "Not tested.", f"All {context.nouns} come from one source, and scores often fall at another."
    if shared.any() or not tested.any():
        return "Not tested.", f"Training and test {context.nouns} share their sources; see --protocol leave-source-out."
    lowest = context.by_source().sort_values(context.metric).iloc[0]
    figure = f"The lowest {context.metric_name} is {with_interval(lowest, context.metric)}, on {lowest.name}."
    return "Every figure is from a source left out of training.", figure


def _other_methods(context: ReportContext) -> Reply:
    ranked, twins, metric = context.analysis.ranked, context.scores.identical, context.metric_name
    others = [method for method in ranked.index if twins.get(method, method) != context.chosen.name]
    if not others:
        return None
    leads, best = context.analysis.leads, ranked.loc[others[0]]
    same_inputs = all(best[key] == context.chosen[key] for key in ("encoder", "context"))
    if same_inputs and best["uses_graph"] != context.chosen["uses_graph"]:
        return None  # The question on the graph has this comparison.
    if best.name != ranked.index[0]:
        verdict = "No, it is ahead of all." if leads["significant"][others].all() else "No, but some are about as good."
        return verdict, f"Its {metric} minus that of {_other(context, best)} is {difference(leads.loc[best.name])}."
    lead = leads.loc[context.chosen.name]
    verdict = f"Yes, on these test {context.nouns}." if lead["significant"] else "Not significantly."
    alone = "" if best["context"] == "single" else f", which cannot score one new {context.noun},"
    return verdict, f"The {metric} of {_other(context, best)}{alone} is higher by {difference(lead)}."


def _encoder(context: ReportContext) -> Reply:
    # With one head, the question above has compared the encoders.
    if (pairs := context.analysis.encoder_pairs).empty or context.analysis.ranked["encoder"].is_unique:
        return None
    top, own = pairs.iloc[0], {context.chosen["encoder"]: "the model's encoder"}
    first, second = (own.get(top[side], top[side]) for side in ("first", "second"))
    if top["identical"]:
        return "Undecided.", f"The scores of {first} and {second} are identical."
    if pairs["significant"][pairs["first"] == top["first"]].all():
        verdict = "The model's." if top["first"] in own else f"{first}."
    else:
        verdict = "Undecided."
    return verdict, f"The {context.metric_name} of {first} minus that of {second} is {difference(top)}."


def _graph(context: ReportContext) -> Reply:
    if (gains := context.analysis.graph_gains).empty:
        return None
    if gains["identical"].all():
        return "No.", "The scores with and without the graph are identical."
    better, worse = (int((gains["significant"] & (sign * gains["difference"] > 0)).sum()) for sign in (1, -1))
    if better:
        verdict = "Yes." if better == len(gains) else f"In {better} of {count(len(gains), 'comparison')}."
    else:
        verdict = "No." if worse + gains["identical"].sum() == len(gains) else "Not shown."
    best = gains[~gains["identical"]].nlargest(1, "difference").iloc[0]
    return verdict, f"At best, using the graph changes the {context.metric_name} by {difference(best)}."
