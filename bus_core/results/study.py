"""`study.json`: what a study asked for, and the keys under which its results are found."""

from typing import Any

from pydantic import BaseModel

from bus_core.results.comparison import StudyMetadata

_FORMAT_1_MASKS = "masks that format 1 did not record"


class EncoderRecord(BaseModel):
    results: dict[str, list[str]]
    """For each head, a key for each fold. A job's run lists the keys that it holds in the tag `bus.key`."""
    embeddings: str
    """Equal if the embeddings of all folds are equal."""
    spec: dict[str, Any] = {}
    """The `EncoderSpec`. An evaluation has none."""
    needs_mask: bool = False
    inputs: list[str] = []
    """Those of the study's `inputs` that it reads."""


class StudyRecord(BaseModel):
    facts: StudyMetadata
    encoders: dict[str, EncoderRecord]
    shuffled: bool = False
    given: list[str] = []
    """Which of `sensitivity` and `prevalence` the user set."""
    tables: list[str] = []
    """Those of `results.rows.STUDY_TABLES` that have rows."""
    inputs: list[str] = []
    """Digests of what may change while scans and folds stay the same: the masks, and each column of the sheet."""

    @classmethod
    def read(cls, document: dict[str, Any]) -> "StudyRecord":
        if document["format"] == 1:
            encoders = {name: _from_format_1(encoder) for name, encoder in document["encoders"].items()}
            document = document | {"encoders": encoders, "inputs": [_FORMAT_1_MASKS]}
        return cls.model_validate(document)


def _from_format_1(encoder: dict[str, Any]) -> dict[str, Any]:
    """There, one key stood for all heads of a job."""
    parts = encoder.get("spec", {}).get("parts", [])
    needs_mask = any(part["view"] in ("crop", "shape", "clinical") for part in parts)
    reads_masks = needs_mask or any(part["mode"] == "lesion" for part in parts)
    return encoder | {
        "results": dict.fromkeys(encoder["heads"], encoder["jobs"]),
        "needs_mask": needs_mask,
        "inputs": [_FORMAT_1_MASKS] if reads_masks else [],
    }
