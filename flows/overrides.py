"""Turns what a form, a schedule or a request has sent into a flow run's settings.

Prefect replaces a parameter whole, and fills in a missing parameter from the deployment. Its forms leave out an empty
text, so only a text inside a parameter can be emptied. Each flow therefore has its texts in one parameter.
"""

from collections.abc import Mapping
from typing import Any

from prefect import runtime
from prefect.client.orchestration import get_client
from pydantic import BaseModel


def run_settings(parameter: str, given: BaseModel | Mapping[str, Any], form: type[BaseModel]) -> dict[str, Any]:
    """A parameter of the present flow run, completed from its deployment. The run's page then shows the result."""
    if isinstance(given, BaseModel):
        return given.model_dump(exclude_unset=True)
    if not runtime.deployment.id:
        return _stripped(given)
    with get_client(sync_client=True) as client:
        saved = client.read_deployment(runtime.deployment.id).parameters.get(parameter) or {}
        flow_run = client.read_flow_run(runtime.flow_run.id)
        values = _stripped(overridden(saved, given, form, flow_run.auto_scheduled))
        client.update_flow_run(flow_run.id, parameters=flow_run.parameters | {parameter: values})
    return values


def overridden(
    saved: Mapping[str, Any], given: Mapping[str, Any], form: type[BaseModel], scheduled: bool = False
) -> dict[str, Any]:
    """What the user meant, from what Prefect's dialogs send.

    The dialog for a run sends every field except the texts that were emptied. The dialog for a schedule sends the
    fields that were filled in, and null for the fields that were left at "None".
    """
    if not scheduled and all(name in given for name, field in form.model_fields.items() if field.annotation is not str):
        return dict(given)
    return merged(saved, _without_nulls(given), form)


def merged(saved: Mapping[str, Any], changes: Mapping[str, Any], form: type[BaseModel]) -> dict[str, Any]:
    """Groups of settings are merged one setting at a time. A list or a mapping is one setting.

    >>> from bus_core.config import StudyConfig
    >>> saved = {"k": 5, "fine_tuning": {"epochs": 9, "patience": 3}}
    >>> merged(saved, {"fine_tuning": {"epochs": 2}}, StudyConfig)
    {'k': 5, 'fine_tuning': {'epochs': 2, 'patience': 3}}
    """
    values = {**saved, **changes}
    for name, field in form.model_fields.items():
        if isinstance(field.default, BaseModel) and isinstance(changes.get(name), Mapping):
            values[name] = merged(saved.get(name) or {}, changes[name], type(field.default))
    return values


def _without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """
    >>> _without_nulls({"k": None, "fine_tuning": {"epochs": 2, "patience": None}})
    {'fine_tuning': {'epochs': 2}}
    """
    given = {name: value for name, value in values.items() if value is not None}
    return {name: _without_nulls(value) if isinstance(value, Mapping) else value for name, value in given.items()}


def _stripped(value: Any) -> Any:
    """Without white space around any text. In a form, Enter or a pasted path adds a line break that is hard to see."""
    if isinstance(value, Mapping):
        return {name: _stripped(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_stripped(item) for item in value]
    return value.strip() if isinstance(value, str) else value
