"""Makes a command's options from a pydantic model, which also serves study files, Python and Prefect's forms."""

import functools
import inspect
import shlex
from collections.abc import Callable, Collection
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cyclopts import Group, Parameter
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from bus_core.config import ClinicalOptions, DataOptions, listed
from bus_core.errors import BusError

Command = Callable[..., None]

SINGULAR = {"encoders", "heads", "columns", "labels", "subgroups", "masks", "values"}
"""The option of each of these fields has no `s`, because it is repeated: `--head gcn --head knn`."""
FORMS = {
    "columns": "OURS=YOURS",
    "labels": "YOURS=OURS",
    "values": "NAME=VALUE",
    "classes": "A,B[,C...]",
    "seed": "N[,N...]",
    "sweep": "NAME=SHARES",
    "box": "X0,Y0,X1,Y1",
    "test_from": "YYYY-MM-DD",
}
GROUPS = {DataOptions: Group("Reading the data", sort_key=1), ClinicalOptions: Group("Clinical results", sort_key=2)}


def options_of(model: type[BaseModel], hide: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command an option for each field of `model`. Its `**options` receives those that the user set.

    A field's docstring is the option's help. Nested settings get no option: they are written in a study file.
    """
    fields = {name: field for name, field in model.model_fields.items() if _typed_as(field.annotation)}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(*arguments: Any, **given: Any) -> None:
            read = {name: _read(name, fields[name], value) for name, value in given.items() if name in fields}
            command(*arguments, **given | read)

        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        added = [_parameter(model, name, field, name not in hide) for name, field in fields.items()]
        first = [p for p in own if p.kind != p.KEYWORD_ONLY or p.default is p.empty]
        parameters = [*first, *added, *(p for p in own if p not in first)]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return with_options

    return decorate


def _parameter(model: type[BaseModel], name: str, field: FieldInfo, show: bool) -> inspect.Parameter:
    groups = [group for base, group in GROUPS.items() if issubclass(model, base) and name in base.model_fields]
    default = ",".join(field.default) if isinstance(field.default, list | tuple) else field.default
    has_default = not field.is_required() and default not in (None, "", {}) and default is not False
    option = Parameter(
        name=_spelled(name),
        help=field.description,
        metavar=FORMS.get(name),
        show_default=str(default) if has_default else False,
        group=groups or "Parameters",
        show=show,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.is_required() else None,
        annotation=Annotated[_typed_as(field.annotation) | None, option],
    )


def _spelled(name: str) -> str:
    return "--" + (name.removesuffix("s") if name in SINGULAR else name).replace("_", "-")


def _typed_as(annotation: Any) -> Any:
    """The type that the command line reads for a field, or None for nested settings. The model checks the value."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _typed_as(next(kind for kind in inner if kind is not NoneType))
    if origin in (list, tuple, dict):
        return list[str] if origin is not dict or _typed_as(inner[1]) else None
    if origin is Literal or annotation in (bool, int, float):
        return annotation
    return None if isinstance(annotation, type) and issubclass(annotation, BaseModel) else str


def _read(name: str, field: FieldInfo, value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return _pairs(name, value) if get_origin(field.annotation) is dict else listed(*value)


def _pairs(name: str, values: list[str]) -> dict[str, str]:
    """Commas separate pairs, unless that leaves a piece without its = sign."""
    pairs = {}
    for value in values:
        if "=" not in value:
            raise BusError(f"{_spelled(name)} takes {FORMS[name]}, with = between the two, not {value!r}.")
        pieces = value.split(",")
        for pair in pieces if all("=" in piece for piece in pieces) else [value]:
            left, _, right = pair.partition("=")
            pairs[left.strip()] = right.strip()
    return pairs


def command_line(words: list[str]) -> str:
    """The command without the report's folder, which has no bearing on the results."""
    kept = [
        word
        for word, before in zip(words, ["", *words], strict=False)
        if word.split("=")[0] != "--out" and before != "--out"
    ]
    return shlex.join(["bus", *kept])
