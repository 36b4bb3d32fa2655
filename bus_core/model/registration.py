"""A model becomes a version with a card and an alias: the last step of `bus promote` and `bus adapt`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bus_core import cautions
from bus_core.formats.model import VersionTags
from bus_core.formats.model_files import ModelFiles
from bus_core.model.card import model_card
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.inference.self_check import make_check
from bus_core.model.request import Registration
from bus_core.tracking.registry import Registry

Gates = Callable[[str], Iterator[str]]
"""From the number of a version to the objections against it. Each completes "It is not the champion: ..."."""
SIMULATED = "it was trained on simulated scans. Pass --allow-demo if you mean it."


@dataclass(frozen=True)
class Registered:
    uri: str
    """For `load_model`."""
    version: str
    objection: str
    """Why the version is only the challenger, and "" if it is the champion."""
    summary: str
    """What the command prints. Its last line is the URI."""


def register(
    registry: Registry,
    request: Registration,
    files: ModelFiles,
    model: Ensemble,
    tags: VersionTags,
    gates: Gates,
    details: Iterable[str],
) -> Registered:
    """Add `files`, which `model` was made from, unless they are there already. `details` are lines for the summary."""
    title, name = f"{tags.encoder} with {tags.head}", registry.name
    with registry.tracker.explaining(), registry.locked():
        if version := registry.find(tags):
            headline = f"{title} is already version {version} of {name}."
        else:
            with tempfile.TemporaryDirectory(prefix="bus-", ignore_cleanup_errors=True) as scratch:
                replace(files, check=make_check(model)).write(folder := Path(scratch, "model"))
                version = registry.add(folder, model_card(model), tags, model.encoder.columns, model.outputs)
            headline = f"Registered {title} as version {version} of {name}."
        objection = ""
        if not request.force and version != registry.champion():
            objection = SIMULATED if tags.simulated and not request.allow_demo else next(gates(version), "")
        alias = registry.place(version, objection)
    uri = f"models:/{name}/{version}" if tags.parent else f"models:/{name}@{alias}"
    verdict = f"It is not the champion: {objection}" if objection else "It is the champion."
    kinds = cautions.model
    printed = kinds.scans_counted_as_patients, kinds.no_training_record, kinds.positives_without_verdict
    notes = [str(note) for note in model.measured.cautions if note.is_a(*printed)]
    return Registered(uri, version, objection, "\n".join([headline, *details, *notes, verdict, uri]))
