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
