"""The promotion flow."""

from prefect import flow
from prefect.artifacts import create_table_artifact

from bus_core.model.request import Promotion


@flow(name="promote")
def promote_flow(request: Promotion) -> None:
    """Register a study's best model, and make it the champion if it passes the gates."""
    from bus_core.model.promotion import promote

    promoted = promote(request)
    row = {"model": promoted.uri, "version": promoted.version, "why not champion": promoted.objection}
    create_table_artifact([row], key="promotion")
