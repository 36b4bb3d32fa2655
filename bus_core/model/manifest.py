"""`model.json`: what a registered model is, beside its weights. docs/models.md describes the folder."""

from bus_core.encoders.spec import EncoderSpec
from bus_core.evaluation.comparison import Facts
from bus_core.heads.catalogue import Settings
from bus_core.strict import Strict

MODEL_FORMAT = 1
MANIFEST, MEMORY = "model.json", "memory.safetensors"


class Member(Strict):
    """The model of one fold."""

    fold: int
    settings: Settings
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
    study: Facts


def backbone_file(weights: str) -> str:
    return f"backbone-{weights[:12]}.safetensors"
