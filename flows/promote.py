"""The promotion flow."""

from prefect import flow
from prefect.artifacts import create_table_artifact
from prefect.states import Completed, State

from bus_core.errors import public_errors
from bus_core.model.request import Promotion
from flows.display import deployed, log
from flows.overrides import run_settings


@flow(name="promote", validate_parameters=False)
@deployed()
def promote_flow(request: Promotion) -> State:
    """Register a study's best model, and make it the champion if it passes the gates."""
    from bus_core.model.promotion import promote

    with public_errors():  # Promotion reads MLflow alone, which holds no names.
        promoted = promote(**run_settings("request", request, Promotion))
    objection = str(promoted.objection or "")
    log(promoted.summary)
    row = {"model": promoted.uri, "version": promoted.version, "why not champion": objection}
    create_table_artifact([row], key="promotion")
    if objection:
        return Completed(name="Refused", message=f"Version {promoted.version} is not the champion: {objection}")
    return Completed(message=f"Version {promoted.version} is the champion.")
