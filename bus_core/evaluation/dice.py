"""How well the lesions that an encoder finds match the masks of the test scans."""

import numpy as np
import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.metrics import ratio

POOR_DICE = 0.5


def dice_by_source(analysis: Analysis) -> pd.DataFrame:
    """A row for each `encoder` and `source`: `scans`, the mean `dice` with its interval, the `median`, and the
    share of scans with a `poor` Dice."""
    scans = analysis.comparison.scans
    rows = analysis.comparison.dice.astype({"dice": float}).dropna(subset="dice").drop_duplicates(["encoder", "scan"])
    rows = rows.merge(scans[["scan", "source"]].assign(row=range(len(scans))), on="scan")
    parts = rows.assign(poor=rows["dice"] < POOR_DICE).groupby(["encoder", "source"])
    table = parts.agg(scans=("dice", "size"), median=("dice", "median"), poor=("poor", "mean"))

    def means(weights: np.ndarray) -> dict[str, np.ndarray]:
        drawn = ((own["dice"].to_numpy(), weights[own["row"]]) for _, own in parts)
        return {"dice": np.array([ratio(dice @ counts, counts.sum(axis=0)) for dice, counts in drawn])}

    return table.assign(**analysis.bootstrap.run(means)["dice"].columns("dice")).reset_index()
