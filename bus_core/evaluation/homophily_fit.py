"""Does homophily explain a graph head's accuracy, or only the quality of the encoder?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from bus_core.evaluation.metrics import ratio
from bus_core.evaluation.scores import Scores
from bus_core.results.comparison import ENTRY

MIN_POINTS = 5
MIN_ENCODERS = 2
"""The folds of one encoder differ by chance alone."""
MIN_EDGES = 30
"""The homophily of a handful of edges is noise, or that of a few duplicates."""


@dataclass(frozen=True)
class Line:
    """Least squares, with 95% bounds that take the points as independent."""

    slope: float
    intercept: float
    r_squared: float
    points: int
    centre: float
    spread: float
    """Sxx, the sum of (x - centre)^2."""
    scatter: float
    """t s: the residual standard deviation times the 97.5% quantile of t on points - 2 degrees of freedom."""

    @classmethod
    def through(cls, x: np.ndarray, y: np.ndarray) -> "Line":
        dx, dy = x - x.mean(), y - y.mean()
        slope = dx @ dy / (dx @ dx)
        unexplained = np.sum((dy - slope * dx) ** 2)
        return cls(
            slope=slope,
            intercept=y.mean() - slope * x.mean(),
            r_squared=float(1 - ratio(unexplained, dy @ dy)),
            points=len(x),
            centre=x.mean(),
            spread=dx @ dx,
            scatter=stdtrit(len(x) - 2, 0.975) * np.sqrt(unexplained / (len(x) - 2)),
        )

    @property
    def slope_interval(self) -> tuple[float, float]:
        margin = self.scatter / np.sqrt(self.spread)
        return self.slope - margin, self.slope + margin

    def band(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The line at x, and below and above it by t s sqrt(1 / n + (x - centre)^2 / Sxx)."""
        at = np.asarray(x, dtype=float)
        y = self.intercept + self.slope * at
        margin = self.scatter * np.sqrt(1 / self.points + (at - self.centre) ** 2 / self.spread)
        return y, y - margin, y + margin


def fit(points: pd.DataFrame, outcome: str) -> Line | None:
    """`outcome` against homophily; None where the points are too few or all of one homophily."""
    known = points.dropna(subset=["homophily", outcome])
    x, y = known["homophily"].to_numpy(dtype=float), known[outcome].to_numpy(dtype=float)
    if len(known) < MIN_POINTS or known["encoder"].nunique() < MIN_ENCODERS or np.ptp(x) < 1e-9:
        return None
    return Line.through(x, y)


def fold_points(scores: Scores) -> dict[tuple[str, str], pd.DataFrame]:
    """For each graph head and context, a row per encoder and fold: `homophily`, `accuracy`, the accuracy of
    the linear `probe` on the same embeddings, and the `gain` over it.

    Heads and contexts are never pooled. The one with the most points comes first, then the papers' contexts.
    """
    results = scores.results.join(scores.entries[["kind", "ranked"]], on="entry").query("ranked")
    probes = results[results["kind"] == "linear"].drop_duplicates(["encoder", "fold"])
    probes = probes[["encoder", "fold", "accuracy"]].rename(columns={"accuracy": "probe"})
    points = results.loc[results["edges"] >= MIN_EDGES, [*ENTRY, "fold", "homophily", "accuracy"]]
    points = points.merge(probes, on=["encoder", "fold"], how="left")
    points["gain"] = points["accuracy"] - points["probe"]
    sets = list(points.groupby(["head", "context"], sort=False))
    return dict(sorted(sets, key=lambda item: (-len(item[1]), item[0][1] == "single")))
