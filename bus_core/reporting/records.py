"""The two files that every other number can be recomputed from."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bus_core.evaluation.comparison import ENTRY
from bus_core.evaluation.metrics import METRICS
from bus_core.evaluation.scores import Scores

LABELS = {0: "benign", 1: "malignant"}


def results(scores: Scores) -> pd.DataFrame:
    """A row for each entry and fold."""
    first = [*ENTRY, "fold", *METRICS, "homophily"]
    table = scores.results.join(scores.entries[["experiment", "leaks", "ranked"]], on="entry")
    table = table.assign(edges=table["edges"].round().astype("Int64"), simulated=scores.simulated)
    return table[[*first, *table.columns.drop([*first, "entry"])]]


def predictions(scores: Scores, files: Mapping[str, Path]) -> pd.DataFrame:
    """A row for each entry and test scan."""
    comparison = scores.comparison
    scans = comparison.scans.assign(
        file=[str(files.get(scan, scan)) for scan in comparison.scans["scan"]],
        label=comparison.scans["label"].map(LABELS),
    )
    heads = scores.entries[[*ENTRY, "leaks"]]
    table = comparison.predictions.query("split == 'test'").merge(scans, on="scan").merge(heads, on=ENTRY)
    columns = ["file", "source", "group", "label", *ENTRY, "fold", "probability", "leaks"]
    return table[columns].assign(simulated=scores.simulated)
