"""The study flow: one task for each trunk, then one for each encoder and fold."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
import pandas as pd
from prefect import Task, flow, runtime, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.exceptions import Abort, ObjectNotFound
from prefect.futures import PrefectFuture, as_completed
from prefect.states import Crashed, State
from prefect.task_runners import TaskRunner
from prefect.utilities.annotations import quote

from bus_core.config import StudyConfig
from bus_core.data.cohort import load_cohort
from bus_core.encoders.spec import Part
from bus_core.errors import Halt
from bus_core.heads.spec import with_search
from bus_core.reporting.build import Report
from bus_core.study.plan import Job, make_plan
from bus_core.study.study import JobsFailed, Study, open_study
from bus_core.study.worker import Worker
from bus_core.tracking.lifecycle import reason
from bus_core.utils.progress import say
from flows.cluster import check_cluster, open_cluster
from flows.display import keeping_names_local, show_results

SCANS_PER_TASK = 256
"""On a cluster, workers share a trunk in pieces of this size."""


@task(name="trunk", cache_policy=NO_CACHE)
def trunk_task(worker: Worker, part: Part, scans: pd.DataFrame) -> int:
    return worker.fill_trunk(part, scans)


@task(name="job", cache_policy=NO_CACHE)
def job_task(worker: Worker, job: Job) -> None:
    worker.run_job(job)


@flow(name="study")
def study_flow(config: StudyConfig = StudyConfig(), out: str = "") -> None:  # noqa: B008 - it is frozen
    """Compare encoders and heads on the same folds, and write the report.

    Args:
        config: The study. Its paths are those of the machine that serves this deployment.
        out: The report's folder; reports/EXPERIMENT if empty.
    """
    _conduct_from_form(config, out)


@flow(name="tune")
def tune_flow(config: StudyConfig = StudyConfig(), trials: int = 50, out: str = "") -> None:  # noqa: B008
    """Run a study, with a search of each graph head's settings on every fold's validation scans.

    Args:
        config: The study. Its paths are those of the machine that serves this deployment.
        trials: Trials for each encoder, head and fold.
        out: The report's folder; reports/EXPERIMENT if empty.
    """
    _conduct_from_form(with_search(config, trials), out)


def launch(study: Study, out: Path | None) -> Report:
    """Run a study that is already open as a flow run. Whatever can go wrong with files does so before the flow."""
    worker = study.prepare()

    tunes = any(head.search for job in study.pending for head in job.heads)

    @flow(name="tune" if tunes else "study", flow_run_name=study.plan.config.name, validate_parameters=False)
    def launched(config: dict[str, Any]) -> quote:
        try:
            return quote(_conduct(study, worker, out))
        except httpx.TransportError as error:
            # Prefect would try at length to report any other exception to the server that has just gone.
            raise Abort from error

    return launched(study.plan.config.model_dump(mode="json", exclude_defaults=True)).unwrap()


def _conduct_from_form(config: StudyConfig, out: str) -> None:
    check_cluster()
    with open_study(make_plan(config, keeping_names_local()(load_cohort))) as study:
        with keeping_names_local():
            study.remember_scans()
            worker = study.prepare() if study.pending else None
        _conduct(study, worker, Path(out) if out else None)


def _conduct(study: Study, worker: Worker | None, out: Path | None) -> Report:
    study.tracker.log(study.run_id, tags={"bus.flow": str(runtime.flow_run.id)})
    _mark_crashed(study.orphaned_flows)
    if worker:
        _work(study, worker)
    try:
        report = study.finish(out)
    except JobsFailed as failure:
        show_results(failure.report, study.tracker.link(study.run_id))
        raise
    show_results(report, study.tracker.link(study.run_id))
    return report


def _work(study: Study, worker: Worker) -> None:
    scans = study.pending[0].scans
    with open_cluster() as cluster:
        size = SCANS_PER_TASK if cluster else len(scans)
        trunks = [
            (trunk_task, f"trunk of {part.backbone.architecture}", {"part": part, "scans": scans[start : start + size]})
            for part in study.trunks
            for start in range(0, len(scans), size)
        ]
        jobs = [(job_task, job.name, {"job": job}) for job in study.pending]
        bar: Any = create_progress_artifact(0, description="Trunks and jobs")
        states = (state for stage in (trunks, jobs) for state in _run(stage, worker, cluster))
        for done, state in enumerate(states, start=1):
            # A failed task lets the others go on, unless they would all meet the same obstacle.
            if not state.is_completed():
                error = state.result(raise_on_failure=False)
                if isinstance(error, Halt):
                    raise error
                say(f"Failed: {reason(error)}")
            update_progress_artifact(bar, 100 * done / (len(trunks) + len(jobs)))


def _run(
    calls: Iterable[tuple[Task, str, dict[str, Any]]], worker: Worker, cluster: TaskRunner | None
) -> Iterator[State]:
    """Without a cluster, tasks run in the main thread, where Ctrl-C reaches them at once."""
    futures: list[PrefectFuture] = []
    for function, name, arguments in calls:
        named = function.with_options(task_run_name=name.replace("{", "{{").replace("}", "}}"))
        parameters = {"worker": worker, **arguments}
        if cluster:
            futures.append(cluster.submit(named, parameters))
        else:
            yield named(**parameters, return_state=True)
    for future in as_completed(futures):
        future.wait()
        yield future.state


def _mark_crashed(flow_runs: list[str]) -> None:
    with get_client(sync_client=True) as client:
        for flow_run in flow_runs:
            with suppress(ObjectNotFound):
                if client.read_flow_run(UUID(flow_run)).state_name == "Running":
                    client.set_flow_run_state(flow_run, Crashed(message="Its process was killed."), force=True)
