"""The report's first lines: each question with its answer, in sentences computed from the results."""

from bus_core.reporting.findings.clinical import clinical_answers
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.render.wording import TableRow, difference, method_name, number, percent, with_interval
from bus_core.utils.text import count, series


def answer(context: ReportContext) -> dict[str, str]:
    """Each question that this study can answer, and its answer."""
    if context.analysis.ranked.empty:
        return {"Which method leads?": "None: no method that may be ranked has a result in every fold."}
    if len(context.analysis.ranked) == 1:
        replies = {"How well does it do?": f"{context.chosen_name} has {_headline(context, context.chosen)}."}
    else:
        replies = {"Which method leads?": _leader(context), "What should one expect?": _choice(context)}
    replies |= {
        "How often is it right?": _rates(context),
        **clinical_answers(context),
        "Which encoder is best?": _encoder(context),
        "Does the graph help?": _graph(context),
        "Will it hold elsewhere?": _elsewhere(context),
    }
    return {question: text for question, text in replies.items() if text}


def _score(context: ReportContext, row: TableRow) -> str:
    """`a test AUC of 0.912 (0.881 to 0.930)`. A method that is given masks has a figure for each source."""
    figure = with_interval(row, context.metric)
    if row["by_source"]:
        sources = context.by_source(row["entry"]).iterrows()
        figure = series((f"{with_interval(own, context.metric)} on {source}" for source, own in sources), most=8)
    return f"a test {context.metric_name} of {figure}"


def _headline(context: ReportContext, row: TableRow) -> str:
    return _score(context, row).replace(" (0", " (95% interval 0", 1)


def _leader(context: ReportContext) -> str:
    ranked, leads = context.analysis.ranked, context.analysis.leads
    first, second, lead = ranked.iloc[0], ranked.iloc[1], leads.iloc[0]
    text = (
        f"{method_name(first)}, with {_headline(context, first)}. Its lead over {method_name(second)} is "
        f"{difference(lead)}, which is {'' if lead['significant'] else 'not '}significant."
    )
    if len(leads) > 1:
        ahead = leads["significant"].sum() or "none"
        text += f" It is significantly ahead of {ahead} of the other {len(leads):,} methods."
    if first["context"] != "single":
        text += " Its scores depend on the other test scans, so it cannot score one new scan."
    return text


def _choice(context: ReportContext) -> str:
    ranked, chosen = context.analysis.ranked, context.chosen
    text = f"The highest of {len(ranked):,} test scores is optimistically biased."
    if not context.scores.has_validation:
        return f"{text} There are no validation scans for an unbiased choice."
    if chosen["validation_score"] < ranked["validation_score"].max():
        text += " Methods that score one new scan without a given mask or table come first. Then the"
    else:
        text += " The"
    if chosen.name == ranked.index[0]:
        text += " validation scans choose the same method."
    else:
        text += f" validation scans choose {context.chosen_name}, with {_score(context, chosen)}."
    if context.folds > 1 and not ranked["by_source"].any():
        text += f" If each fold chooses among all methods on its validation scans, the test {context.metric_name} is "
        text += f"{with_interval(context.analysis.expected, 'score')}."
    return text


def _rates(context: ReportContext) -> str:
    chosen, facts, at_threshold = context.chosen, context.facts, context.scores.has_validation_thresholds
    rows = {"": chosen}
    if chosen["by_source"]:
        rows = {f"on {source}, ": row for source, row in context.by_source(chosen["entry"]).iterrows()}
    suffix = "_at_threshold" if at_threshold else ""
    rates = "; ".join(
        f"{where}sensitivity is {with_interval(row, 'sensitivity' + suffix)} "
        f"and specificity {with_interval(row, 'specificity' + suffix)}"
        for where, row in rows.items()
    )
    if not at_threshold:
        return f"At the {'' if context.design.trains else 'frozen '}threshold of {facts.threshold:.3g}, {rates}."
    positives = [int(fold.labels.sum()) for fold in context.scores.validation if len(fold.scans)]
    amount = " to ".join(f"{n:,}" for n in sorted({min(positives), max(positives)}))
    text = (
        f"The threshold of {context.chosen_name} was set for {percent(facts.sensitivity)} sensitivity on validation "
        f"scans ({amount} {context.positive}{context.if_folds(' in each fold')})."
    )
    if chosen["by_source"]:
        return f"{text} In the test {rates}."
    return (
        f"{text} On the test scans, {rates}. At a threshold of {facts.threshold:.3g}, they are "
        f"{number(chosen['sensitivity'])} and {number(chosen['specificity'])}."
    )


def _encoder(context: ReportContext) -> str:
    pairs = context.analysis.encoder_pairs
    if pairs.empty:
        return ""
    top = pairs.iloc[0]
    others = pairs[pairs["first"] == top["first"]]
    close = others.loc[~others["significant"], "second"]
    verdict = (
        f"{top['first']}, by a significant margin."
        if close.empty
        else f"Undecided: {top['first']} is not significantly better than {series(close, most=4)}."
    )
    lead = f"its lead in {context.metric_name} over {top['second']} is {difference(top)}"
    return f"{verdict} With heads chosen on validation, {lead}."


def _graph(context: ReportContext) -> str:
    gains = context.analysis.graph_gains
    if gains.empty:
        untested = context.analysis.ranked["uses_graph"].any() and context.design.trains
        return "Not tested: no graph head has a baseline beside it. Add --head linear." if untested else ""
    better, worse = (int((gains["significant"] & (sign * gains["difference"] > 0)).sum()) for sign in (1, -1))
    if better:
        verdict = "Yes." if better == len(gains) else "In some cases."
    else:
        verdict = "No." if worse == len(gains) else "There is no evidence that it does."
    best = gains.loc[gains["difference"].idxmax()]
    return (
        f"{verdict} In {count(len(gains), 'comparison')} with the best head without a graph on the same "
        f"embeddings, the graph is significantly better in {better or 'none'} and significantly worse in "
        f"{worse or 'none'}. Its best case is {best['encoder']} with {best['head']}/{best['context']}: "
        f"{context.metric_name} {difference(best)}."
    )


def _elsewhere(context: ReportContext) -> str:
    sources, folds = context.comparison.scans.set_index("scan")["source"], context.comparison.folds
    tested = folds["split"] == "test"
    # A given split may hold out whole sources too.
    shared = tested.groupby([folds["fold"], folds["scan"].map(sources)]).nunique() > 1
    if not context.design.trains:
        text = ""
    elif context.design.new_sources or (tested.any() and not shared.any()):
        text = "Every figure here is from a source left out of training."
    elif sources.nunique() == 1:
        text = "Not tested: all scans come from one source. Add another, or use bus evaluate on new data."
    else:
        text = "Not tested: training and test scans share their sources (see --protocol leave-source-out)."
    by_source = context.by_source(context.chosen["entry"]).dropna(subset=context.metric).sort_values(context.metric)
    if len(by_source) > 1 and not context.chosen["by_source"]:
        ends = (f"{with_interval(row, context.metric)} on {name}" for name, row in by_source.iloc[[0, -1]].iterrows())
        text += f" For {context.chosen_name}, {context.metric_name} ranges from {' to '.join(ends)}."
    return text.strip()
