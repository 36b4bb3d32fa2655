"""The flows as deployments, to launch and schedule from the Prefect UI."""

from prefect import serve
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import Flow
from prefect.types.entrypoint import EntrypointType

from bus_core.config import StudyConfig
from flows.promote import promote_flow
from flows.report import report_flow
from flows.server import await_api
from flows.study import study_flow, tune_flow


def serve_deployments(presets: list[StudyConfig]) -> None:
    """One run at a time: each uses all the cores."""
    await_api()
    deployments = [
        _deployment(study_flow, "study", config=StudyConfig().model_dump(mode="json")),
        _deployment(tune_flow, "tune", config=StudyConfig().model_dump(mode="json")),
        _deployment(report_flow, "report"),
        _deployment(promote_flow, "promote"),
        *(_deployment(study_flow, preset.name, config=preset.model_dump(mode="json")) for preset in presets),
    ]
    serve(*deployments, limit=1, pause_on_shutdown=False, print_starting_message=False)


def _deployment(flow: Flow, name: str, **parameters: object) -> RunnerDeployment:
    """Serving replaces a deployment whole, so the schedules and parameters that users gave it are carried over."""
    schedules = []
    with get_client(sync_client=True) as client:
        try:
            existing = client.read_deployment_by_name(f"{flow.name}/{name}")
        except ObjectNotFound:
            pass
        else:
            if name == flow.name:  # The studies that ship keep to their files.
                parameters = existing.parameters or parameters
            schedules = [
                DeploymentScheduleCreate(schedule=s.schedule, active=s.active, parameters=s.parameters, slug=s.slug)
                for s in existing.schedules
            ]
    return RunnerDeployment.from_flow(
        flow, name, parameters=parameters, schedules=schedules, entrypoint_type=EntrypointType.MODULE_PATH
    )
