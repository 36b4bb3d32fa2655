"""The JSON documents of a run. `results.rows` describes their tables, and docs/tracking.md the other artifacts."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bus_core.cautions.caution import Severity, sentence
from bus_core.config import Repeat
from bus_core.errors import BusError
from bus_core.formats.heads import upgrade_head_settings
from bus_core.results.comparison import StudyMetadata

FORMAT = 3
STUDY, SCANS, RESULTS = "study.json", "scans.json", "results.json"
"""A study's run holds a `StudyRecord` and the `STUDY_TABLES`. A job's run holds the `JOB_TABLES`."""

Document = dict[str, Any]
_FORMAT_1_MASKS = "masks that format 1 did not record"


class EncoderRecord(BaseModel):
    results: dict[str, list[str]]
    """For each head, a key for each fold. A job's run lists the keys that it holds in the tag `bus.key`."""
    embeddings: str
    """Equal if the embeddings of all folds are equal."""
    spec: Document = {}
    """The encoder, as `formats.encoder` describes it. An evaluation has none."""
    needs_mask: bool = False
    inputs: list[str] = []
    """The items of `StudyRecord.inputs` that this encoder reads."""
    repeats: dict[str, Repeat] = {}
    """The heads in `results` that repeat another, for a further seed or a point of a sweep."""


class StudyRecord(BaseModel):
    """What a study asked for, and the keys under which its results are found."""

    facts: StudyMetadata
    encoders: dict[str, EncoderRecord]
    given: list[str] = []
    """Which of `sensitivity`, `prevalence` and `margin` the user set."""
    tables: list[str] = []
    """The names of the `STUDY_TABLES` that have rows."""
    inputs: list[str] = []
    """Digests of what may change while scans and folds stay the same: the masks, and each column of the sheet."""
    unlabelled: list[str] = []
    """The ids of the scans without a label that are nodes of its graphs. Their rows follow those of the other scans."""


def write_document(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps({"format": FORMAT, **content}), encoding="utf-8")


def upgrade(name: str, document: Document, run_id: str) -> Document:
    """The document `name` of any released format, in the present format.

    A new field with a default needs no step here. Any other change raises `FORMAT` and adds a step.
    """
    if (stored := document["format"]) > FORMAT:
        raise BusError(f"Run {run_id} is stored in format {stored}, which needs a newer bus-graph. Upgrade.")
    for step in [_from_format_1, _from_format_2][stored - 1 :]:
        document = step(name, document)
    return document


def upgrade_study_metadata(facts: Document) -> Document:
    """A `StudyMetadata` of format 1 or 2, whose cautions were finished sentences."""

    def with_cautions(holder: Document, severity: Severity) -> Document:
        notes = [sentence(text).model_dump() | {"severity": severity} for text in holder.get("notes", [])]
        return holder | {"notes": notes}

    return with_cautions(facts, "alert") | {"cohort": with_cautions(facts["cohort"], "limit")}


def _from_format_1(name: str, document: Document) -> Document:
    """In format 1, one key stood for all heads of a job, and the masks were not recorded."""
    if name == RESULTS and "fitted_settings" in (heads := document["tables"].get("heads", {})):
        heads["fitted_settings"] = list(map(upgrade_head_settings, heads["kind"], heads["fitted_settings"]))
    if name != STUDY:
        return document
    encoders = {}
    for title, encoder in document["encoders"].items():
        parts = encoder.get("spec", {}).get("parts", [])
        needs_mask = any(part["view"] in ("crop", "shape", "clinical") for part in parts)
        reads_masks = needs_mask or any(part["mode"] == "lesion" for part in parts)
        encoders[title] = encoder | {
            "results": dict.fromkeys(encoder["heads"], encoder["jobs"]),
            "needs_mask": needs_mask,
            "inputs": [_FORMAT_1_MASKS] if reads_masks else [],
        }
    return document | {"encoders": encoders, "inputs": [_FORMAT_1_MASKS]}


def _from_format_2(name: str, document: Document) -> Document:
    if name != STUDY:
        return document
    return document | {"facts": upgrade_study_metadata(document["facts"]) | {"shuffled": document["shuffled"]}}
