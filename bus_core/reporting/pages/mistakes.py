"""`errors.html`: the model's mistakes on test scans, and the labels that are likely wrong."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bus_core.data.locations import LocalScan
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.pages.pictures import FULL, SMALL, Picture, local_picture, overlay
from bus_core.reporting.render.marks import warning
from bus_core.reporting.render.wording import method_name
from bus_core.results.outcome import map_key
from bus_core.tracking.writing import local_grids
from bus_core.utils.pages import render

MAX_CASES = 300
"""The classes share these equally. The pictures are part of the page, and a browser must still open it."""
MAX_VIEWS = 6
OPENS_IN_BROWSER = {".bmp", ".gif", ".jpeg", ".jpg", ".mp4", ".png", ".webp"}


def _tested(context: ReportContext) -> pd.DataFrame:
    """The test scans, with the model's `fold`, `threshold`, `decision`, and calibrated probabilities.

    `probability` is that of the positive class of two, or else that of the decision. `belief` is that of the label.
    """
    raw, test = context.scores.pooled(context.chosen.name), context.scores.shipped(context.chosen.name)
    binary, decisions = context.target.is_binary, raw.decisions
    each, rows = (
        np.c_[1 - test.probabilities, test.probabilities] if binary else test.probabilities,
        range(len(decisions)),
    )
    return context.comparison.scans.iloc[test.scans].assign(
        fold=test.folds + 1,
        threshold=test.thresholds,
        decision=decisions,
        probability=each[rows, 1 if binary else decisions],
        belief=each[rows, test.labels],
        wrong=(decisions != test.labels) & ~(binary & np.isnan(raw.thresholds)),
    )


def write_mistakes(context: ReportContext, suspects: pd.DataFrame, local: Mapping[str, LocalScan], page: Path) -> None:
    """`suspects` come from `evaluation.labels.suspects`. `local` has the scans that are on this machine."""
    tested = _tested(context)
    ranks = suspects.assign(rank=range(1, len(suspects) + 1))
    ranks = ranks[["scan", "rank", "label_probability", "suggested", "against", "methods"]]
    listed = tested.merge(ranks, how="left").query("wrong or rank > 0").sort_values(["rank", "belief"])
    most = MAX_CASES // len(context.classes)
    runs = context.chosen["runs"] if isinstance(context.chosen["runs"], tuple) else ()
    found = {scan: grid for run in runs for scan, grid in local_grids(run, "outlines").items()}
    maps = {key: grid for run in runs for key, grid in local_grids(run, "maps").items()}

    @cache  # The scans of one patient show each other as their other views.
    def pictured(scan: str, side: int) -> Picture | None:
        return local_picture(local.get(scan), side, found.get(scan))

    def case(row: dict[str, Any], side: int) -> dict[str, Any]:
        scan = local.get(row["scan"])
        return row | {
            "local": scan,
            "name": scan.file.name if scan else row["scan"],
            "link": scan.file.absolute().as_uri() if scan and scan.file.suffix.lower() in OPENS_IN_BROWSER else "",
            "picture": pictured(row["scan"], side),
            "looked": row["scan"] in found,
        }

    def with_views(row: dict[str, Any]) -> dict[str, Any]:
        unit = "lesion" if row["lesion"] else "group"
        others = tested[(tested[unit] == row[unit]) & (tested["scan"] != row["scan"])]
        views = [case(other, SMALL) for other in others.head(MAX_VIEWS).to_dict("records")]
        mapped = 1 if context.target.is_binary else row["decision"]
        grid = maps.get(map_key(context.chosen["head"], row["scan"], mapped))
        shown = {"mapped": mapped, "overlay": overlay(grid if context.chosen["context"] == "single" else None)}
        return case(row, FULL) | shown | {"views": views, "more_views": len(others) - len(views)}

    with ThreadPoolExecutor(4) as pool:
        cases = list(pool.map(with_views, listed.groupby("label").head(most).to_dict("records")))
    render(
        "errors.html",
        page,
        report=context,
        mark=warning(context.facts),
        method=method_name(context.chosen),
        tested=tested,
        suspects=suspects,
        most=most,
        capped={context.classes[label]: n for label, n in listed.groupby("label").size().items() if n > most},
        cases=cases,
    )
