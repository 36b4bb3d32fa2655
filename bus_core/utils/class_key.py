"""A cache key for a user's class.

It is made from the code in memory, which is what will run: a notebook's class has no file, and a module's file may
have been edited since its import.
"""

import dis
import hashlib
import importlib
import inspect
import logging
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.metadata import packages_distributions, version
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_run_time_state: dict[int, object] = {}
"""Containers that were empty when first met, and that the code adds to, such as caches and logs."""
_ADDING = ("add", "append", "extend", "insert", "setdefault", "update")


def class_key(cls: type) -> str:
    """Changes with the code of `cls` and of its bases, and with the functions, classes and constants that they use.

    An installed library counts by its version. Comments, docstrings and unused code do not count.
    """
    return hashlib.sha256(repr(_Describer().describe(cls)).encode()).hexdigest()[:24]


class _Describer:
    """Turns a value into nested lists of text that are equal in every process."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[int, object]] = {}

    def describe(self, value: Any) -> object:
        if value is None or isinstance(value, str | bytes | int | float):
            return repr(value)
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, ModuleType):
            return (library := _library(value.__name__)) and (value.__name__, library)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._data(value)

    def _class(self, cls: type) -> object:
        if library := _library(cls.__module__):
            return cls.__module__, cls.__qualname__, library
        members = {
            name: member
            for name, member in vars(cls).items()
            if (isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")))
            and not _is_generated(name, member)
        }
        for member in members.values():
            if isinstance(function := getattr(member, "__func__", member), FunctionType):
                _note_run_time_state(function, [cls])
        defaults = {name: field.default for name, field in vars(cls).get("__pydantic_fields__", {}).items()}
        return cls.__name__, self.describe((cls.__bases__, *members.items(), *defaults.items()))

    def _function(self, function: FunctionType) -> object:
        if library := _library(function.__globals__.get("__name__", "")):
            # A library's decorator may wrap the user's function.
            return function.__qualname__, library, self.describe(getattr(function, "__wrapped__", None))
        codes = list(_with_inner(function.__code__))
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        written = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
        read = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used = [function.__globals__.get(name) for name in dict.fromkeys(read) if name not in written]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                used.append(cell.cell_contents)
        used += _imported(steps, function.__globals__.get("__package__"))
        for module in used:  # The list grows, so submodules are reached too.
            if isinstance(module, ModuleType) and not _library(module.__name__):
                members = vars(module)
                wanted = [name for name in members if name[:2] != "__"] if "getattr" in names else names
                used += [members[n] for n in wanted if n in members and all(members[n] is not old for old in used)]
        _note_run_time_state(function, used)
        code = [(step.opname, step.argval) for step in steps if step.opname != "NOP"]
        signatures = [(code.co_varnames, code.co_argcount) for code in codes]
        constants = [value for code in codes for value in code.co_consts if isinstance(value, tuple)]
        defaults = function.__defaults__, function.__kwdefaults__
        return self.describe((*code, *signatures, *constants, *defaults, *used))

    def _data(self, value: Any) -> object:
        if isinstance(value, CodeType):
            return value.co_name
        if isinstance(value, list | dict | set):
            if not value or id(value) in _run_time_state:
                return []
            if not isinstance(value, dict):
                return self.describe(frozenset(value) if isinstance(value, set) else tuple(value))
        if isinstance(value, Mapping):
            return self.describe(tuple(value.items()))
        for kind, parts in _WRAPPERS.items():
            if isinstance(value, kind):
                return self.describe(tuple(getattr(value, part) for part in parts))
        return self.describe(type(value)), self.describe(_content(value))


_WRAPPERS = {
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
}


def _note_run_time_state(function: FunctionType, owners: list[Any]) -> None:
    """Remember the empty containers that the function adds to: its variables, or attributes of `owners`."""
    steps = [step for code in _with_inner(function.__code__) for step in dis.get_instructions(code)]
    names = {step.argval for step, following in pairwise(steps) if following.argval in _ADDING}
    assigned = {_start(step) for step in steps if step.opname == "STORE_SUBSCR"}  # Where `X[key] = ...` begins.
    names |= {step.argval for step in steps if _start(step) in assigned}
    variables = function.__globals__.copy()
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    for name in (name for name in names if isinstance(name, str)):
        for value in (variables.get(name), *(inspect.getattr_static(owner, name, None) for owner in owners)):
            if isinstance(value, list | dict | set) and not value:
                _run_time_state[id(value)] = value


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _content(value: Any) -> object:
    if inspect.getattr_static(value, "__wrapped__", None):
        return value.__wrapped__
    if hasattr(type(value), "state_dict"):
        return _shown(value), tuple(value.state_dict().items())
    if hasattr(type(value), "tolist") or hasattr(type(value), "to_numpy"):
        array = value if hasattr(value, "tolist") else value.to_numpy()
        return hashlib.sha256(repr(array.tolist()).encode()).hexdigest()
    if hasattr(value, "__dict__") and not _library(type(value).__module__):
        return tuple(vars(value).items())
    return _shown(value)


def _shown(value: Any) -> object:
    """An object's text, and the user's code within it: a pipeline of a library shows only the names of its steps."""
    own = _own_code_in(getattr(value, "__dict__", {}), {id(value)})
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)), tuple(own)


def _own_code_in(value: Any, seen: set[int], depth: int = 8) -> Iterator[object]:
    if id(value) in seen or not depth or isinstance(value, ModuleType | logging.Logger):
        return
    seen.add(id(value))
    is_code = isinstance(value, type | FunctionType)
    if isinstance(value, tuple(_WRAPPERS)) or not _library((value if is_code else type(value)).__module__ or ""):
        yield value
    elif not is_code:
        holder = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", {})
        for item in list(holder.values() if isinstance(holder, dict) else holder):
            yield from _own_code_in(item, seen, depth - 1)


def _is_generated(name: str, member: object) -> bool:
    """PyTorch Geometric adds methods to a layer's class when the first layer is made."""
    if name in ("propagate", "collect", "edge_updater", "edge_collect"):
        return str(getattr(member, "__module__", "")).endswith(("_propagate", "_edge_updater"))
    return name in ("_orig_propagate", "_jinja_propagate", "_orig_edge_updater", "_jinja_edge_updater")


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _imported(steps: list[dis.Instruction], package: str | None) -> Iterator[ModuleType]:
    """The modules that a function imports when it runs."""
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):  # The function may not need it.
                yield importlib.__import__(step.argval, {"__package__": package}, {}, wanted.argval or (), level.argval)


def _library(module: str) -> str:
    """The name and version of the installed library that holds a module; "" for the user's own code."""
    name = module.partition(".")[0]
    top = sys.modules.get(name)
    place = Path(getattr(top, "__file__", None) or next(iter(getattr(top, "__path__", ())), ""))
    if name == "bus_core" or {"site-packages", "dist-packages"} & set(place.parts):
        release = getattr(top, "__version__", "") or _installed_version(name)
        return f"{name} {release}" if release and name != "__main__" else ""
    is_python = name in sys.builtin_module_names or place.is_relative_to(sysconfig.get_path("stdlib"))
    return "python" if is_python and name != "__main__" else ""


@cache
def _installed_version(package: str) -> str:
    return " ".join(version(name) for name in sorted(_distributions().get(package, ())))


_distributions = cache(packages_distributions)
