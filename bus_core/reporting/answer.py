"""The report's first lines: each question with its answer, in sentences computed from the results."""

from bus_core.reporting.clinical import parts as clinical
from bus_core.reporting.clinical.wording import difference
from bus_core.reporting.context import ReportContext
from bus_core.reporting.wording import Row, entry_name, number, percent, with_interval
from bus_core.utils.text import count, series

NEEDS_A_BATCH = " Its scores depend on the other test scans, so it cannot score one new scan."


def answer(context: ReportContext) -> dict[str, str]:
    """Each question that this study can answer, and its answer."""
    if context.analysis.ranked.empty:
        return {"Which entry leads?": "None: no entry that may be ranked has a result in every fold."}
    if len(context.analysis.ranked) == 1:
        replies = {"How well does it do?": _only_entry(context)}
    else:
        replies = {"Which entry leads?": _leader(context), "What should one expect?": _choice(context)}
    replies |= {
        "How often is it right?": _rates(context),
        **clinical.answers(context),
        "Which encoder is best?": _encoder(context),
        "Does the graph help?": _graph(context),
        "Will it hold elsewhere?": _elsewhere(context),
    }
    return {question: text for question, text in replies.items() if text}


def _figure(context: ReportContext, row: Row, measure: str) -> str:
    """With its interval; for an entry that is given masks, on each source."""
    if not row["by_source"]:
        return with_interval(row, measure)
    sources = context.by_source(row["entry"]).to_dict("records")
    return series((f"{with_interval(own, measure)} on {own['level']}" for own in sources), most=8)


def _headline(context: ReportContext, row: Row) -> str:
    figure = _figure(context, row, context.metric).replace(" (0", " (95% interval 0", 1)
    return f"a test {context.metric_name} of {figure}"


def _only_entry(context: ReportContext) -> str:
    return f"{entry_name(context.chosen)} has {_headline(context, context.chosen)}."


def _leader(context: ReportContext) -> str:
    ranked, leads = context.analysis.ranked, context.analysis.leads
    first, second, lead = ranked.iloc[0], ranked.iloc[1], leads.iloc[0]
    text = (
        f"{entry_name(first)}, with {_headline(context, first)}. Its lead over {entry_name(second)} is "
        f"{difference(lead)}, which is {'' if lead['significant'] else 'not '}significant."
    )
    if len(leads) > 1:
        text += (
            f" It is significantly ahead of {leads['significant'].sum() or 'none'} of the other {len(leads):,} entries."
        )
    return text + ("" if first["context"] == "single" else NEEDS_A_BATCH)


def _choice(context: ReportContext) -> str:
    analysis, chosen = context.analysis, context.chosen
    text = f"The highest of {len(analysis.ranked):,} test scores is optimistically biased."
    if not analysis.selection.possible:
        return f"{text} There are no validation scans for an unbiased choice."
    if chosen.name == analysis.favourites.index[0]:
        text += " The validation scans choose "
    else:
        text += " Among the entries that can score one new scan, the validation scans choose "
    if chosen.name == analysis.ranked.index[0]:
        text += "the same entry."
    else:
        text += (
            f"{entry_name(chosen)}, with a test {context.metric_name} of {_figure(context, chosen, context.metric)}."
        )
    if context.folds > 1 and not analysis.ranked["by_source"].any():
        text += f" If each fold chooses on its own validation scans, the test {context.metric_name} is "
        text += f"{with_interval(analysis.expected, 'score')}."
    return text


def _rates(context: ReportContext) -> str:
    chosen, facts = context.chosen, context.facts
    rows = context.by_source(chosen["entry"]).to_dict("records") if chosen["by_source"] else [chosen]

    def rates(suffix: str = "") -> str:
        return "; ".join(
            (f"on {row['level']}, " if chosen["by_source"] else "")
            + f"sensitivity is {with_interval(row, 'sensitivity' + suffix)} "
            + f"and specificity {with_interval(row, 'specificity' + suffix)}"
            for row in rows
        )

    if not context.analysis.scores.has_validation_thresholds:
        return f"At the {'frozen ' * (facts.protocol == 'external')}threshold of {facts.threshold:.3g}, {rates()}."
    positives = [int(fold.labels.sum()) for fold in context.analysis.scores.validation if len(fold.scans)]
    amount = " to ".join(f"{n:,}" for n in sorted({min(positives), max(positives)}))
    text = (
        f"The threshold of {entry_name(chosen)} was set for {percent(facts.sensitivity)} sensitivity on validation "
        f"scans ({amount} {context.classes[1]}{' in each fold' * (context.folds > 1)})."
    )
    if chosen["by_source"]:
        return f"{text} In the test {rates('_at_threshold')}."
    return (
        f"{text} On the test scans, {rates('_at_threshold')}. At a threshold of {facts.threshold:.3g}, they are "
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
        untested = context.analysis.ranked["uses_graph"].any() and context.facts.protocol != "external"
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


def _span_of_sources(context: ReportContext) -> str:
    chosen, metric = context.chosen, context.metric
    sources = context.by_source(chosen["entry"]).dropna(subset=metric)
    if len(sources) < 2 or chosen["by_source"]:
        return ""
    low, high = (sources.sort_values(metric).iloc[end] for end in (0, -1))
    return (
        f"For {entry_name(chosen)}, {context.metric_name} ranges from {with_interval(low, metric)} on "
        f"{low['level']} to {with_interval(high, metric)} on {high['level']}."
    )


def _elsewhere(context: ReportContext) -> str:
    sources, folds = context.comparison.scans.set_index("scan")["source"], context.comparison.folds
    tested = folds["split"] == "test"
    # A given split may hold out whole sources too.
    shared = tested.groupby([folds["fold"], folds["scan"].map(sources)]).nunique() > 1
    if context.facts.protocol == "external":
        verdict = ""
    elif context.facts.protocol == "leave-source-out" or (tested.any() and not shared.any()):
        verdict = "Every figure here is from a source left out of training."
    elif sources.nunique() == 1:
        verdict = "Not tested: all scans come from one source. Add another, or use bus evaluate on new data."
    else:
        verdict = "Not tested: training and test scans share their sources (see --protocol leave-source-out)."
    return f"{verdict} {_span_of_sources(context)}".strip()
