"""scikit-learn estimators as plain data, which a study file, a cache key and a stored model can hold.

An estimator inside another is written as {"class": "package.module:Class", "settings": {...}}.
"""

import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bus_core.errors import BusError
from bus_core.utils.plugins import load_class, name_of, short_name


def estimator_settings(estimator: Any) -> dict[str, Any]:
    """The arguments of an estimator that differ from their defaults, as plain data.

    >>> from sklearn.svm import SVC
    >>> estimator_settings(SVC(C=10))
    {'C': 10}
    """
    cls = type(estimator)
    defaults = {name: repr(argument.default) for name, argument in inspect.signature(cls).parameters.items()}
    if "kwargs" in defaults:  # XGBoost's signature leaves most defaults to a base class.
        with suppress(TypeError):
            defaults |= {name: repr(value) for name, value in cls().get_params(deep=False).items()}
    given = estimator.get_params(deep=False).items()
    return {name: to_plain(value) for name, value in given if repr(value) != defaults.get(name, "None")}


def to_plain(value: Any) -> Any:
    """`value` as text, finite numbers, lists and dictionaries."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        return {"class": name_of(type(value)), "settings": estimator_settings(value)}
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_plain(item) for item in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise BusError(
        f"The setting {value!r} cannot be stored: it is not text, a finite number, a list or an estimator. "
        "Write a subclass that sets it, and name that class as the head."
    )


def classes_in(value: Any) -> Iterator[str]:
    """The names of all estimators within plain data."""
    if _is_estimator(value):
        yield value["class"]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from classes_in(item)


def build_estimator(name: str, settings: dict[str, Any]) -> Any:
    """The class `name` with plain `settings`. As in scikit-learn, `step__setting` reaches an inner estimator."""
    cls = load_class(name)
    # Stored settings must not be a way to call any other class.
    if not (hasattr(cls, "fit") or hasattr(cls, "get_params")):
        raise BusError(f"{name} is not a scikit-learn estimator. Name a class that has `fit`.")
    arguments = inspect.signature(cls).parameters
    values = {key: _from_plain(value) for key, value in settings.items()}
    for key, value in values.items():
        if key in arguments and isinstance(arguments[key].default, tuple) and isinstance(value, list):
            values[key] = tuple(value)
    try:
        estimator = cls(**{key: value for key, value in values.items() if "__" not in key})
        if inner := {key: value for key, value in values.items() if "__" in key}:
            estimator.set_params(**inner)
        if hasattr(cls, "_parameter_constraints"):  # Else a wrong value would only show after the encoders' training.
            estimator._validate_params()
    except (TypeError, ValueError) as error:
        fault = " ".join(str(error).split()).rstrip(".")
        raise BusError(f"{short_name(name)} refuses its settings: {fault}. It has: {', '.join(arguments)}.") from None
    return estimator


def _is_estimator(value: Any) -> bool:
    return isinstance(value, dict) and "class" in value and value.keys() <= {"class", "settings"}


def _from_plain(value: Any) -> Any:
    if _is_estimator(value):
        return build_estimator(value["class"], value.get("settings", {}))
    if isinstance(value, dict):  # The keys of `class_weight` are labels.
        return {int(key) if key.isdecimal() else key: _from_plain(item) for key, item in value.items()}
    return [_from_plain(item) for item in value] if isinstance(value, list) else value
