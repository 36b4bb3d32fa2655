"""`model.json` and the registry's tags, as plain data, and their upgrade from earlier formats.

`model_files` reads and writes the tensors beside them. docs/models.md describes the folder.
"""

import re
from typing import Any

from pydantic import BaseModel, Field

from bus_core import cautions
from bus_core.cautions.caution import Caution, sentence
from bus_core.data.metadata import SourceMetadata
from bus_core.errors import BusError
from bus_core.formats.encoder import EncoderSchema
from bus_core.formats.heads import upgrade_head_settings
from bus_core.targets import Target
from bus_core.utils.strict import Strict

FORMAT = 3
MANIFEST = "model.json"
OBJECTION, ROLLED_BACK = "why_not_champion", "bus.rolled_back"
"""The tags of a challenger."""

Document = dict[str, Any]


class Study(Strict):
    """The study that trained a model."""

    name: str
    run_id: str = ""
    date: str = ""
    protocol: str
    seed: int
    command: str
    versions: dict[str, str]


class FoldModel(Strict):
    number: int
    settings: Document
    """The settings of the fold's head."""
    slope: float
    intercept: float
    """The calibration on the fold's validation scans: Platt's or, with more than two classes, only a slope."""


class Estimate(Strict):
    """A measured figure, with its 95% interval where it has one."""

    name: str
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def lowest(self) -> float:
        return self.value if self.low is None else self.low

    def __str__(self) -> str:
        return f"{self.value:.3f}" + ("" if self.low is None else f" ({self.low:.3f} to {self.high:.3f})")


class CardFigures(Strict):
    """What the model card reports."""

    figures: list[Estimate]
    method: str
    """The scans and the method behind the figures, in words."""
    threshold: str
    """How the threshold was set, in words."""
    cautions: list[Caution]


class Adaptation(Strict):
    """The step that `bus adapt` puts after the ensemble: sigmoid(slope * logit(score) + intercept + local probe)."""

    parent: str
    """Such as models:/lesions/3."""
    sources: list[SourceMetadata]
    """The sources of the local scans."""
    slope: float
    intercept: float
    threshold_before: float


class Manifest(Strict):
    format: int = FORMAT
    classes: tuple[str, ...]
    positive: str = ""
    """The study's `--positive`."""
    organ: str
    frames: int = 1
    """How many frames of a clip are scored. One is the middle frame."""
    learned_from_clips: bool = False
    """Whether its study had clips. Its threshold then holds for the plain mean of a clip's frames."""
    sources: list[SourceMetadata]
    """The sources of the study's scans."""
    study: Study
    encoder: EncoderSchema
    fine_tuning: dict[str, str] = Field({})
    """The settings with which the encoder was fine-tuned."""
    head: str
    kind: str
    widths: list[int]
    folds: list[FoldModel]
    threshold: float
    """For the positive class. With more than two classes, only the clinical sections of `bus evaluate` use it."""
    sensitivity: float
    """The threshold's target. Format 1 maximised Youden's index, and gets 0.9 for `bus adapt`."""
    familiar_distance: float
    """A picture further than this from every training scan is flagged."""
    ultrasound_limit: float | None = None
    """Replaces `familiar_distance` where the encoder has scan tokens: a picture beyond it is no ultrasound scan."""
    withholds: bool = False
    """A flagged picture gets no decision. Models of formats 1 and 2 keep theirs."""
    lesion_cut: float | None = None
    """Below this lesion score, no lesion is found. None if the model has no lesion score."""
    measured: CardFigures
    adaptation: Adaptation | None = None

    @property
    def target(self) -> Target:
        return Target(self.classes, self.positive)

    @property
    def knows_normal_scans(self) -> bool:
        return self.lesion_cut is not None or "normal" in map(str.casefold, self.classes)

    @property
    def all_sources(self) -> list[SourceMetadata]:
        """The sources of all scans that the model has learned from."""
        return [*self.sources, *(self.adaptation.sources if self.adaptation else [])]

    @property
    def simulated(self) -> bool:
        return any(source.simulated for source in self.all_sources)


class VersionTags(BaseModel):
    """What the gates know of a registered version."""

    encoder: str
    head: str
    comparison: str
    validation_auc: float
    simulated: bool
    needs_mask: bool
    identity: str = ""
    """Equal for two versions that would be the same model."""
    study: str = ""
    data: str = ""
    """The study's run, and the fingerprint of its scans."""
    parent: str = ""
    """The model from which this one was adapted."""
    rolled_back: bool = False


def upgrade(document: Document) -> Document:
    """`model.json` of any released format, in the present format.

    A new field with a default needs no step here. Any other change raises `FORMAT` and adds a step.
    """
    if (stored := document["format"]) > FORMAT:
        raise BusError(f"The model is in format {stored}, which needs a newer bus-graph. Upgrade.")
    for step in [_from_format_1, _from_format_2][stored - 1 :]:
        document = step(document)
    return document | {"format": FORMAT}


def upgrade_tags(tags: dict[str, str]) -> dict[str, str]:
    """A version's tags. Formats 1 and 2 stored a rollback only as a sentence."""
    return tags | {ROLLED_BACK: "true"} if tags.get(OBJECTION, "").startswith("it was rolled back") else tags


def _from_format_1(old: Document) -> Document:
    is_tuned = any(part["mode"] == "tuned" for part in old["encoder"]["parts"])
    cohort = {"classes": ["benign", "malignant"], "organ": "breast"} | old["study"]["cohort"]
    method = "This model has its measured figures in its model card."
    return old | {
        "study": old["study"] | {"cohort": cohort},
        "fine_tuning": {"settings": "not recorded in the model"} if is_tuned else {},
        "measured": {"figures": [], "method": method, "threshold": "", "cautions": old["study"]["notes"]},
    }


def _from_format_2(old: Document) -> Document:
    """Format 2 held the whole metadata of its study, each fold's training scans, and finished sentences."""
    study, measured = old["study"], old["measured"]
    target = re.search(r"aims at a sensitivity of ([\d.]+)%", measured["threshold"])
    folds = [
        {"number": fold["fold"], "settings": upgrade_head_settings(old["kind"], fold["settings"])}
        | {name: fold[name] for name in ("slope", "intercept")}
        for fold in old["members"]
    ]
    return {name: value for name, value in old.items() if name != "members"} | {
        **{name: study["cohort"][name] for name in ("classes", "organ", "sources")},
        "study": {name: study[name] for name in Study.model_fields if name in study},
        "folds": folds,
        "sensitivity": round(float(target[1]) / 100, 8) if target else 0.9,
        "measured": measured | {"cautions": [_caution(text) for text in measured["cautions"]]},
    }


def _caution(text: str) -> Caution:
    """A sentence of format 2 gets its code if `bus adapt` treats that kind of caution in its own way."""
    if (rest := text.removeprefix("From the study that trained it: ")) != text:
        return cautions.model.inherited(sentence(rest))
    if (rest := text.removeprefix("The threshold is unreliable: ")) != text:
        return cautions.model.threshold_unreliable(rest.removesuffix("."))
    if text.startswith("The threshold was not checked on a source left out."):
        return cautions.model.threshold_from_one_source()
    return sentence(text)
