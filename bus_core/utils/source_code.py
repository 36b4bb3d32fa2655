"""Cache keys from source code: the code of some modules, and of all the modules that they import."""

import ast
import hashlib
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PARSER = threading.Lock()
"""In Python 3.11, `ast.parse` can fail when two threads call it at once."""

Source = tuple[str, list[str]]
"""A module's code without comments, and the names that it imports."""


class UnknownCode(Exception):
    """A module has no source file, or its file may not hold the code that runs."""


_last_absent: dict[str, float] = {}
"""For a user's module, the last time at which it was surely not yet imported."""
_running: dict[str, tuple[ModuleSpec | None, Source]] = {}
"""The source from which a user's module was imported. Reloading a module replaces its spec."""


def source_digest(modules: Iterable[str], leaving_out: Iterable[str] = ()) -> str:
    """A key for the modules and all that they import, also within functions. Comments and layout do not count.

    A library that a user's module imports counts by its version. Raises `UnknownCode` rather than give a wrong key.
    """
    queue, found = list(modules), dict.fromkeys(["bus_core", *leaving_out], "")
    for name in queue:  # The queue grows.
        package = name.partition(".")[0]
        if name in found or package in sys.stdlib_module_names:
            continue
        if is_installed(package) and (release := installed_version(package)):
            found[package] = release
        elif file := _file(name):
            found[name], imports = _our_source(name, file) if package == "bus_core" else _users_source(name, file)
            queue += [other for other in imports if package != "bus_core" or other.startswith("bus_core.")]
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:24]


@contextmanager
def watching_imports() -> Iterator[None]:
    """Remember the source of the user's modules that the block imports, so that they can be edited during a study."""
    before, start = set(sys.modules), time.time()
    yield
    for name in set(sys.modules) - before:
        _last_absent[name], package = start, name.partition(".")[0]
        with suppress(UnknownCode):
            is_users = package not in ("bus_core", *sys.stdlib_module_names) and not is_installed(package)
            if is_users and (file := _file(name)):
                _users_source(name, file)


def bare_tree(source: bytes | str) -> ast.Module:
    """The parsed code, with its docstrings emptied."""
    with _PARSER:
        tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return tree


def is_installed(package: str) -> bool:
    return package != "bus_core" and bool({"site-packages", "dist-packages"} & set((_file(package) or Path()).parts))


def installed_version(package: str) -> str:
    return " ".join(version(name) for name in sorted(_distributions().get(package, ())))


_distributions = cache(packages_distributions)


def _file(module: str) -> Path | None:
    """Where a module is, without importing it or its package."""
    if module in sys.modules:
        file = getattr(sys.modules[module], "__dict__", {}).get("__file__")
        return Path(file) if file else None
    package, *inside = module.split(".")
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
    if not (spec and inside):
        return Path(spec.origin) if spec and spec.origin and spec.has_location else None
    places = [Path(folder, *inside) for folder in spec.submodule_search_locations or ()]
    return next((f for place in places for f in (place / "__init__.py", place.with_suffix(".py")) if f.is_file()), None)


def _users_source(name: str, file: Path) -> Source:
    """The code that runs or, for a module that is not yet imported, the code that would run."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if name in _running and _running[name][0] is spec:
        return _running[name][1]
    if name not in sys.modules:
        _last_absent[name] = time.time()
    try:
        content, status = file.read_bytes(), file.stat()
        # Python reuses its bytecode after an edit that keeps the file's size and the second of its last change.
        is_stale = SourceFileLoader(name, str(file)).get_code(name) != compile(content, file, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError) as error:
        raise UnknownCode(name) from error
    if is_stale or max(status.st_ctime, status.st_mtime) > (_last_absent.get(name) or _process_start()):
        raise UnknownCode(name)
    source = _parse(name, file, content)
    if spec:
        _running[name] = spec, source
    return source


@cache
def _our_source(name: str, file: Path) -> Source:
    return _parse(name, file, file.read_bytes())


def _parse(name: str, file: Path, content: bytes) -> Source:
    tree, package = bare_tree(content), name if file.stem == "__init__" else name.rpartition(".")[0]
    imports = [name.rpartition(".")[0]]  # Its package is imported first.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import that fails in any case.
                module = resolve_name("." * node.level + (node.module or ""), package)
                imports += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return ast.unparse(tree), list(filter(None, imports))


@cache
def _process_start() -> float:
    import psutil

    start = psutil.Process().create_time()
    if sys.platform == "linux":  # There, psutil rounds the time of booting down to a second.
        start += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return start
