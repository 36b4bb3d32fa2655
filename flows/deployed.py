"""The flows that the deployments run."""

import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager

from prefect import flow
from prefect.artifacts import create_table_artifact
from prefect.exceptions import TerminationSignal
from prefect.states import Completed, State

import bus_core
from bus_core.config import ReportOptions, StudyConfig
from bus_core.errors import BusError, public_errors
from bus_core.heads.spec import with_search
from bus_core.model.request import Promotion
from bus_core.reporting.build import build_report
from bus_core.study.runner import run_study
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.tracker import connect
from bus_core.tracking.writing import record_report
from bus_core.utils.folders import report_folder
from bus_core.utils.machine import repeat_dropped_signals
from bus_core.utils.progress import listening, say
from flows.executor import for_prefect, in_this_flow, log, show_results
from flows.overrides import run_settings
from flows.run import check_cluster

SERVED_FROM = "BUS_SERVED_FROM"
"""The variable by which `bus serve` tells its flow runs their working folder."""


class StudyForm(StudyConfig):
    """The study. Its paths are paths on the machine that serves this deployment."""

    out: str = ""
    """The report's folder; reports/EXPERIMENT if empty."""


class ReportForm(ReportOptions):
    out: str = ""
    """The report's folder; reports/EXPERIMENT if empty."""
    upload: bool = True
    """Also store the report in MLflow, and link to it."""


@contextmanager
def _deployed() -> Iterator[None]:
    """Run a flow in the folder that it is served from. Prefect gets only the public remarks and errors."""
    if SERVED_FROM in os.environ:
        repeat_dropped_signals(TerminationSignal, signal.SIGTERM)
    try:
        with chdir(os.environ.get(SERVED_FROM, ".")), listening(log):
            yield
    except Exception as error:
        say(f"Error: {error}" if isinstance(error, BusError) else traceback.format_exc())
        raise for_prefect(error) from None


@flow(name="study", validate_parameters=False)
@_deployed()
def study_flow(config: StudyForm = StudyForm()) -> None:  # noqa: B008 - it is frozen
    """Compare encoders and heads on the same folds, and write the report."""
    _run_study(config)


@flow(name="tune", validate_parameters=False)
@_deployed()
def tune_flow(config: StudyForm = StudyForm(), trials: int = 50) -> None:  # noqa: B008
    """Run a study, with a search of each graph head's settings on every fold's validation scans.

    Args:
        trials: Trials for each encoder, head and fold.
    """
    _run_study(config, trials)


@flow(name="report", validate_parameters=False)
@_deployed()
def report_flow(config: ReportForm = ReportForm()) -> None:  # noqa: B008
    """Rebuild the report from the tracking server alone."""
    form = ReportForm.checked(run_settings("config", config, ReportForm), "config")
    tracker = connect(form.experiment, beside_run=form.run)
    report = build_report(tracker, report_folder(form.out), form.run)
    stored_in = ""
    if form.upload:
        # In a run of its own, so that the links of earlier flow runs still show what those runs built.
        with open_run(tracker, "report", {"kind": "report"}) as stored_in:
            record_report(tracker, stored_in, report.page.parent)
    show_results(report, tracker, stored_in)


@flow(name="promote", validate_parameters=False)
@_deployed()
def promote_flow(request: Promotion) -> State:
    """Register a study's best model, and make it the champion if it passes the gates."""
    with public_errors():  # Promotion reads MLflow alone, which holds no names.
        promoted = bus_core.promote(**run_settings("request", request, Promotion))
    objection = str(promoted.objection or "")
    log(promoted.summary)
    row = {"model": promoted.uri, "version": promoted.version, "why not champion": objection}
    create_table_artifact([row], key="promotion")
    if objection:
        return Completed(name="Refused", message=f"Version {promoted.version} is not the champion: {objection}")
    return Completed(message=f"Version {promoted.version} is the champion.")


def _run_study(form: StudyForm, trials: int | None = None) -> None:
    check_cluster()
    values = run_settings("config", form, StudyForm)
    out = values.pop("out", "")
    with public_errors():
        config = StudyConfig.checked(values, "config")
        if trials is not None:
            config = with_search(config, trials)
    run_study(config, out, executor=in_this_flow)
