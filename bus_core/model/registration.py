"""A model becomes a version with a card and an alias: the last step of `bus promote` and `bus adapt`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bus_core import cautions
from bus_core.formats.model import VersionTags
from bus_core.formats.model_files import ModelFiles
from bus_core.heads.catalogue import head_kind
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.inference.self_check import make_check
from bus_core.model.request import Registration
from bus_core.tracking.registry import Registry
from bus_core.utils.plugins import is_plugin
from bus_core.utils.text import count, markdown_text, series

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
    printed = cautions.model.scans_counted_as_patients, cautions.model.no_training_record
    notes = [str(note) for note in model.measured.cautions if note.is_a(*printed)]
    return Registered(uri, version, objection, "\n".join([headline, *details, *notes, verdict, uri]))


def model_card(model: Ensemble) -> str:
    """The card, in Markdown."""
    manifest, encoder, study, measured = model.manifest, model.encoder, model.manifest.study, model.measured
    negative, positive = manifest.classes
    inputs = ["the scan", "its mask"] if encoder.needs_mask else ["the scan"]
    task = (
        f"It gives the probability that a B-mode {manifest.organ} scan is {positive} and not {negative}, from "
        f"{series([*inputs, *encoder.columns])}. The encoder is {encoder.describe()}. The head is "
        f"{head_kind(manifest.kind).description}. It is the mean of {count(len(manifest.folds), 'model')}, one for "
        "each fold, calibrated on validation scans."
    )
    if adaptation := manifest.adaptation:
        task += f" It is {adaptation.parent}, adapted to {series(source.name for source in adaptation.sources)}."
    limits = [
        *map(str, measured.cautions),
        "It knows two classes, and gives one of them to a scan without a lesion too.",
        f"Its probabilities hold for the scanners and the share of {positive} scans that it was calibrated on.",
        "It holds no pixels or names, but is not anonymous: its training record can tell if a scan or patient id was "
        "in training.",
        "The flag `unfamiliar` catches gross differences only.",
    ]
    if is_plugin(manifest.kind):
        limits.append(f"The head's class, {manifest.kind}, is not stored. It must be importable where the model runs.")
    licences = [
        *(f"{s.name}: {s.licence or 'no licence stated'}. {s.citation}" for s in manifest.all_sources),
        *(f"Weights of {b.architecture}: {b.licence or 'no licence stated'}." for b in encoder.backbones),
    ]
    warning = "**For research only. Not a medical device.** It must not inform the care of a patient."
    blocks = [
        f"# {_text(encoder.name)} with {_text(manifest.head)}",
        f"{warning} **Trained on simulated scans.**" if manifest.simulated else warning,
        _text(task),
        _text(measured.threshold),
        "## Results",
        _text(measured.method),
        _items([f"{each.name}: {each}" for each in measured.figures]),
        "## Cautions",
        _items(limits),
        "## Study, data and licences",
        _text(f"From the study '{study.name}'" + (f" (run {study.run_id})." if study.run_id else ".")),
        _items(licences),
    ]
    return "\n\n".join(blocks) + "\n"


def _items(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    return markdown_text(text, keep_code=True)
