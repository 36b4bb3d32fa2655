"""A caution is stored and tested as a code with values. It becomes a sentence only when it is shown."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, Literal, ParamSpec

from pydantic_core import to_jsonable_python

from bus_core.utils.strict import Strict

Severity = Literal["alert", "limit"]
"""An `alert` changes the meaning of the results, and is shown before them. A `limit` is shown after them."""

Values = ParamSpec("Values")
_WORDING: dict[str, Callable[..., str]] = {}


class Caution(Strict):
    """What a reader must know before trusting a figure. Cautions are published, so they name no file or patient."""

    code: str
    severity: Severity
    values: dict[str, Any]
    """Numbers, texts and lists of them."""

    def __str__(self) -> str:
        return _WORDING[self.code](**self.values)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def is_a(self, *kinds: Callable[..., "Caution"]) -> bool:
        return self.code in {kind.__name__ for kind in kinds}


def caution(severity: Severity) -> Callable[[Callable[Values, str]], Callable[Values, Caution]]:
    """Declare a kind of caution by the function that words it. Calling the result gives a `Caution`.

    The function's name is the code, and its arguments are the values. Both are stored, so neither may be renamed.

    >>> @caution("limit")
    ... def few_scans(scans: int) -> str:
    ...     return f"There are only {scans} scans."
    >>> few_scans(3).values, few_scans(3).is_a(few_scans), str(few_scans(3))
    ({'scans': 3}, True, 'There are only 3 scans.')
    """

    def declare(wording: Callable[Values, str]) -> Callable[Values, Caution]:
        assert wording.__name__ not in _WORDING, "two kinds of caution have one code"
        _WORDING[wording.__name__] = wording

        @wraps(wording)
        def make(*args: Values.args, **kwargs: Values.kwargs) -> Caution:
            values = signature(wording).bind(*args, **kwargs).arguments
            return Caution(code=wording.__name__, severity=severity, values=to_jsonable_python(values))

        return make

    return declare


@caution("alert")
def sentence(text: str) -> str:
    """A caution of format 1 or 2, which stored the finished sentence."""
    return text
