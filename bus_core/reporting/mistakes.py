"""`errors.html`: the leader's mistakes on test scans. It shows scans and their names, so it stays on this machine."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bus_core.audit.pictures import MEDIUM, SMALL, local_picture
from bus_core.data.locations import LocalScan
from bus_core.evaluation.scores import Scores
from bus_core.reporting.marks import warning
from bus_core.reporting.wording import entry_name
from bus_core.tracking.writing import found_lesions
from bus_core.utils.pages import render

MAX_MISTAKES = 150
"""Of each class. The pictures are part of the page, and a browser must still open it."""
MAX_VIEWS = 6


def find_mistakes(scores: Scores, entry: int) -> pd.DataFrame:
    """The test scans that an entry calls wrongly at its fold's threshold or at 0.5, the most confident first.

    Beside the columns of `Comparison.scans`: `fold`, `probability`, `threshold`, `at_threshold` and `at_half`
    (wrong there), and `by_all` (wrong at both for every ranked entry, if there are several).
    """

    def wrong(number: int) -> tuple[np.ndarray, np.ndarray]:
        test = scores.pooled(number)
        thresholds = np.nan_to_num(test.thresholds, nan=scores.facts.threshold)
        chosen, fixed = ((test.probabilities >= limit) != test.labels for limit in (thresholds, scores.facts.threshold))
        return chosen, fixed

    test, ranked = scores.pooled(entry), scores.entries.index[scores.entries["ranked"]]
    at_threshold, at_half = wrong(entry)
    table = scores.comparison.scans.iloc[test.scans].assign(
        fold=test.folds + 1,
        probability=test.probabilities,
        threshold=np.nan_to_num(test.thresholds, nan=scores.facts.threshold),
        at_threshold=at_threshold,
        at_half=at_half,
        by_all=np.all([wrong(other) for other in ranked], axis=(0, 1)) & (len(ranked) > 1),
    )
    order = np.argsort(-np.abs(test.probabilities - test.labels), kind="stable")
    return table.iloc[order].query("at_threshold or at_half")


def write_mistakes(scores: Scores, local: Mapping[str, LocalScan], page: Path) -> None:
    """`local` has the scans that are on this machine."""
    ranked, comparison = scores.summary.query("ranked"), scores.comparison
    if ranked.empty:
        return
    leader = ranked.iloc[0]
    mistakes = find_mistakes(scores, ranked.index[0])
    shown = mistakes.groupby("label").head(MAX_MISTAKES)
    origin = comparison.origins[(comparison.origins[["encoder", "head"]] == leader[["encoder", "head"]]).all(axis=1)]
    found = {scan: grid for runs in origin["runs"] for run in runs for scan, grid in found_lesions(run).items()}
    test = scores.pooled(ranked.index[0])
    tested = comparison.scans.iloc[test.scans].assign(probability=test.probabilities)

    def case(row: dict[str, Any], side: int) -> dict[str, Any]:
        scan = local.get(row["scan"])
        picture = local_picture(scan, side, found.get(row["scan"]))
        name = scan.file.name if scan else row["scan"]
        return row | {"local": scan, "name": name, "picture": picture, "looked": row["scan"] in found}

    def other_views(row: dict[str, Any]) -> list[dict[str, Any]]:
        unit = "lesion" if row["lesion"] else "group"
        others = tested[(tested[unit] == row[unit]) & (tested["scan"] != row["scan"])]
        return [case(other, SMALL) for other in others.head(MAX_VIEWS).to_dict("records")]

    with ThreadPoolExecutor(4) as pool:
        cases = list(pool.map(lambda row: case(row, MEDIUM) | {"views": other_views(row)}, shown.to_dict("records")))
    render(
        "errors.html",
        page,
        facts=scores.facts,
        mark=warning(scores.facts),
        classes=scores.facts.cohort.classes,
        leader=entry_name(leader),
        entries=len(ranked),
        tested=len(tested),
        mistakes=mistakes,
        two_thresholds=scores.has_validation_thresholds,
        cases=cases,
    )
