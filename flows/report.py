"""The report flow."""

from prefect import flow

from bus_core.reporting.build import build_report
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.tracker import connect
from bus_core.tracking.writing import record_report
from bus_core.utils.folders import report_folder
from bus_core.utils.strict import Strict
from flows.display import deployed, show_results
from flows.overrides import run_settings


class ReportForm(Strict):
    experiment: str = ""
    """The MLflow experiment; MLflow's own default if empty."""
    out: str = ""
    """The report's folder; reports/EXPERIMENT if empty."""
    upload: bool = True
    """Also store the report in MLflow, and link to it."""


@flow(name="report", validate_parameters=False)
@deployed()
def report_flow(config: ReportForm = ReportForm()) -> None:  # noqa: B008 - it is frozen
    """Rebuild the report from the tracking server alone."""
    form = ReportForm.checked(run_settings("config", config, ReportForm), "config")
    tracker = connect(form.experiment)
    report = build_report(tracker, report_folder(form.out))
    stored_in = ""
    if form.upload:
        # In a run of its own, so that the links of earlier flow runs still show what those runs built.
        with open_run(tracker, "report", {"kind": "report"}) as stored_in:
            record_report(tracker, stored_in, report.page.parent)
    show_results(report, tracker, stored_in)
