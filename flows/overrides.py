"""Lets a schedule or a single run change some of a deployment's settings and keep the others.

Prefect itself replaces a parameter whole, and all the settings of a study are one parameter.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from prefect import runtime
from prefect.client.orchestration import get_client
from pydantic import BaseModel

from bus_core.errors import public_errors
from bus_core.utils.strict import Strict

Settings = TypeVar("Settings", bound=Strict)


@public_errors()
def with_saved(name: str, given: Settings | Mapping[str, Any], kind: type[Settings]) -> Settings:
    """The flow run's parameter `name`, completed from its deployment. The run's page then shows the whole."""
    if not (isinstance(given, Mapping) and runtime.deployment.id):
        return kind.checked(given, name)
    with get_client(sync_client=True) as client:
        values = overridden(client.read_deployment(runtime.deployment.id).parameters.get(name) or {}, given, kind)
        parameters = client.read_flow_run(runtime.flow_run.id).parameters
        client.update_flow_run(runtime.flow_run.id, parameters=parameters | {name: values})
    return kind.checked(values, name)


def overridden(saved: Mapping[str, Any], given: Mapping[str, Any], kind: type[BaseModel]) -> dict[str, Any]:
    """What the user meant, from what Prefect's dialogs send.

    The dialog for a run sends its whole form, except text fields that were emptied. The dialog for a schedule sends
    the fields that were filled in, and null for those that were left at "None".
    """
    if all(name in given for name, field in kind.model_fields.items() if field.annotation is not str):
        return dict(given)
    return merged(saved, {name: value for name, value in given.items() if value is not None}, kind)


def merged(saved: Mapping[str, Any], changes: Mapping[str, Any], kind: type[BaseModel]) -> dict[str, Any]:
    """Groups of settings are merged one setting at a time. A list or a mapping is one setting.

    >>> from bus_core.config import StudyConfig
    >>> saved = {"k": 5, "fine_tuning": {"epochs": 9, "patience": 3}}
    >>> merged(saved, {"fine_tuning": {"epochs": 2}}, StudyConfig)
    {'k': 5, 'fine_tuning': {'epochs': 2, 'patience': 3}}
    """
    values = dict(saved)
    for name, value in changes.items():
        default = kind.model_fields[name].default if name in kind.model_fields else None
        if isinstance(default, BaseModel) and isinstance(value, Mapping):
            values[name] = merged(saved.get(name) or {}, value, type(default))
        else:
            values[name] = value
    return values
