"""The promotion flow."""

from prefect import flow
from prefect.artifacts import create_table_artifact

from bus_core.errors import public_errors
from bus_core.model.request import Promotion
from flows.display import showing_only_public
from flows.overrides import with_saved


@flow(name="promote", validate_parameters=False)
@showing_only_public()
def promote_flow(request: Promotion) -> None:
    """Register a study's best model, and make it the champion if it passes the gates."""
    from bus_core.model.promotion import promote

    with public_errors():  # Promotion reads MLflow alone, which holds no names.
        promoted = promote(**with_saved("request", request, Promotion).model_dump())
    row = {"model": promoted.uri, "version": promoted.version, "why not champion": promoted.objection}
    create_table_artifact([row], key="promotion")
