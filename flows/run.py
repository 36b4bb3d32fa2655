"""Runs a study from Python or the command line."""

from pathlib import Path

from bus_core.config import StudyConfig
from bus_core.reporting.build import Report
from bus_core.study.plan import make_plan
from bus_core.study.study import open_study
from flows.cluster import check_cluster


def run_study(config: StudyConfig, out: Path | None = None, command: str = "", launcher: str = "") -> Report:
    """Do the jobs that are not done yet, and write the report. With none to do, Prefect is not even started."""
    if out:
        out.mkdir(parents=True, exist_ok=True)  # A folder that cannot be made should not cost a study.
    check_cluster()
    with open_study(make_plan(config), command, launcher) as study:
        study.remember_scans()
        if not study.pending:
            return study.finish(out)

        from flows.server import prefect_api

        with prefect_api():
            from flows.study import launch

            return launch(study, out)
