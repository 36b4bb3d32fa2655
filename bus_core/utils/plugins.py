"""Finds a user's own class by its name, `package.module:Class`, and gives it a cache key."""

import importlib
import re
import sys
import time
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path

from bus_core.errors import BusError
from bus_core.utils.source_code import source_digest

_NAME = re.compile(r"(?!(?i:timm|table|column):|[A-Za-z]:\w+\.\w+$)[^\W\d]\w*(\.\w+)*:[^\W\d][\w.<>]*(#[0-9a-f]+)?")
_given: dict[str, type] = {}
"""The classes that cannot be imported, by the names that this process gave them."""
_imported_after: dict[str, float] = {}
"""When a module was last known not to be imported yet. Any other module may be as old as this process."""
_ONCE = "once:"


def is_plugin(text: str) -> bool:
    """Whether `text` names a class.

    >>> [is_plugin(text) for text in ("my_heads:Gat", "gcn", "timm:resnet50", "C:/weights.pth")]
    [True, False, False, False]
    """
    return bool(_NAME.fullmatch(text))


def is_importable(text: str) -> bool:
    """Whether another process can find the class. It cannot find one from a notebook, a script or a function."""
    return "#" not in text and not text.startswith("__main__:")


def short_name(text: str) -> str:
    """The class's own name.

    >>> short_name("sklearn.svm:SVC")
    'SVC'
    """
    return re.split("[:.]", text.partition("#")[0])[-1]


def name_of(cls: type) -> str:
    """The name by which `load_class` finds `cls`: the shortest that imports it, as in `sklearn.svm:SVC`.

    A class that cannot be imported is remembered in this process, under a name that ends in `#` and a random number.
    """
    packages = cls.__module__.split(".")
    for module in (".".join(packages[:count]) for count in range(1, len(packages) + 1)):
        if module != "__main__" and _attribute(sys.modules.get(module), cls.__qualname__) is cls:
            return f"{module}:{cls.__qualname__}"
    module = re.sub(r"[^\w.]|^(?=\d)", "_", cls.__module__)
    name = next((name for name in _given if _given[name] is cls), f"{module}:{cls.__qualname__}#{uuid.uuid4().hex[:8]}")
    _given[name] = cls
    return name


def class_key(cls: type) -> str:
    """A cache key for the code of a class: the `source_digest` of its module and of its bases' modules.

    If those files may not hold the code that runs, as for a notebook's class or a module that was saved after its
    import, every call gives a new key, so no result is reused.
    """
    import psutil

    if all(is_importable(name_of(base)) for base in cls.__mro__):
        with suppress(SyntaxError, ValueError):
            key, files = source_digest(base.__module__ for base in cls.__mro__)
            _imported_after.update(dict.fromkeys(files.keys() - sys.modules.keys(), time.time()))
            start = psutil.Process().create_time()
            running = [name for name in files if name in sys.modules and not name.startswith("bus_core.")]
            is_current = all(files[name].stat().st_ctime < _imported_after.get(name, start) for name in running)
            if is_current and hasattr(sys.modules[cls.__module__], "__file__"):
                return f"{cls.__qualname__}:{key}"
    return f"{_ONCE}{uuid.uuid4().hex}"


def has_key(cls: type, key: str) -> bool:
    """Whether results of `cls` may be stored under `key`, which begins with an earlier answer of `class_key`."""
    return key.startswith((_ONCE, class_key(cls)))


def load_class(text: str) -> type:
    """The class that `text` names, from an installed package or from the working folder."""
    if text in _given:
        return _given[text]
    if not is_plugin(text):
        raise BusError(f"{text!r} does not name a class. Write `package.module:Class`.")
    module_name, _, name = text.partition(":")
    if "#" in name:
        raise BusError(
            f"The class {short_name(text)} was defined in a notebook, a script or a function of another process. "
            "Put it in a module, and name it as `module:Class`."
        )
    if module_name not in sys.modules and not module_name.startswith("bus_core."):
        # Last on the path, so that a file of the user's never replaces a library.
        if (folder := str(Path.cwd())) not in sys.path:
            sys.path.append(folder)
        importlib.invalidate_caches()
    before, now = set(sys.modules), time.time()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise BusError(_import_fault(module_name, name, error)) from error
    _imported_after.update(dict.fromkeys(set(sys.modules) - before, now))
    found = _attribute(module, name)
    if not isinstance(found, type):
        place = getattr(module, "__file__", None) or module_name
        raise BusError(f"{place} has no class {name}. Check its spelling, with its capital letters.")
    return found


@contextmanager
def naming_faults(text: str, advice: str = "") -> Iterator[None]:
    """Turn an exception in the code of the class `text` into a `BusError` that says where it happened."""
    try:
        yield
    except BusError:
        raise
    except Exception as error:
        module = load_class(text).__module__
        frames = traceback.walk_tb(error.__traceback__)
        places = [
            f" in {f.f_code.co_name}, line {line}," for f, line in frames if f.f_globals.get("__name__") == module
        ]
        fault = " ".join(str(error).split()).rstrip(".")
        raise BusError(
            f"{short_name(text)} failed{''.join(places[-1:])} with {type(error).__name__}: {fault}. "
            f"Check its code and its settings.{advice}"
        ) from error


def _attribute(owner: object, path: str) -> object:
    return reduce(lambda found, name: getattr(found, name, None), path.split("."), owner)


def _import_fault(module: str, name: str, error: BaseException) -> str:
    if not (isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")):
        return f"Importing {module} failed with {type(error).__name__}: {error}. Mend that module."
    if module.endswith(".py"):
        return f"There is no module {module}. Leave out the ending: `{module.removesuffix('.py')}:{name}`."
    return f"There is no module {module}. Install it, or work in the folder that holds {module.replace('.', '/')}.py."
