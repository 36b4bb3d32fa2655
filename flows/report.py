"""The report flow."""

from pathlib import Path

from prefect import flow

from bus_core.reporting.build import build_report
from bus_core.tracking.tracker import connect
from flows.display import show_results


@flow(name="report")
def report_flow(experiment: str = "", out: str = "") -> None:
    """Rebuild the report from the tracking server alone.

    Args:
        experiment: The MLflow experiment; MLflow's own default if empty.
        out: The report's folder; reports/EXPERIMENT if empty.
    """
    tracker = connect(experiment)
    report = build_report(tracker, Path(out) if out else None)
    show_results(report, tracker.link(report.run_id))
