"""Refuses a column of a sheet or a table that gives the label away, before a study reports a perfect AUC for it.

With more than two classes, a column gives the label away if it tells any one class from the rest.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bus_core.data.cohort import Cohort
from bus_core.errors import BusError

LEAK = 0.95
"""The balanced accuracy at which one column counts as the label. BI-RADS stays well below it."""
STRONG, STRONG_COLUMNS = 0.85, 3
"""A learned embedding spreads what it knows over many columns, while a leak stands alone."""
MAX_CODES = 10
"""Numbers with this few different values may be codes of categories."""
SHUFFLES = 20

Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From values of shape (scans, columns) and one of the `_weights` to each column's best balanced accuracy."""


def is_label(cells: pd.Series, cohort: Cohort) -> bool:
    """Whether a column has exactly one value for each class, under any header."""
    labels = [scan.label for scan in cohort.scans]
    return cells.nunique() == len(set(labels)) == len(set(zip(cells, labels, strict=True)))


def gives_label_away(values: np.ndarray, labels: np.ndarray, categorical: bool) -> bool:
    """Whether numbers, or codes of categories, of shape (scans,) nearly give the labels. Gaps (NaN) are left out.

    >>> labels = np.arange(40) % 2
    >>> gives_label_away(labels * 7.0, labels, False), gives_label_away(np.arange(40.0), labels, False)
    (True, False)
    """
    present = ~np.isnan(values)
    rule = _by_category if categorical or len(np.unique(values[present])) <= MAX_CODES else _by_threshold
    return any(_leaking(rule, values[present, None], weights).any() for weights in _weights(labels[present]))


def check_column(header: str, numbers: np.ndarray, codes: np.ndarray, cohort: Cohort) -> None:
    """Refuse a column whose values, or whose gaps, nearly give the label. Both arrays have NaN where they are empty."""
    categorical = bool(np.isnan(numbers).all())
    values = codes if categorical else numbers
    rows, labels = _independent_scans(cohort)
    if is_label(pd.Series(values), cohort) or gives_label_away(values[rows], labels, categorical):
        how = "its values give away (nearly) every scan of a class"
    elif gives_label_away(np.isnan(values[rows]), labels, categorical=True):
        how = "it is filled in for (nearly) all scans of one class, and empty for the others"
    else:
        return
    raise BusError(
        f"The column `{header}` gives the label away: {how}. A model would learn nothing else. "
        f"Leave `column:{header}` out, and use only what is known before the diagnosis."
    )


def check_table(name: str, table: pd.DataFrame, cohort: Cohort) -> None:
    """Refuse a table of embeddings that has a row counter, or one column that nearly gives the label."""
    values, different = table.to_numpy(float), table.nunique().to_numpy()
    is_dense = np.ptp(values, axis=0) < 2 * len(values)
    if (counters := (values % 1 == 0).all(0) & (different == len(values)) & is_dense).any():
        raise BusError(
            f"The column `{table.columns[counters][0]}` of {name} counts the rows, which gives the label away in a "
            "table that is sorted by class. Delete the column, or name it `index`."
        )
    rows, labels = _independent_scans(cohort)
    values, is_code = values[rows], different <= MAX_CODES
    for weights in _weights(labels):
        leaking = _leaking(_by_threshold, values, weights)
        if leaking.any() and (_by_threshold(values, weights) >= STRONG).sum() >= STRONG_COLUMNS:
            leaking[:] = False
        leaking[is_code] = _leaking(_by_category, values[:, is_code], weights)
        if leaking.any():
            raise BusError(
                f"The column `{table.columns[leaking][0]}` of {name} gives the label away: alone, it picks out nearly "
                "every scan of a class. Delete the column. If it is another model's score, compare it with --scores."
            )


def _independent_scans(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Rows and labels of one scan for each patient and class. Several views share their values, and prove nothing."""
    scans = cohort.table().reset_index(drop=True).drop_duplicates(["group", "label"])
    return scans.index.to_numpy(), scans["label"].to_numpy()


def _leaking(rule: Rule, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column, whether it nearly gives the labels. Among few scans and many columns, one does by chance."""
    accuracy, generator = rule(values, weights), np.random.default_rng(0)
    if not (leaking := accuracy >= LEAK).any():
        return leaking
    chance = max(rule(values, generator.permutation(weights)).max() for _ in range(SHUFFLES))
    return leaking & (accuracy > chance + 1e-9)


def _weights(labels: np.ndarray) -> list[np.ndarray]:
    """For each class, weights that sum to 1 over its scans and to -1 over the others. Two classes are one contrast."""
    classes = np.unique(labels)
    members = [labels == label for label in (classes if len(classes) > 2 else classes[1:])]
    return [np.where(inside, 1 / inside.sum(), -1 / (~inside).sum()) for inside in members]


def _by_threshold(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = values.argsort(0)
    can_cut = np.diff(np.take_along_axis(values, order, 0), axis=0) > 0
    return 0.5 + np.abs(weights[order].cumsum(0)[:-1] * can_cut).max(0) / 2


def _by_category(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = (np.bincount(np.unique(column, return_inverse=True)[1], weights) for column in values.T)
    return 0.5 + np.array([np.abs(by_category).sum() for by_category in sums]) / 4
