"""Runs a study from Python or the command line, and shows it in Prefect."""

from pathlib import Path

from bus_core.config import StudyConfig
from bus_core.reporting.build import Report
from bus_core.study import runner
from bus_core.utils.progress import listening
from flows.cluster import check_cluster


def run_study(
    config: StudyConfig | str | Path, out: str | Path | None = None, command: str = "", launcher: str = ""
) -> Report:
    """Like `bus_core.run_study`, but as a Prefect flow run, and on the Dask cluster if one is named."""
    remarks: list[str] = []

    def executor(work: runner.Work) -> Report:
        if not work.study.pending:  # Starting Prefect would take longer than all the rest.
            return work.finish()
        from flows.executor import in_new_flow

        return in_new_flow(work, remarks.copy())

    check_cluster()
    with listening(remarks.append):
        return runner.run_study(config, out, executor=executor, command=command, launcher=launcher)
