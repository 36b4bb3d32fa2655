"""Cache keys from source code: the files of some modules, and of all the modules that they import."""

import ast
import hashlib
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PARSER = threading.Lock()
"""In Python 3.11, `ast.parse` can fail when two threads call it at once."""
_distributions = cache(packages_distributions)


def source_digest(modules: Iterable[str], leaving_out: Iterable[str] = ()) -> tuple[str, dict[str, Path]]:
    """A key for the modules and all that they import, also within functions, and the file of each such module.

    Comments and layout do not count. A library that a user's module imports counts by its version.
    """
    queue, code, files = list(modules), dict.fromkeys(["bus_core", *leaving_out], ""), {}
    for name in queue:  # The queue grows.
        package = name.partition(".")[0]
        if name in code or package in sys.stdlib_module_names or not (file := _file(name)):
            continue
        is_library = package != "bus_core" and {"site-packages", "dist-packages"} & set(file.parts)
        if is_library and package in _distributions():
            code[package] = " ".join(map(version, sorted(_distributions()[package])))
        else:
            files[name], parent = file, name if file.stem == "__init__" else name.rpartition(".")[0]
            code[name], imports = _parse(file.read_bytes(), parent)
            queue += [other for other in imports if package != "bus_core" or other.startswith("bus_core.")]
    return hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()[:24], files


def bare_tree(source: bytes | str) -> ast.Module:
    """The parsed code, with its docstrings emptied."""
    with _PARSER:
        tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return tree


def _file(module: str) -> Path | None:
    """Where a module is, without importing it or its package."""
    package, *inside = module.split(".")
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
    if not (spec and inside):
        return Path(spec.origin) if spec and spec.origin and spec.has_location else None
    places = [Path(folder, *inside) for folder in spec.submodule_search_locations or ()]
    return next((f for place in places for f in (place / "__init__.py", place.with_suffix(".py")) if f.is_file()), None)


@lru_cache(maxsize=1000)
def _parse(source: bytes, package: str) -> tuple[str, list[str]]:
    """A module's code without comments, and the names that it imports. Its package is imported first."""
    tree, imports = bare_tree(source), [package]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import that fails in any case.
                module = resolve_name("." * node.level + (node.module or ""), package)
                imports += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return ast.unparse(tree), list(filter(None, imports))
