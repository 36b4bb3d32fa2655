"""The flows as deployments, to launch and schedule from the Prefect UI."""

from contextlib import suppress
from typing import Any

from prefect import serve
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import Flow
from prefect.types.entrypoint import EntrypointType

from bus_core.cache.files import digest
from bus_core.config import StudyConfig
from flows.overrides import merged
from flows.promote import promote_flow
from flows.report import report_flow
from flows.server import await_api
from flows.study import study_flow, tune_flow

FIRST_FIELDS = ("data", "encoders", "heads", "experiment")
"""At the top of a study's form."""


def serve_deployments(presets: list[StudyConfig]) -> None:
    """One run at a time: each uses all the cores."""
    await_api()
    deployments = [
        deployment(study_flow, "study", StudyConfig()),
        deployment(tune_flow, "tune", StudyConfig()),
        deployment(report_flow, "report"),
        deployment(promote_flow, "promote"),
        *(deployment(study_flow, preset.name, preset) for preset in presets),
    ]
    serve(*deployments, limit=1, pause_on_shutdown=False, print_starting_message=False)


def deployment(flow: Flow, name: str, config: StudyConfig | None = None) -> RunnerDeployment:
    """Serving replaces a deployment whole, so what users have changed in it is carried over.

    Its version is a digest of the settings that we gave it. While it still has those, a new release may change them.
    """
    ours = config.model_dump(mode="json") if config else {}
    options: dict[str, Any] = {"parameters": {}}
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        options = _users_part(client.read_deployment_by_name(f"{flow.name}/{name}"))
    if config:
        edits = options["parameters"].get("config") or {}
        options["parameters"]["config"] = merged(ours, edits, StudyConfig)
    made = RunnerDeployment.from_flow(
        flow, name, version=digest(ours), entrypoint_type=EntrypointType.MODULE_PATH, **options
    )
    if config:
        fields = made._parameter_openapi_schema.definitions["StudyConfig"]["properties"]
        for position, field in enumerate(dict.fromkeys([*FIRST_FIELDS, *fields])):
            fields[field]["position"] = position
    return made


def _users_part(existing: DeploymentResponse) -> dict[str, Any]:
    parameters = dict(existing.parameters)
    if digest(parameters.get("config")) == existing.version:
        del parameters["config"]
    elif (saved := parameters.get("config")) and "test_from" not in saved:
        # Release 0.1.0 saved it. It kept no edit of a preset, and its default `cv` would train on a sheet's test scans.
        protocol = None if saved.get("protocol") == "cv" else saved.get("protocol")
        parameters["config"] = saved | {"protocol": protocol} if existing.name in ("study", "tune") else {}
    schedules = [
        DeploymentScheduleCreate(schedule=s.schedule, active=s.active, parameters=s.parameters, slug=s.slug)
        for s in existing.schedules
    ]
    limit = existing.global_concurrency_limit
    return {
        "parameters": parameters,
        "schedules": schedules,
        "concurrency_limit": limit.limit if limit else None,
        **existing.model_dump(include={"description", "tags", "paused", "job_variables", "enforce_parameter_schema"}),
    }
