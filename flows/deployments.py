"""The flows as deployments, to launch and schedule from the Prefect UI."""

import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import serve
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import Flow
from prefect.types.entrypoint import EntrypointType
from pydantic import BaseModel

from bus_core.cache.files import digest
from bus_core.config import StudyConfig
from bus_core.errors import Halt
from bus_core.tracking.store import SQLITE
from bus_core.tracking.tracker import connect_server
from bus_core.utils.folders import local_folder, project_folder
from flows.deployed import SERVED_FROM, ReportForm, StudyForm, promote_flow, report_flow, study_flow, tune_flow
from flows.overrides import merged
from flows.server import await_api, uses_project_database

FIRST_FIELDS = ("data", "encoders", "heads", "experiment", "out")
"""At the top of a study's form."""


def serve_deployments(presets: list[StudyConfig]) -> None:
    """One run at a time: each uses all the cores."""
    await_api()
    deployments = [
        deployment(study_flow, "study", StudyForm()),
        deployment(tune_flow, "tune", StudyForm()),
        deployment(report_flow, "report", ReportForm()),
        deployment(promote_flow, "promote"),
        *(deployment(study_flow, preset.name, StudyForm(**preset.model_dump())) for preset in presets),
    ]
    # Prefect imports a flow with the working folder first on the path, where a user may have a flows.py. So a flow
    # run starts in another folder, and comes back here when its imports are done.
    os.environ |= {SERVED_FROM: str(Path.cwd()), "MLFLOW_TRACKING_URI": connect_server().uri}
    os.chdir(local_folder(create=True))
    serve(*deployments, limit=1, pause_on_shutdown=False, print_starting_message=False)


def deployment(flow: Flow, name: str, form: BaseModel | None = None) -> RunnerDeployment:
    """Serving replaces a deployment whole, so what users have changed in it is carried over.

    Its version is "DIGEST of PROJECT". The digest is of the settings that we gave it, and shows whether a user has
    edited them: a new release may change settings that nobody has edited.
    """
    ours, project = form.model_dump(mode="json") if form else {}, _project()
    options: dict[str, Any] = {"parameters": {}}
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        existing = client.read_deployment_by_name(f"{flow.name}/{name}")
        given, _, owner = (existing.version or "").partition(" of ")
        if owner not in ("", project) and not uses_project_database():
            raise Halt(
                f"The deployments on this Prefect server belong to another project ({owner}). To give this project its "
                "own server, unset PREFECT_API_URL and run `bus ui`. If the project has moved, delete its deployments."
            )
        options = _users_part(existing, given)
    if form:
        options["parameters"]["config"] = merged(ours, options["parameters"].get("config") or {}, type(form))
    made = RunnerDeployment.from_flow(
        flow, name, version=f"{digest(ours)} of {project}", entrypoint_type=EntrypointType.MODULE_PATH, **options
    )
    if isinstance(form, StudyForm):
        fields = made._parameter_openapi_schema.definitions["StudyForm"]["properties"]
        for position, field in enumerate(dict.fromkeys([*FIRST_FIELDS, *fields])):
            fields[field]["position"] = position
    return made


def _project() -> str:
    tracker = connect_server(create=True)
    if tracker.uri.startswith(SQLITE):
        return f"{project_folder()} on {platform.node()}"
    # A server has several addresses, so the time of its first experiment identifies it.
    return f"the MLflow store {tracker.client.get_experiment('0').creation_time}"


def _users_part(existing: DeploymentResponse, given_digest: str) -> dict[str, Any]:
    parameters = dict(existing.parameters)
    if digest(parameters.get("config")) == given_digest:
        del parameters["config"]
    elif (saved := parameters.get("config")) and "protocol" in saved and "test_from" not in saved:
        # Release 0.1.0 saved it. It kept no edit of a preset, and its default `cv` would train on a sheet's test scans.
        protocol = None if saved["protocol"] == "cv" else saved["protocol"]
        parameters["config"] = saved | {"protocol": protocol} if existing.name in ("study", "tune") else {}
    schedules = [
        DeploymentScheduleCreate(schedule=s.schedule, active=s.active, parameters=_nested(s.parameters), slug=s.slug)
        for s in existing.schedules
    ]
    limit = existing.global_concurrency_limit
    return {
        "parameters": _nested(parameters),
        "schedules": schedules,
        "concurrency_limit": limit.limit if limit else None,
        **existing.model_dump(include={"description", "tags", "paused", "job_variables", "enforce_parameter_schema"}),
    }


def _nested(saved: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases saved `out` and `experiment` as parameters of their own."""
    parameters = dict(saved)
    if texts := {name: parameters.pop(name) for name in ("out", "experiment") if name in parameters}:
        parameters["config"] = (parameters.get("config") or {}) | texts
    return parameters
