"""The base of every typed setting."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from bus_core.errors import BusError


class Strict(BaseModel):
    """Settings that refuse unknown keys, so a typing mistake never passes for a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Any, where: str) -> Self:
        """Validate `values`, and put the first fault into one line that starts with `where`."""
        try:
            return cls.model_validate(values, context=where)
        except ValidationError as error:
            raise explained(error, where) from None


def explained(error: ValidationError, where: str) -> BusError:
    # A choice of types fails once for each type; the deepest fault is the one that was meant.
    fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
    key = ".".join(str(step) for step in fault["loc"] if "[" not in str(step))
    if fault["type"] == "extra_forbidden":
        return BusError(f"{where}: `{key}` is not a setting. Check its spelling.", public=True)
    received = "" if fault["type"] == "missing" else f" (got {fault['input']!r})"
    rule = fault["msg"].removeprefix("Value error, ")
    return BusError(f"{where}: {f'`{key}`: ' if key else ''}{rule}{received}.", public=True)
