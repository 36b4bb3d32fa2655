"""The report's first lines: each question with its answer, in sentences computed from the results."""

from collections.abc import Callable
from math import comb

from bus_core.reporting.context import ReportContext
from bus_core.reporting.wording import Row, bounds, entry_name, number, p_value, with_interval
from bus_core.utils.text import count, series

NEEDS_A_BATCH = " Its scores depend on the other test scans, so it cannot score one new scan."


def answer(context: ReportContext) -> dict[str, str]:
    if context.analysis.ranked.empty:
        return {"Which entry leads?": "None: no entry that may be ranked has a result in every fold."}
    if len(context.analysis.ranked) == 1:
        questions: dict[str, Callable[[ReportContext], str]] = {"How well does it do?": _only_entry}
    else:
        questions = {"Which entry leads?": _leader, "What should one expect?": _choice}
    questions |= {
        "Which encoder is best?": _encoder,
        "Does the graph help?": _graph,
        "Will it hold elsewhere?": _elsewhere,
    }
    return {question: text for question, reply in questions.items() if (text := reply(context))}


def _margin(pair: Row) -> str:
    p = p_value(pair["p_holm"])
    corrected = "corrected " + f"p {p if p.startswith('<') else '= ' + p}".replace(" ", "\N{NO-BREAK SPACE}")
    return f"{number(pair['difference'], '+.3f')} ({bounds(pair, 'difference', '+.3f')}; {corrected})"


def _headline(context: ReportContext, row: Row) -> str:
    return with_interval(row, context.metric).replace("(", "(95% interval ")


def _only_entry(context: ReportContext) -> str:
    row = context.analysis.ranked.iloc[0]
    frozen = "frozen " if context.facts.protocol == "external" else ""
    return (
        f"{entry_name(row)} has a test {context.metric_name} of {_headline(context, row)}. At the "
        f"{frozen}threshold of {context.facts.threshold:.3g}, sensitivity is "
        f"{with_interval(row, 'sensitivity')} and specificity {with_interval(row, 'specificity')}."
    )


def _leader(context: ReportContext) -> str:
    ranked, leads = context.analysis.ranked, context.analysis.leads
    first, second, lead = ranked.iloc[0], ranked.iloc[1], leads.iloc[0]
    text = (
        f"{entry_name(first)}, with a test {context.metric_name} of {_headline(context, first)}. Its lead "
        f"over {entry_name(second)} is {_margin(lead)}, {'more than' if lead['significant'] else 'within'} noise."
    )
    if len(leads) > 1:
        text += f" It is clearly ahead of {leads['significant'].sum() or 'none'} of the other {len(leads):,} entries."
    return text + ("" if first["context"] == "single" else NEEDS_A_BATCH)


def _choice(context: ReportContext) -> str:
    analysis = context.analysis
    entries = len(analysis.ranked)
    text = f"The best of {entries:,} test scores tends to flatter"
    text += f", so the p above is corrected for all {comb(entries, 2):,} pairs." if entries > 2 else "."
    if not analysis.selection.possible:
        return f"{text} There are no validation scans to make a fair choice on."
    pick = analysis.favourites.iloc[0]
    if pick.name == analysis.ranked.index[0]:
        text += " Validation picks the same entry."
    else:
        score = with_interval(pick, context.metric)
        text += f" Validation would pick {entry_name(pick)}, with a test {context.metric_name} of {score}."
    return (
        f"{text} Letting each fold choose on its own validation scans, which no test label can sway, gives "
        f"{with_interval(analysis.expected, 'score')}."
    )


def _encoder(context: ReportContext) -> str:
    pairs = context.analysis.encoder_pairs
    if pairs.empty:
        return ""
    top = pairs.iloc[0]
    rivals = pairs[pairs["first"] == top["first"]]
    close = rivals.loc[~rivals["significant"], "second"]
    verdict = (
        f"{top['first']}, by more than noise."
        if close.empty
        else f"No clear winner: {top['first']} cannot be told from {series(close, most=4)}."
    )
    return (
        f"{verdict} With heads chosen on validation, {top['first']} has {context.metric_name} "
        f"{number(top['first_score'])}, {_margin(top)} over {top['second']}."
    )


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
        f"embeddings, the graph is clearly better in {better or 'none'} and clearly worse in "
        f"{worse or 'none'}. Its best case is {best['encoder']} with {best['head']}/{best['context']}: "
        f"{context.metric_name} {_margin(best)}."
    )


def _span_of_sources(context: ReportContext) -> str:
    pick, rows, metric = context.shortlist.iloc[0], context.subgroups, context.metric
    sources = rows[(rows["entry"] == pick.name) & (rows["factor"] == "source")].dropna(subset=metric)
    if len(sources) < 2:
        return ""
    low, high = (sources.sort_values(metric).iloc[end] for end in (0, -1))
    return (
        f"For {entry_name(pick)}, {context.metric_name} runs from {with_interval(low, metric)} on "
        f"{low['level']} to {with_interval(high, metric)} on {high['level']}."
    )


def _elsewhere(context: ReportContext) -> str:
    if context.facts.protocol == "external":
        verdict = ""
    elif context.facts.protocol == "leave-source-out":
        verdict = "Every figure here is from a source left out of training."
    elif context.comparison.scans["source"].nunique() == 1:
        verdict = "Not tested: all scans come from one source. Add another, or use bus evaluate on new data."
    else:
        verdict = "Not tested: training and test scans share their sources (see --protocol leave-source-out)."
    return f"{verdict} {_span_of_sources(context)}".strip()
