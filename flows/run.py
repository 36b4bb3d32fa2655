"""Runs a study from Python or the command line, and shows it in Prefect."""

import os
from pathlib import Path

from bus_core.config import StudyConfig
from bus_core.errors import Halt
from bus_core.reporting.build import Report
from bus_core.study import runner
from bus_core.utils.environment import Environment
from bus_core.utils.progress import listening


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


def check_cluster() -> None:
    """Refuse a Dask cluster, if BUS_DASK_ADDRESS names one, whose workers could not reach the servers."""
    if not (address := Environment().dask_address):
        return
    if not (Environment().shared_bucket and os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")):
        raise Halt(
            "Dask workers share only a tracking server and a bucket. Set MLFLOW_TRACKING_URI to the server, and "
            "BUS_SHARED_BUCKET to a bucket that may hold prepared scans."
        )
    is_local = address.split("://")[-1].startswith(("127.", "localhost:"))
    if not (is_local or os.environ.get("PREFECT_API_URL")):
        raise Halt("Workers on other machines cannot reach the embedded Prefect server. Set PREFECT_API_URL.")
