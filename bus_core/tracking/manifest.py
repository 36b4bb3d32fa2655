"""`model.json`: what a registered model is, beside its weights. docs/models.md describes the folder."""

from typing import Any

from bus_core.encoders.spec import EncoderSpec
from bus_core.results.comparison import StudyMetadata
from bus_core.utils.strict import Strict

MODEL_FORMAT = 1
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
