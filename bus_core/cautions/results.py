"""Cautions that a report derives from the results. A method is named like `mae with gcn/split`."""

from bus_core.cautions.caution import caution
from bus_core.utils.text import count, series

Users = dict[str, list[str]]
"""Each value of a setting, and the encoders or methods that have this value."""


def _users(users: Users) -> str:
    """`15 for a and 7 for b`."""
    return series((f"{value} for {series(names, most=3)}" for value, names in users.items()), most=4)


@caution("alert")
def simulated_sources(sources: list[str]) -> str:
    return f"Simulated data ({series(sources)}): these figures say nothing about real scans."


@caution("alert")
def one_class_predicted(threshold: str, called: str, methods: list[str]) -> str:
    """`threshold` is "" with more than two classes."""
    where = f" at {threshold}" if threshold else ""
    return f"Only one class is predicted: every test scan is called {called} by {series(methods, most=4)}{where}."


@caution("alert")
def below_chance(methods: list[str]) -> str:
    return f"Below chance: the test AUC is under 0.5 for {series(methods, most=4)}. Random scores would give 0.5."


@caution("alert")
def masks_given(encoders: list[str], by_source: bool) -> str:
    text = (
        f"The masks of the test scans are given to {series(encoders, most=4)}. Whoever drew them "
        "may have known the diagnosis, so those figures are not the figures of an automatic method."
    )
    if by_source:
        text += " Each source draws masks in its own way, so the headline figures are given by source."
    return text


@caution("alert")
def training_failed(encoder: str, heads: list[str], fold: int, reason: str) -> str:
    return f"Failed: {f'{encoder} with {series(heads)}' if heads else encoder}, fold {fold}: {reason}"


@caution("alert")
def more_failures(failures: int) -> str:
    return f"tables/failures.csv lists {count(failures, 'more failure')}."


@caution("alert")
def folds_unfinished(finished: int, folds: int) -> str:
    return f"Only {finished} of {folds} folds finished; all figures come from the finished folds."


@caution("alert")
def methods_not_ranked(methods: list[str]) -> str:
    return f"Listed, but not ranked or compared, because folds are missing: {series(methods, most=4)}."


@caution("alert")
def shortcuts_found(aucs: dict[str, float]) -> str:
    found = series(f"{name} (AUC {auc:.3f})" for name, auc in aucs.items())
    return f"The label can be predicted from what is not tissue: {found}. A model may use that shortcut."


@caution("limit")
def patients_may_cross_splits(sources: list[str]) -> str:
    return (
        f"Scans of {series(sources)} have no patient ids. One patient can then be in both the training and the "
        "test scans, which makes the scores too high."
    )


@caution("limit")
def no_auc() -> str:
    return "No test set has both classes, so there is no AUC; accuracy is used in its place."


@caution("limit")
def one_class_folds(folds: list[str]) -> str:
    return (
        f"The test scans of {series(folds)} are of one class. A metric that needs the other class is the mean of "
        "the remaining folds."
    )


@caution("limit")
def classes_missing(folds: list[str]) -> str:
    return f"The test scans of {series(folds)} lack a class. The macro figures there are means over the other classes."


@caution("limit")
def few_test_groups(groups: int) -> str:
    return (
        f"One class has only {count(groups, 'independent group')} in the test set, so the intervals "
        "and p-values are rough and tend to overstate certainty."
    )


@caution("limit")
def few_validation_cases(positive: str, cases: int, needed: float, sensitivity: float) -> str:
    return (
        f"A validation threshold was set on only {count(cases, f'{positive} group')}. A sensitivity of "
        f"{100 * sensitivity:g}% needs at least {needed:g}, so expect a lower sensitivity in the test."
    )


@caution("limit")
def unequal_versions(users: Users) -> str:
    return f"The results were made by different versions of bus-graph: {_users(users)}."


@caution("limit")
def unequal_recipes(users: Users) -> str:
    recipes = {f"({recipe})": encoders for recipe, encoders in users.items()}
    return f"The encoders were not trained in the same way, which may explain a difference: {_users(recipes)}."


@caution("limit")
def unequal_settings(head: str, settings: dict[str, Users]) -> str:
    contrasts = "; ".join(f"{name} is {_users(users)}" for name, users in settings.items())
    return f"The head {head} is not the same for all encoders: {contrasts}."


@caution("limit")
def few_edges(methods: list[str], edges: int) -> str:
    return (
        f"Under {series(methods, most=4)}, fewer than {edges} edges touch a fold's test scans, so the graph has "
        "little effect. Try a lower threshold or a larger K."
    )


@caution("limit")
def leaking_heads() -> str:
    return "Heads marked LEAKS have read test labels. They show the size of that bias, and are never ranked."
