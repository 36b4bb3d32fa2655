"""What a flow run shows in the Prefect UI, and what it must not."""

import json
from contextlib import suppress

from prefect import get_run_logger
from prefect.artifacts import create_link_artifact, create_table_artifact
from prefect.exceptions import MissingContextError

from bus_core.errors import BusError
from bus_core.evaluation.metrics import METRICS
from bus_core.evaluation.scores import Scores
from bus_core.reporting.build import Report
from bus_core.reporting.findings.cautions import alerts
from bus_core.reporting.findings.results import result_rows
from bus_core.results.comparison import ENTRY
from bus_core.tracking.tracker import Tracker
from bus_core.utils.text import markdown_text


def show_results(report: Report, tracker: Tracker, stored_in: str) -> None:
    """`stored_in` is the MLflow run that holds a copy of this very report, or "" if there is none."""
    scores = Scores(report.comparison)
    cautions = [f"**{markdown_text(str(alert))}**" for alert in alerts(scores)]
    method = "Test scans, mean over folds. A row for one source pools the folds."
    rows = result_rows(scores).query("ranked").replace({"source": {"": "all"}})
    table = rows.reindex(columns=[*ENTRY, "source", *METRICS, "homophily"]).to_json(
        orient="records", double_precision=3
    )
    create_table_artifact(json.loads(table), key="results", description="\n\n".join([*cautions, method]))
    create_link_artifact(tracker.table_link(report.job_runs), "The jobs and their curves in MLflow", key="mlflow")
    if stored_in:
        create_link_artifact(tracker.artifact_link(stored_in, "report/index.html"), "The report", key="report")
    log(f"Report: {report.page}")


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
