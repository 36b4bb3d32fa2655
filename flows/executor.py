"""Shows a study in Prefect: a task for each trunk and each job, the results, and no text that may name a scan."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import httpx
from prefect import flow, get_run_logger, runtime, task
from prefect.artifacts import (
    create_link_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import Abort, MissingContextError
from prefect.futures import PrefectFuture, as_completed
from prefect.states import State
from prefect.task_runners import TaskRunner
from prefect.utilities.annotations import quote

from bus_core.errors import BusError, Halt
from bus_core.evaluation.metrics import METRICS
from bus_core.evaluation.scores import Scores
from bus_core.reporting.build import Report
from bus_core.reporting.findings.cautions import alerts
from bus_core.reporting.findings.results import result_rows
from bus_core.results.comparison import ENTRY
from bus_core.study.runner import Task, Work
from bus_core.study.study import JobsFailed
from bus_core.tracking.tracker import Tracker
from bus_core.utils.environment import Environment
from bus_core.utils.progress import listening
from bus_core.utils.text import markdown_text
from flows.server import mark_crashed, prefect_api

SCANS_PER_TASK = 256
"""On a cluster, workers share a trunk in pieces of this size."""


def in_this_flow(work: Work) -> Report:
    """Do the work as tasks of the flow run that calls it."""
    study = work.study
    study.tracker.log(study.run_id, tags={"bus.flow": str(runtime.flow_run.id)})
    mark_crashed(study.orphaned_flows, "Its process was killed.")
    if study.pending:
        _run_tasks(work)
    try:
        report = work.finish()
    except JobsFailed as failure:
        show_results(failure.report, study.tracker, study.run_id)
        raise
    show_results(report, study.tracker, study.run_id)
    return report


def in_new_flow(work: Work, remarks: list[str]) -> Report:
    """Start a flow run for the work. Its log begins with `remarks`, which were made before it."""
    config = work.study.plan.config
    tunes = any(head.search for job in work.study.pending for head in job.heads)
    errors: list[Exception] = []

    @flow(name="tune" if tunes else "study", flow_run_name=_literal(config.name), validate_parameters=False)
    def launched(config: dict[str, Any]) -> quote:
        for remark in remarks:
            log(remark)
        try:
            with listening(log):
                return quote(in_this_flow(work))
        except httpx.TransportError as error:
            # Prefect would try at length to report any other exception to the server that has just gone.
            raise Abort from error
        except Exception as error:
            errors.append(error)  # The caller gets the whole error.
            raise for_prefect(error) from None

    with prefect_api(), suppress(BusError):
        return launched(config.model_dump(mode="json", exclude_defaults=True)).unwrap()
    raise errors[0]


@task(cache_policy=NO_CACHE)
def _call(run: Callable[[], object]) -> None:
    with listening(log):  # A Dask worker has no listener yet.
        run()


def _run_tasks(work: Work) -> None:
    with _open_cluster() as cluster:
        stages = {"trunk": work.trunks(SCANS_PER_TASK if cluster else None), "job": work.jobs()}
        total = sum(map(len, stages.values()))
        bar: Any = create_progress_artifact(0, description="Trunks and jobs")
        states = (state for kind, tasks in stages.items() for state in _states(kind, tasks, cluster))
        for done, state in enumerate(states, start=1):
            if not state.is_completed():
                work.failed(state.result(raise_on_failure=False))
            update_progress_artifact(bar, 100 * done / total)


def _open_cluster() -> AbstractContextManager[TaskRunner | None]:
    if not (address := Environment().dask_address):
        return nullcontext()
    try:
        from distributed import Client
        from prefect_dask import DaskTaskRunner

        Client(address, timeout=8, set_as_default=False).close()
    except ImportError:
        raise Halt("BUS_DASK_ADDRESS needs the extra `cluster`: pip install '.[cluster]'.") from None
    except OSError:
        raise Halt(f"The Dask scheduler at {address} does not answer. Start it, or unset BUS_DASK_ADDRESS.") from None
    return DaskTaskRunner(address=address)


def _states(kind: str, tasks: list[Task], cluster: TaskRunner | None) -> Iterator[State]:
    """Without a cluster, tasks run in the main thread, where Ctrl-C reaches them at once."""
    futures: list[PrefectFuture] = []
    for name, run in tasks:
        named = _call.with_options(name=kind, task_run_name=_literal(name))
        if cluster:
            futures.append(cluster.submit(named, {"run": run}))
        else:
            yield named(run, return_state=True)
    for future in as_completed(futures):
        future.wait()
        yield future.state


def _literal(name: str) -> str:
    """Prefect reads the name of a run as a format string."""
    return name.replace("{", "{{").replace("}", "}}")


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
