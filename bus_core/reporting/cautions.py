"""What a reader must know before trusting the figures. The page, the terminal and the model card all show it."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from bus_core.evaluation.metrics import confusion
from bus_core.evaluation.scores import MIN_EDGES, Scores
from bus_core.reporting.marks import SHUFFLED
from bus_core.reporting.wording import entry_name, setting
from bus_core.results.comparison import Comparison
from bus_core.utils.text import count, series

FEW_GROUPS = 30
"""With fewer groups in a class, percentile intervals cover the true value far less often than 95%."""
MAX_FAILURES = 5


def cautions(comparison: Comparison) -> list[str]:
    """All cautions as plain sentences, the most serious first."""
    # Slow to import, and the terminal does not need them.
    from bus_core.evaluation.analysis import Analysis
    from bus_core.evaluation.clinical.analysis import ClinicalAnalysis

    analysis = Analysis(comparison)
    found = [
        line for entry in analysis.ranked.index[:1] for line in shortcuts(ClinicalAnalysis(analysis, entry).shortcuts)
    ]
    return [*alerts(analysis.scores), *found, *limits(analysis.scores)]


def shortcuts(table: pd.DataFrame) -> list[str]:
    """One sentence on the significant rows of `tables/shortcuts.csv`, or none. The page says more in its answer."""
    found = [f"{row.name} (AUC {row.auc:.3f})" for row in table.itertuples() if row.significant]
    text = f"The label can be predicted from what is not tissue: {series(found)}. A model may use that shortcut."
    return [text] if found else []


def alerts(scores: Scores) -> list[str]:
    """What changes the meaning of the results, and so comes before them."""
    checks = (_marks, _one_class, _below_chance, _given_masks, _failures)
    return [*(line for check in checks for line in check(scores)), *map(str, scores.facts.notes)]


def limits(scores: Scores) -> list[str]:
    """The other cautions."""
    checks = (_no_patients, _small_test_sets, _unequal_origins, _unequal_settings, _empty_graphs, _leaks)
    about_data = [str(note) for note in scores.facts.cohort.notes if note not in scores.facts.notes]
    return [*about_data, *(line for check in checks for line in check(scores))]


def _listed(scores: Scores) -> pd.DataFrame:
    return scores.summary[scores.summary["listed"]]


def _names(entries: pd.DataFrame) -> str:
    return series(map(entry_name, entries.to_dict("records")), most=4)


def _users(values: Iterable[str], names: Iterable[str]) -> str:
    """`15 for a and 7 for b`, or "" if all names have the same value."""
    users: dict[str, dict[str, None]] = {}
    for value, name in zip(values, names, strict=True):
        users.setdefault(value, {})[name] = None
    parts = [f"{value} for {series(own, most=3)}" for value, own in users.items()]
    return series(parts, most=4) if len(users) > 1 else ""


def _marks(scores: Scores) -> Iterator[str]:
    if names := [source.name for source in scores.facts.cohort.sources if source.simulated]:
        yield f"Simulated data ({series(names)}): these figures say nothing about real scans."
    if scores.facts.shuffled:
        yield SHUFFLED.warning


def _one_class(scores: Scores) -> Iterator[str]:
    if scores.comparison.scans["label"].iloc[scores.tested].nunique() < 2:
        return
    fixed = f"a threshold of {scores.facts.threshold:.3g}"
    found: dict[tuple[str, str], list[int]] = {}
    for entry in _listed(scores).index:
        test = scores.pooled(entry)
        thresholds = {fixed: np.asarray(scores.facts.threshold)}
        if scores.has_validation_thresholds:
            thresholds["the validation threshold"] = test.thresholds
        for where, threshold in thresholds.items():
            tp, fn, fp, tn = confusion(test.labels, test.probabilities, threshold)
            if bool(tp + fp) != bool(fn + tn):
                found.setdefault((where, scores.facts.cohort.classes[bool(tp + fp)]), []).append(entry)
    for (where, name), entries in found.items():
        yield (
            f"Only one class is predicted: at {where}, every test scan is called {name} by "
            f"{_names(scores.entries.loc[entries])}. Accuracy at that threshold is just the share of {name} scans."
        )


def _below_chance(scores: Scores) -> Iterator[str]:
    if not (poor := _listed(scores).query("auc < 0.5")).empty:
        yield f"Below chance: the test AUC is under 0.5 for {_names(poor)}. Random scores would give 0.5."


def _given_masks(scores: Scores) -> Iterator[str]:
    if not (given := _listed(scores).query("needs_mask")).empty:
        text = (
            f"The masks of the test scans are given to {series(given['encoder'].unique(), most=4)}. Whoever drew them "
            "may have known the diagnosis, so those figures are not the figures of an automatic method."
        )
        by_source = " Each source draws masks in its own way, so the headline figures are given by source."
        yield text + by_source * bool(given["by_source"].any())


def _failures(scores: Scores) -> Iterator[str]:
    failures = scores.comparison.failures.groupby(["encoder", "fold", "reason"], sort=False)["head"].agg(series)
    for (encoder, fold, reason), heads in failures.head(MAX_FAILURES).items():
        yield f"Failed: {f'{encoder} with {heads}' if heads else encoder}, fold {fold}: {reason}"
    if len(failures) > MAX_FAILURES:
        yield f"tables/failures.csv lists {count(len(failures) - MAX_FAILURES, 'more failure')}."
    short = _listed(scores).query("not complete")
    if short["ranked"].any():
        yield f"Only {short['folds'].max()} of {len(scores.test)} folds finished; all figures come from those."
    if not short["ranked"].all():
        yield f"Listed, but not ranked or compared, because folds are missing: {_names(short[~short['ranked']])}."


def _no_patients(scores: Scores) -> Iterator[str]:
    names = [source.name for source in scores.facts.cohort.sources if not source.has_patients]
    if names and scores.facts.protocol not in ("leave-source-out", "external"):
        yield (
            f"Scans of {series(names)} have no patient ids. One patient can then be in both the training and the "
            "test scans, which makes the scores too high."
        )


def _small_test_sets(scores: Scores) -> Iterator[str]:
    folds = zip(scores.facts.fold_names, scores.test, strict=True)
    one_class = [name for name, fold in folds if len(set(fold.labels)) == 1]
    if one_class and scores.metric != "auc":
        yield "No test set has both classes, so there is no AUC; accuracy is used in its place."
    elif one_class:
        yield (
            f"The test scans of {series(one_class)} are of one class. A metric that needs the other "
            "class is the mean of the remaining folds."
        )
    fewest = scores.comparison.scans.iloc[scores.tested].groupby("label")["group"].nunique().min()
    if fewest < FEW_GROUPS:
        yield (
            f"One class has only {count(fewest, 'independent group')} among the test scans, so the intervals "
            "and p-values are rough and tend to overstate certainty."
        )


def _unequal_origins(scores: Scores) -> Iterator[str]:
    listed = _listed(scores).sort_index()
    known = listed[listed["code"] != ""]
    if versions := _users(known["code"], known["encoder"] + " with " + known["head"]):
        yield f"The entries were made by different versions of bus-graph: {versions}."
    tuned = listed[listed["recipe"] != ""]
    if recipes := _users("(" + tuned["recipe"] + ")", tuned["encoder"]):
        yield f"The encoders were not trained in the same way, which may explain a difference: {recipes}."


def _unequal_settings(scores: Scores) -> Iterator[str]:
    for head, rows in scores.entries.groupby("head", sort=False):
        contrasts = [
            f"{name} is {users}"
            for name in dict.fromkeys(name for settings in rows["settings"] for name in settings)
            if (users := _users((setting(own.get(name, "unset")) for own in rows["settings"]), rows["encoder"]))
        ]
        if contrasts:
            yield f"The head {head} is not the same for all encoders: {'; '.join(contrasts)}."


def _empty_graphs(scores: Scores) -> Iterator[str]:
    edges = scores.results.groupby("entry")["edges"].max()
    ranked = scores.summary.query("ranked")
    if not (empty := ranked[ranked.index.isin(edges.index[edges < MIN_EDGES])]).empty:
        yield (
            f"Under {_names(empty)}, fewer than {MIN_EDGES} edges touch a fold's test scans, so the graph has "
            "little effect. Try a lower threshold or a larger K."
        )


def _leaks(scores: Scores) -> Iterator[str]:
    if scores.entries["leaks"].any():
        yield "Heads marked LEAKS have read test labels. They show the size of that bias, and are never ranked."
