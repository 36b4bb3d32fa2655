"""What a flow run shows in the Prefect UI, and what it must not."""

from collections.abc import Iterator
from contextlib import contextmanager

from prefect.artifacts import create_link_artifact, create_table_artifact

from bus_core.errors import BusError, Halt
from bus_core.evaluation.metrics import METRICS
from bus_core.evaluation.scores import Scores
from bus_core.reporting.build import Report
from bus_core.results.comparison import ENTRY
from bus_core.tracking.lifecycle import reason
from bus_core.utils.progress import say


def show_results(report: Report, link: str) -> None:
    scores = Scores(report.comparison)
    summary = scores.summary
    table = summary.loc[(summary["experiment"] == "") & ~summary["leaks"], [*ENTRY, *METRICS, "homophily"]]
    rows = table.round(3).astype(object).where(table.notna(), None).to_dict("records")
    simulated = " **Simulated data.**" if scores.simulated else ""
    create_table_artifact(rows, key="results", description=f"Test scans, mean over folds.{simulated}")
    create_link_artifact(link, "Jobs, curves and the report in MLflow", key="mlflow")


@contextmanager
def keeping_names_local() -> Iterator[None]:
    """An error about the data may name a scan's file, so Prefect is told only where to read it."""
    try:
        yield
    except Halt:
        raise
    except Exception as error:
        say(f"Error: {reason(error)}")
        raise BusError(
            "The scans or weights could not be read. The reason may name a file, so it is only in the output of "
            "the process that serves this deployment; `bus inspect` shows it too."
        ) from None
