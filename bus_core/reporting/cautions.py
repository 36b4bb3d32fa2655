"""What a reader must know before trusting the figures."""

from collections.abc import Iterator

from bus_core.evaluation.homophily_fit import MIN_EDGES
from bus_core.reporting.context import ReportContext
from bus_core.reporting.wording import entry_name, setting
from bus_core.utils.text import count, series

FEW_GROUPS = 30
"""With fewer groups in a class, percentile intervals fall well short of their 95%."""
MAX_FAILURES = 5


def cautions(context: ReportContext) -> list[str]:
    checks = (_simulated, _failures, _no_patients, _unequal_settings, _empty_graphs, _small_test_sets, _leaks)
    return [*(line for check in checks for line in check(context)), *context.facts.notes]


def _simulated(context: ReportContext) -> Iterator[str]:
    names = [source.name for source in context.facts.cohort.sources if source.simulated]
    if names:
        yield f"Simulated data ({series(names)}): these figures say nothing about real scans."


def _failures(context: ReportContext) -> Iterator[str]:
    failures, entries = context.comparison.failures, context.analysis.summary
    for job in failures.head(MAX_FAILURES).itertuples():
        yield f"Failed: {job.encoder}, fold {job.fold}: {job.reason}"
    if len(failures) > MAX_FAILURES:
        yield f"{count(len(failures) - MAX_FAILURES, 'more job')} failed; see tables/failures.csv."
    short = entries[~entries["complete"] & (entries["experiment"] == "") & ~entries["leaks"]]
    if short["ranked"].any():
        yield f"Only {short['folds'].max()} of {context.folds} folds finished; all figures rest on those."
    if not short["ranked"].all():
        encoders = series(short.loc[~short["ranked"], "encoder"].unique())
        yield f"Entries of {encoders} lack folds that others have. They are listed, but not ranked or compared."


def _no_patients(context: ReportContext) -> Iterator[str]:
    names = [source.name for source in context.facts.cohort.sources if not source.has_patients]
    if names and context.facts.protocol in ("cv", "holdout"):
        yield (
            f"Scans of {series(names)} lack patient ids. Views of one lesion can then be in training and test at "
            "once, which flatters the scores."
        )


def _unequal_settings(context: ReportContext) -> Iterator[str]:
    for head, rows in context.comparison.heads.groupby("head", sort=False):
        contrasts = []
        for name in dict.fromkeys(name for settings in rows["settings"] for name in settings):
            users: dict[str, list[str]] = {}
            for encoder, settings in zip(rows["encoder"], rows["settings"], strict=True):
                users.setdefault(setting(settings.get(name, "unset")), []).append(encoder)
            if len(users) > 1:
                values = (f"{value} for {series(encoders, most=3)}" for value, encoders in users.items())
                contrasts.append(f"{name} is {series(values, most=4)}")
        if contrasts:
            yield f"The head {head} is not the same for all encoders: {'; '.join(contrasts)}."


def _empty_graphs(context: ReportContext) -> Iterator[str]:
    edges = context.analysis.scores.results.groupby("entry")["edges"].max()
    ranked = context.analysis.ranked
    empty = ranked[ranked.index.isin(edges.index[edges < MIN_EDGES])]
    if not empty.empty:
        names = series(map(entry_name, empty.to_dict("records")), most=4)
        yield (
            f"Under {names}, fewer than {MIN_EDGES} edges touch a fold's test scans, so the graph says little. "
            "Try a lower threshold or a larger K."
        )


def _small_test_sets(context: ReportContext) -> Iterator[str]:
    folds = zip(context.facts.fold_names, context.analysis.scores.test, strict=True)
    one_class = [name for name, fold in folds if len(set(fold.labels)) == 1]
    if one_class and context.metric != "auc":
        yield "No test set has both classes, so there is no AUC; accuracy stands in for it."
    elif one_class:
        yield (
            f"The test scans of fold {series(one_class)} are of one class. A metric that needs the other "
            "class is the mean of the remaining folds."
        )
    tested = context.comparison.scans.iloc[context.analysis.tested]
    fewest = tested.groupby("label")["group"].nunique().min()
    if fewest < FEW_GROUPS:
        yield (
            f"One class has only {count(fewest, 'independent group')} among the test scans, so the intervals "
            "and p-values are rough and tend to overstate certainty."
        )


def _leaks(context: ReportContext) -> Iterator[str]:
    if context.analysis.summary["leaks"].any():
        yield "Heads marked LEAKS have read test labels. They show what the leak is worth, and are never ranked."
