"""`errors.html`: the mistakes on test scans of the method that `bus promote` would choose."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bus_core.data.locations import LocalScan
from bus_core.evaluation.scores import Scores
from bus_core.reporting.pages.pictures import MEDIUM, SMALL, local_picture
from bus_core.reporting.render.marks import warning
from bus_core.reporting.render.wording import method_name
from bus_core.tracking.writing import found_lesions
from bus_core.utils.pages import render

MAX_MISTAKES = 150
"""Of each class. The pictures are part of the page, and a browser must still open it."""
MAX_VIEWS = 6


def find_mistakes(scores: Scores, method: int) -> pd.DataFrame:
    """The test scans that a method calls wrongly at its threshold, the most confident first.

    Beside the columns of `Comparison.scans`: `fold`, `probability`, `threshold`, and `by_all` (wrong for every ranked
    method, if there are several).
    """
    test, ranked = scores.pooled(method), scores.methods.query("ranked").index
    wrong = {number: np.logical_or(*scores.pooled(number).cells()[1:3]) for number in ranked}
    table = scores.comparison.scans.iloc[test.scans].assign(
        fold=test.folds + 1,
        probability=test.probabilities,
        threshold=test.thresholds,
        by_all=np.all(list(wrong.values()), axis=0) & (len(ranked) > 1),
    )
    order = np.argsort(-np.abs(test.probabilities - test.labels), kind="stable")
    return table.iloc[order[wrong[method][order]]]


def write_mistakes(scores: Scores, local: Mapping[str, LocalScan], page: Path) -> None:
    """Write the page for `Scores.winner`, if there is one. `local` has the scans that are on this machine."""
    if (winner := scores.winner) is None:
        return
    mistakes, test = find_mistakes(scores, winner.name), scores.pooled(winner.name)
    shown = mistakes.groupby("label").head(MAX_MISTAKES)
    tested = scores.comparison.scans.iloc[test.scans].assign(probability=test.probabilities)
    runs = winner["runs"] if isinstance(winner["runs"], tuple) else ()
    found = {scan: grid for run in runs for scan, grid in found_lesions(run).items()}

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
        classes=scores.facts.cohort.target.classes,
        method=method_name(winner),
        methods=scores.methods["ranked"].sum(),
        tested=len(tested),
        mistakes=mistakes,
        threshold=scores.design.threshold_name,
        cases=cases,
    )
