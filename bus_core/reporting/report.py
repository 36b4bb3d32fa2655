"""The report of a comparison."""

from collections.abc import Mapping
from pathlib import Path

from bus_core.evaluation.comparison import ENTRY, Comparison
from bus_core.evaluation.metrics import METRICS
from bus_core.evaluation.scores import Scores
from bus_core.reporting import records
from bus_core.reporting.pages import render
from bus_core.reporting.sheets import write_csv


def write_report(comparison: Comparison, out: Path, files: Mapping[str, Path]) -> None:
    """Write `index.html` and its files into `out`. `files` maps scan ids to local paths, where known."""
    scores = Scores(comparison)
    write_csv(records.results(scores), out / "results.csv")
    write_csv(records.predictions(scores, files), out / "predictions.csv")
    table = scores.summary[[*ENTRY, *METRICS, "leaks"]].round(3)
    render("report.html", out / "index.html", facts=comparison.facts, table=table, simulated=scores.simulated)
