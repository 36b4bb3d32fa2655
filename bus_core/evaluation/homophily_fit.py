"""Does homophily explain a graph head's accuracy, or only the quality of the encoder?"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from bus_core.evaluation.scores import MIN_EDGES, Scores
from bus_core.results.comparison import ENTRY

MIN_POINTS = 5
MIN_ENCODERS = 2
"""The folds of one encoder differ by chance alone."""


class Line(NamedTuple):
    """A least-squares line, with 95% bounds that take the points as independent."""

    x: np.ndarray
    slope: float
    intercept: float
    r_squared: float
    slope_interval: tuple[float, float]

    def band(self, at: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The line's height at these points, and the lower and upper bound of that height."""
        y = self.intercept + self.slope * np.asarray(at)
        margin = (self.slope_interval[1] - self.slope) * np.hypot(self.x.std(), np.asarray(at) - self.x.mean())
        return y, y - margin, y + margin


def fit(points: pd.DataFrame, outcome: str) -> Line | None:
    """`outcome` against homophily; None where the points are too few or all of one homophily."""
    known = points.dropna(subset=["homophily", outcome])
    x, y = known["homophily"].to_numpy(dtype=float), known[outcome].to_numpy(dtype=float)
    if len(known) < MIN_POINTS or known["encoder"].nunique() < MIN_ENCODERS or np.ptp(x) < 1e-9:
        return None
    line = stats.linregress(x, y)
    low, high = line.slope + line.stderr * stats.t.ppf([0.025, 0.975], len(x) - 2)
    return Line(x, line.slope, line.intercept, line.rvalue**2, (low, high))


def fold_points(scores: Scores) -> dict[tuple[str, str], pd.DataFrame]:
    """For each graph head and context, a row per encoder and fold: `homophily`, `accuracy`, the accuracy of
    the linear `probe` on the same embeddings, and the `gain` over it.

    Heads and contexts are never pooled. The one with the most points comes first, then the papers' contexts.
    """
    results = scores.results.join(scores.methods[["kind", "ranked"]], on="entry").query("ranked")
    probes = results[results["kind"] == "linear"].drop_duplicates(["encoder", "fold"])
    probes = probes[["encoder", "fold", "accuracy"]].rename(columns={"accuracy": "probe"})
    points = results.loc[results["edges"] >= MIN_EDGES, [*ENTRY, "fold", "homophily", "accuracy"]]
    points = points.merge(probes, on=["encoder", "fold"], how="left")
    points["gain"] = points["accuracy"] - points["probe"]
    sets = list(points.groupby(["head", "context"], sort=False))
    return dict(sorted(sets, key=lambda item: (-len(item[1]), item[0][1] == "single")))
