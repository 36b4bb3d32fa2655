"""The last steps of `bus promote` and `bus adapt`: a model's folder becomes a version with an alias."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bus_core.model.card import model_card
from bus_core.model.predictor import Predictor
from bus_core.model.self_check import write_check
from bus_core.tracking.registry import Registry, VersionTags

SIMULATED = "it was trained on simulated scans. Pass --allow-demo if you mean it."


@dataclass(frozen=True)
class Registered:
    uri: str
    """For `load_model`."""
    version: str
    objection: str
    """Why it is only the challenger, if it is."""
    summary: str
    """What the command prints. Its last line is the URI."""

    def __repr__(self) -> str:
        return self.summary


@contextmanager
def new_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bus-", ignore_cleanup_errors=True) as scratch:
        (folder := Path(scratch) / "model").mkdir()
        yield folder


def register(registry: Registry, folder: Path, predictor: Predictor, tags: VersionTags) -> tuple[str, str]:
    """Add the model unless it is there already. Returns its version, and a line that says which happened."""
    manifest = predictor.manifest
    title = f"{manifest.encoder.name} with {manifest.head}"
    if version := registry.find(tags):
        return version, f"{title} is already version {version} of {registry.name}."
    write_check(predictor, folder)
    version = registry.add(folder, manifest, model_card(manifest), tags)
    return version, f"Registered {title} as version {version} of {registry.name}."


def verdict(objection: str) -> str:
    return f"It is not the champion: {objection}" if objection else "It is the champion."
