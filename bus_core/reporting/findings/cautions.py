"""The checks behind `cautions.results`. The page, the terminal and the model card all show what they find."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from bus_core.cautions import Caution, results, study
from bus_core.evaluation.decision import cases_needed, miss_rate
from bus_core.evaluation.scores import MIN_EDGES, Scores
from bus_core.reporting.findings.results import shows_fixed_rates
from bus_core.reporting.render.wording import method_name, setting
from bus_core.results.comparison import Comparison

FEW_GROUPS = 30
"""With fewer groups in a class, percentile intervals cover the true value far less often than 95%."""
MAX_FAILURES = 5


def cautions(comparison: Comparison) -> list[Caution]:
    """The cautions for the card of a model from this comparison, the most serious first."""
    # These are slow to import, and the terminal does not need them.
    from bus_core.evaluation.analysis import Analysis
    from bus_core.evaluation.clinical.analysis import ClinicalAnalysis

    analysis = Analysis(comparison)
    winner = analysis.scores.winner
    found = [] if winner is None else shortcuts(ClinicalAnalysis(analysis, winner.name).shortcuts)
    found = [*alerts(analysis.scores), *found, *limits(analysis.scores)]
    # A model sets its own threshold on the cases of all folds, and has its own caution about too few.
    return [caution for caution in found if not caution.is_a(results.few_validation_cases)]


def alerts(scores: Scores) -> list[Caution]:
    """The cautions that change the meaning of the results, and so come before them."""
    found = [*_marks(scores), *_one_class(scores), *_doubtful_scores(scores), *_failures(scores)]
    return _with_notes(found, scores, "alert")


def limits(scores: Scores) -> list[Caution]:
    """The other cautions."""
    return _with_notes([*_weak_data(scores), *_unequal_methods(scores), *_graphs(scores)], scores, "limit")


def shortcuts(table: pd.DataFrame) -> list[Caution]:
    """One caution on the significant rows of `tables/shortcuts.csv`, or none. The page says more in its answer."""
    aucs = {row.name: row.auc for row in table.itertuples() if row.significant}
    return [results.shortcuts_found(aucs)] if aucs else []


def _with_notes(found: list[Caution], scores: Scores, severity: str) -> list[Caution]:
    """Add the stored cautions of this severity. A stored sentence may repeat another caution."""
    notes = {str(note): note for note in (*scores.facts.cohort.notes, *scores.facts.notes)}
    stored = [note for note in notes.values() if note.severity == severity]
    return list({str(caution): caution for caution in (*found, *stored)}.values())


def _names(methods: pd.DataFrame) -> list[str]:
    return [method_name(row) for row in methods.to_dict("records")]


def _marks(scores: Scores) -> Iterator[Caution]:
    if names := [source.name for source in scores.facts.cohort.sources if source.simulated]:
        yield results.simulated_sources(names)
    if scores.facts.shuffled:
        yield study.labels_shuffled()


def _one_class(scores: Scores) -> Iterator[Caution]:
    if scores.comparison.scans["label"].iloc[scores.tested].nunique() < 2:
        return
    found: dict[tuple[str, str], list[str]] = {}
    for method, row in scores.summary.query("listed").iterrows():
        test = scores.pooled(method).scored()
        rules = {"its threshold": test.where(~np.isnan(test.thresholds))} if scores.target.is_binary else {"": test}
        if shows_fixed_rates(scores):
            rules[f"a threshold of {scores.facts.threshold:.3g}"] = test.at(scores.facts.threshold)
        for where, cases in rules.items():
            if len(labels := np.unique(cases.decisions)) == 1:
                found.setdefault((where, scores.target.name_of(labels[0])), []).append(method_name(row))
    for (where, called), methods in found.items():
        yield results.one_class_predicted(where, called, methods)


def _doubtful_scores(scores: Scores) -> Iterator[Caution]:
    if poor := _names(scores.summary.query("listed and auc < 0.5")):
        yield results.below_chance(poor)
    if not (given := scores.summary.query("listed and needs_mask")).empty:
        yield results.masks_given(list(given["encoder"].unique()), bool(given["by_source"].any()))


def _failures(scores: Scores) -> Iterator[Caution]:
    failures = list(scores.comparison.failures.groupby(["encoder", "fold", "reason"], sort=False)["head"])
    for (encoder, fold, reason), heads in failures[:MAX_FAILURES]:
        yield results.training_failed(encoder, [head for head in heads if head], int(fold), reason)
    if len(failures) > MAX_FAILURES:
        yield results.more_failures(len(failures) - MAX_FAILURES)
    short = scores.summary.query("listed and not complete")
    if short["ranked"].any():
        yield results.folds_unfinished(int(short["folds"].max()), len(scores.test))
    if unranked := _names(short[~short["ranked"]]):
        yield results.methods_not_ranked(unranked)


def _weak_data(scores: Scores) -> Iterator[Caution]:
    facts = scores.facts
    anonymous = [source.name for source in facts.cohort.sources if not source.has_patients]
    if anonymous and not scores.design.new_sources:
        yield results.patients_may_cross_splits(anonymous)
    classes = {name: len(set(fold.labels)) for name, fold in zip(facts.fold_names, scores.test, strict=True)}
    if names := [name for name, n in classes.items() if n == 1]:
        yield results.one_class_folds(names) if scores.metric == "auc" else results.no_auc()
    if names := [name for name, n in classes.items() if 1 < n < len(scores.target)]:
        yield results.classes_missing(names)
    if scores.has_validation_thresholds:
        cases = min((int(n) for n in scores.validation_cases if n), default=0)
        if cases < (needed := cases_needed(miss_rate(facts.sensitivity))) < np.inf:
            yield results.few_validation_cases(facts.cohort.target.positive, cases, needed, facts.sensitivity)
    if (fewest := scores.comparison.scans.iloc[scores.tested].groupby("label")["group"].nunique().min()) < FEW_GROUPS:
        yield results.few_test_groups(int(fewest))


def _users(values: Iterable[str], names: Iterable[str]) -> results.Users:
    """The names that have each value. Empty if the known values are all the same."""
    users: results.Users = {}
    for value, name in dict.fromkeys(zip(values, names, strict=True)):
        if value:
            users.setdefault(value, []).append(name)
    return users if len(users) > 1 else {}


def _unequal_methods(scores: Scores) -> Iterator[Caution]:
    listed = scores.methods.query("listed")
    if versions := _users(listed["code"], listed["encoder"] + " with " + listed["head"]):
        yield results.unequal_versions(versions)
    if recipes := _users(listed["recipe"], listed["encoder"]):
        yield results.unequal_recipes(recipes)
    for head, rows in scores.methods.groupby("head", sort=False):
        unequal = {
            name: users
            for name in dict.fromkeys(name for settings in rows["settings"] for name in settings)
            if (users := _users((setting(own.get(name, "unset")) for own in rows["settings"]), rows["encoder"]))
        }
        if unequal:
            yield results.unequal_settings(head, unequal)


def _graphs(scores: Scores) -> Iterator[Caution]:
    methods = scores.summary.join(scores.results.groupby("entry")["edges"].max())
    if sparse := _names(methods[methods["ranked"] & (methods["edges"] < MIN_EDGES)]):
        yield results.few_edges(sparse, MIN_EDGES)
    if methods["leaks"].any():
        yield results.leaking_heads()
