"""The report flow."""

from prefect import flow

from bus_core.reporting.build import build_report
from bus_core.tracking.tracker import connect
from bus_core.utils.folders import report_folder
from flows.display import show_results, showing_only_public


@flow(name="report")
@showing_only_public()
def report_flow(experiment: str = "", out: str = "") -> None:
    """Rebuild the report from the tracking server alone.

    Args:
        experiment: The MLflow experiment; MLflow's own default if empty.
        out: The report's folder; reports/EXPERIMENT if empty.
    """
    tracker = connect(experiment)
    show_results(build_report(tracker, report_folder(out)), tracker)
