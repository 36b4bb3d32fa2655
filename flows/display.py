"""What a flow run shows in the Prefect UI, and what it must not."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress

import pandas as pd
from prefect import get_run_logger
from prefect.artifacts import create_link_artifact, create_table_artifact
from prefect.exceptions import MissingContextError

from bus_core.errors import BusError
from bus_core.evaluation.metrics import METRICS
from bus_core.evaluation.scores import Scores
from bus_core.reporting.build import Report
from bus_core.reporting.cautions import alerts
from bus_core.results.comparison import ENTRY
from bus_core.tracking.tracker import Tracker
from bus_core.utils.progress import listening, say

SERVED_FROM = "BUS_SERVED_FROM"
"""The variable by which `bus serve` tells its flow runs their working folder."""


def show_results(report: Report, tracker: Tracker, stored_in: str) -> None:
    """`stored_in` is the MLflow run that holds a copy of this very report, or "" if there is none."""
    scores = Scores(report.comparison)
    cautions = [f"**{_as_text(line)}**" for line in alerts(scores)]
    method = "Test scans, mean over folds. A row for one source pools the folds."
    create_table_artifact(list(_rows(scores)), key="results", description="\n\n".join([*cautions, method]))
    create_link_artifact(tracker.table_link(report.job_runs), "The jobs and their curves in MLflow", key="mlflow")
    if stored_in:
        create_link_artifact(tracker.artifact_link(stored_in, "report/index.html"), "The report", key="report")
    log(f"Report: {report.page}")


def _rows(scores: Scores) -> Iterator[dict[str, object]]:
    """An entry that is given the test scans' masks has a row for each source, as in the report."""
    for entry, row in scores.summary[scores.summary["ranked"]].iterrows():
        for source, own in scores.by_source(entry).iterrows() if row["by_source"] else [("all", row)]:
            figures = {name: own.get(name) for name in (*METRICS, "homophily")}
            rounded = {name: None if pd.isna(value) else round(float(value), 3) for name, value in figures.items()}
            yield {**row[ENTRY], "source": source, **rounded}


def _as_text(line: str) -> str:
    """Prefect shows a description as Markdown, and ours may quote names that the user gave."""
    return re.sub(r"([\\`*_\[\]<>])", r"\\\1", line)


def log(message: str) -> None:
    with suppress(MissingContextError):  # Another thread of the program may run a study without Prefect.
        get_run_logger().info(message)


def for_prefect(error: Exception) -> BusError:
    """The error without its causes, and without its text unless that is sure to name no scan."""
    if isinstance(error, BusError) and error.public:
        return BusError(str(error))
    return BusError(
        "The reason may name a scan, so it is only in the output of the process that ran this flow; for `bus ui`, "
        "that is .bus/logs/deployments.log in the project folder. If the data is at fault, `bus inspect` shows it too."
    )


@contextmanager
def deployed() -> Iterator[None]:
    """Run a deployment's flow in the folder that it is served from. Prefect gets only public remarks and errors."""
    try:
        with chdir(os.environ.get(SERVED_FROM, ".")), listening(log):
            yield
    except Exception as error:
        say(f"Error: {error}" if isinstance(error, BusError) else traceback.format_exc())
        raise for_prefect(error) from None
