"""What a result depends on besides its data: code, libraries and files of weights."""

import ast
import hashlib
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path

from bus_core import __version__
from bus_core.cache.files import cached_json, digest, file_signature
from bus_core.utils.source_code import bare_tree, source_digest

PACKAGE = Path(__file__).parents[1]
NUMERIC_LIBRARIES = ("torch", "timm", "torch-geometric", "scikit-learn", "scikit-image", "optuna")
_IMPORTED = time.time()


@cache
def code_digest(*stages: str) -> str:
    """A key that changes with the code of these folders or files of the package, but not with comments or layout."""
    files = {
        stage: sorted(PACKAGE.glob(f"{stage}/**/*.py" if (PACKAGE / stage).is_dir() else stage)) for stage in stages
    }
    if unmatched := [stage for stage in stages if not files[stage]]:
        raise FileNotFoundError(f"No source file matches {unmatched[0]}, so a cache key would leave out its code.")
    return digest([bare_code(file) for stage in stages for file in files[stage]])


@cache
def bare_code(file: Path) -> str:
    """A file's code without comments and docstrings."""
    source = file.read_text(encoding="utf-8")
    return str(cached_json("digests", [sys.version, source], lambda: ast.unparse(bare_tree(source))))


def imported_code_digest(modules: list[str], leaving_out: list[str]) -> str:
    """The `source_digest` of some of our modules. It is remembered, since parsing them would slow every command."""
    key = [sys.version, _sources(), modules, leaving_out]
    return str(cached_json("digests", key, lambda: source_digest(modules, leaving_out)[0]))


def file_digest(file: Path) -> str:
    """The SHA-256 of a large file, remembered until the file changes."""

    def compute() -> str:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    return cached_json("digests", file_signature(file.resolve()), compute)


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in NUMERIC_LIBRARIES}


@cache
def software_key() -> str:
    """A key for all of our code and templates, and the libraries that compute results. Parsing would take a second."""
    return digest(_sources(), library_versions())


def _sources() -> list[str]:
    files = sorted([*PACKAGE.glob("**/*.py"), *PACKAGE.glob("*/templates/*")])
    return [file.read_text(encoding="utf-8") for file in files]


def changed_since_import() -> bool:
    """Whether the code on disk, from which keys are made, may differ from the code that runs."""
    statuses = (file.stat() for file in PACKAGE.glob("**/*.py"))
    return any((status.st_mtime if os.name == "nt" else status.st_ctime) > _IMPORTED for status in statuses)


@cache
def code_version() -> str:
    """The release and, in a checkout, the commit, marked `-dirty` if files differ from it."""
    if not ((PACKAGE.parent / ".git").exists() and shutil.which("git")):
        return __version__
    command = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(command, cwd=PACKAGE, capture_output=True, text=True, check=False).stdout.strip()
    return f"{__version__}+{commit}" if commit else __version__
