"""`model.json`: what a registered model is, beside its weights. docs/models.md describes the folder."""

import json
import re
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from bus_core.data.metadata import SourceMetadata
from bus_core.encoders.spec import EncoderSpec
from bus_core.errors import BusError
from bus_core.results.comparison import StudyMetadata
from bus_core.utils.strict import Strict

MODEL_FORMAT = 2
MANIFEST, MEMORY = "model.json", "memory.safetensors"


class Member(Strict):
    """The model of one fold."""

    fold: int
    settings: dict[str, Any]
    slope: float
    intercept: float
    """Platt's calibration, fitted on the fold's validation scans."""
    scans: list[str]
    labels: list[int]
    """The opaque ids and the labels of its training scans."""

    @property
    def file(self) -> str:
        return f"fold-{self.fold}.safetensors"


class Figure(Strict):
    """A measured figure, with its 95% interval where it has one."""

    name: str
    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return f"{self.value:.3f}" + ("" if self.low is None else f" ({self.low:.3f} to {self.high:.3f})")


class Measured(Strict):
    """What the model card reports."""

    figures: list[Figure]
    method: str
    """The scans and the method behind the figures, in words."""
    threshold: str
    """How the threshold was set, in words."""
    cautions: list[str]


class Adaptation(Strict):
    """The step that `bus adapt` puts after the ensemble: sigmoid(slope * logit(score) + intercept + local probe)."""

    parent: str
    """Such as models:/lesions/3."""
    sources: list[SourceMetadata]
    """Of the local scans."""
    slope: float
    intercept: float
    threshold_before: float


class Manifest(Strict):
    format: int = MODEL_FORMAT
    encoder: EncoderSpec
    head: str
    kind: str
    widths: list[int]
    members: list[Member]
    threshold: float
    familiar_distance: float
    """A picture further than this from every training scan is flagged."""
    study: StudyMetadata
    measured: Measured | None = None
    """Absent in format 1."""
    fine_tuning: dict[str, str] = Field({})
    """The settings with which the encoder was fine-tuned. Absent in format 1."""
    adaptation: Adaptation | None = None

    @property
    def sources(self) -> list[SourceMetadata]:
        """Of all scans that it has learned from."""
        return [*self.study.cohort.sources, *(self.adaptation.sources if self.adaptation else [])]

    @property
    def sensitivity(self) -> float | None:
        """The target of its threshold. Format 1 maximised Youden's index, and has none."""
        stated = re.search(r"aims at a sensitivity of ([\d.]+)%", self.measured.threshold if self.measured else "")
        return round(float(stated[1]) / 100, 8) if stated else None

    @property
    def simulated(self) -> bool:
        return any(source.simulated for source in self.sources)

    @property
    def outputs(self) -> dict[str, str]:
        """The columns of a table of predictions, with their MLflow types."""
        folds = {f"fold_{member.fold}": "double" for member in self.members}
        found = {"lesion_found": "boolean"} if self.encoder.finds_lesion else {}
        columns = {"probability": "double", "decision": "string", "unfamiliar": "boolean", **folds, **found}
        return columns | {"remarks": "string", "error": "string"}

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        document = json.loads((folder / MANIFEST).read_bytes())
        if document["format"] > MODEL_FORMAT:
            raise BusError(f"The model is in format {document['format']}, which needs a newer bus-graph. Upgrade.")
        return cls.model_validate(document)
