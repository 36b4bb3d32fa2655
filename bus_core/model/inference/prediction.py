"""A model's answer for one scan, for one clip, or for the views of one lesion."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from html import escape
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from PIL import Image
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from torch import Tensor

from bus_core.errors import BusError
from bus_core.evaluation.calibration import pool_views
from bus_core.targets import Target

NO_LESION = "no lesion found"
"""A decision. It is never "normal": the model may have missed a lesion."""
NOT_CLEAR = "That does not mean that the scan is normal. If there is a lesion, give a box around it."
NO_OUTLINE = "No lesion could be outlined, so the score says little. If there is one, give a box around it."
IF_REAL = "The score holds only if the outline is a real lesion."
UNFAMILIAR = "The picture is unlike the training scans, so do not trust the score."

Probability = Annotated[float, Field(ge=0, le=1)]
Score = Probability | tuple[Probability, ...]
"""With two classes, the probability of the positive one. With more, a probability for each class."""
_LOCAL = {"file", "lesion", "class_map", "embeddings"}


@with_config(ConfigDict(arbitrary_types_allowed=True, ser_json_inf_nan="strings"))
@dataclass(frozen=True)
class Prediction:
    score: Score
    """Calibrated."""
    threshold: float
    """NaN with more than two classes, where the decision is the most probable class."""
    classes: tuple[str, ...]
    unfamiliar: bool
    """The picture is blank, no ultrasound scan, or far from every training scan."""
    positive: str = ""
    """The study's `--positive`."""
    withheld: str = ""
    """Why the model gives no decision, as a sentence; "" if it gives one."""
    by_fold: dict[int, Score] = field(default_factory=dict)
    """Each fold's score before calibration, which is what its study recorded."""
    file: Path | None = None
    views: int = 1
    frames: int = 1
    """How many frames were scored."""
    frame: int | None = None
    """The frame of a clip that weighs most, counted from 0. The outline and the class map are those of this frame."""
    lesion_score: float | None = None
    """High if there is a lesion. None from a model that has not learned from normal scans."""
    cleared: bool = False
    """`lesion_score` is below the model's cut."""
    lesion_found: bool | None = None
    """Whether a lesion is outlined. None from a model that does not look for one."""
    outline_rejected: bool = False
    size_mm: float | None = None
    """The lesion's longest diameter, if the size of a pixel is known."""
    remarks: tuple[str, ...] = ()
    """What a reader should know about the file or the model."""
    patient_id: str = field(default="", repr=False)
    exam: str = field(default="", repr=False)
    """The PatientID and the StudyInstanceUID of a DICOM file."""
    patient: str = field(default="", repr=False)
    """A key that is equal for the spellings of one patient id, and "" for a placeholder."""
    lesion: np.ndarray | None = field(default=None, repr=False, compare=False)
    """The found lesion, as a boolean mask over the ultrasound region."""
    region: tuple[int, int, int, int] = field(default=(0, 0, 0, 0), repr=False)
    """x0, y0, x1, y1 of the ultrasound region in the file's picture, which is all of it except in DICOM."""
    size: tuple[int, int] = field(default=(0, 0), repr=False)
    """Width and height of the file's picture."""
    class_map: np.ndarray | None = field(default=None, repr=False, compare=False)
    """With `explain`, a grid over the region: above 0 where it speaks for `mapped_class`, and below 0 against it."""
    mapped_class: str = field(default="", repr=False, compare=False)
    embeddings: list[Tensor] = field(default_factory=list, repr=False, compare=False)
    """Shape (1, width), for each fold. A clip has the mean of its frames, with the weights of its score."""

    @property
    def target(self) -> Target:
        return Target(self.classes, self.positive)

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability of each class."""
        each = self.score if isinstance(self.score, tuple) else (1 - self.score, self.score)
        return dict(zip(self.classes, each, strict=True))

    @property
    def probability(self) -> float:
        """The probability of the positive class, or NaN if the task has none."""
        return self.probabilities.get(self.target.positive, np.nan)

    @property
    def scored_class(self) -> str:
        """The class that the score speaks for, also where the model gives no such decision."""
        is_binary = self.target.is_binary
        return self.classes[int(self.probability >= self.threshold if is_binary else np.argmax(self.score))]

    @property
    def has_verdict(self) -> bool:
        """Whether the decision is a class."""
        return not (self.withheld or self.cleared or self.outline_rejected)

    @property
    def decision(self) -> str:
        """A class, or "no lesion found", or "" for a picture that the model cannot judge."""
        return self.scored_class if self.has_verdict else "" if self.withheld else NO_LESION

    @property
    def is_positive(self) -> bool:
        return self.has_verdict and self.decision == self.target.positive

    @property
    def attention(self) -> int:
        """The order in a worklist: 0 is positive, 1 has no decision, 2 is of another class, and 3 has no lesion."""
        return 0 if self.is_positive else 1 if self.withheld else 2 if self.has_verdict else 3

    @property
    def warnings(self) -> list[str]:
        """Why the decision is no class, or else what the score depends on."""
        if self.withheld:
            return [self.withheld]
        if self.outline_rejected:
            return ["The reader rejected the outline, so no lesion was found, and the score does not apply."]
        if self.cleared:
            return ["The model found no lesion.", NOT_CLEAR]
        outline = [] if self.lesion_found is None else [IF_REAL if self.lesion_found else NO_OUTLINE]
        return [UNFAMILIAR, *outline] if self.unfamiliar else outline

    @property
    def sentence(self) -> str:
        """The answer in plain words.

        >>> Prediction(0.264, 0.2, ("benign", "malignant"), False).sentence
        "The score, 0.264, is above the model's threshold of 0.200, so the model calls the scan malignant."
        """
        return " ".join([self._verdict(), *self.warnings] if self.has_verdict else self.warnings)

    def _verdict(self) -> str:
        subject = "lesion" if self.views > 1 else "clip" if self.frames > 1 else "scan"
        pooled = {"lesion": f" of {self.views} views", "clip": f" of {self.frames} frames", "scan": ""}[subject]
        call = f"so the model calls the {subject} {self.decision}."
        if not self.target.is_binary:
            return f"The highest score{pooled}, {np.max(self.score):.3f}, is that of {self.decision}, {call}"
        score, limit = self.probability, self.threshold
        side = "above" if score > limit else "below" if score < limit else "at"
        digits = next((n for n in range(3, 9) if round(score, n) != round(limit, n)), 3)
        return f"The score{pooled}, {score:.{digits}f}, is {side} the model's threshold of {limit:.{digits}f}, {call}"

    def with_remark(self, remark: str) -> Self:
        return replace(self, remarks=(*self.remarks, remark))

    def without_outline(self) -> Self:
        lesion = None if self.lesion is None else np.zeros_like(self.lesion)
        return replace(self, lesion=lesion, lesion_found=self.lesion_found and False, size_mm=None, class_map=None)

    def rejected(self) -> Self:
        """The answer once a reader has said that the outline is no lesion."""
        return replace(self.without_outline(), outline_rejected=True)

    def mask_picture(self) -> Image.Image:
        """The found lesion in white on black, at the size of the file's whole picture."""
        picture, (x0, y0, x1, y1) = Image.new("L", self.size), self.region
        if self.lesion is not None:
            picture.paste(Image.fromarray(self.lesion).resize((x1 - x0, y1 - y0), Image.Resampling.NEAREST), (x0, y0))
        return picture

    def row(self) -> dict[str, object]:
        """The cells of `Ensemble.outputs`, and some that a model may not have."""
        copied = "probability decision unfamiliar lesion_score lesion_found size_mm frames frame"
        return {
            **{name: getattr(self, name) for name in copied.split()},
            **{f"probability_{name}": value for name, value in self.probabilities.items()},
            **{f"fold_{fold}": value for fold, value in self.by_fold.items()},
            "patient": self.patient_id,
            "study": self.exam,
            "remarks": " ".join([*self.warnings, *self.remarks]),
            "error": "",
        }

    def state(self) -> dict[str, Any]:
        """All but the file and the arrays, as valid JSON data."""
        return json.loads(_schema().dump_json(self, exclude=_LOCAL))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Prediction":
        """The prediction that gave this `state()`."""
        try:
            prediction = _schema().validate_python({name: state[name] for name in state.keys() - _LOCAL})
        except ValidationError as error:
            raise BusError(f"That is not the state of a prediction: {error.errors()[0]['msg']}.") from error
        shape = () if prediction.target.is_binary else (len(prediction.classes),)
        if any(np.shape(score) != shape for score in [prediction.score, *prediction.by_fold.values()]):
            raise BusError("That is not the state of a prediction: its scores do not fit its classes.")
        return prediction

    def __str__(self) -> str:
        return " ".join([self.sentence, *self.remarks])

    def _repr_html_(self) -> str:
        return f"<p>{escape(str(self))}</p>"


Result = Prediction | BusError
"""What a scan gets where one bad file must not stop the others."""


@cache
def _schema() -> TypeAdapter[Prediction]:
    return TypeAdapter(Prediction)


def as_score(values: np.ndarray) -> Score:
    return tuple(values.tolist()) if values.ndim else float(values)


def pool(scores: Sequence[Score] | np.ndarray, weights: Sequence[float] | None = None) -> Score:
    """One score for the views of a lesion or the frames of a clip, by the rule that studies use."""
    return as_score(pool_views(scores, np.zeros(len(scores), int), weights, classes=np.ndim(scores) > 1)[0])


def disagreement(parts: Sequence[Prediction], name: str) -> list[str]:
    """A remark if the views or frames, each scored alone, speak for different classes."""
    calls = [part.scored_class for part in parts]
    counts = [f"{calls.count(own)} of {len(calls)} would be {own}" for own in parts[0].classes[::-1] if own in calls]
    return [f"The {name} disagree: scored alone, {', and '.join(counts)}."] if len(counts) > 1 else []


def combine(predictions: Iterable[Prediction]) -> Prediction:
    """One answer for one model's predictions of the views of one lesion: the mean of their logits.

    Views without a verdict or of the class `normal` are left out, because healthy tissue would average a cancer away.
    """
    given = list(predictions)
    if not given or not all(isinstance(view, Prediction) for view in given):
        raise BusError("There is nothing to combine. Give the results of `predict` for one view or more.")
    if len(given) == 1:
        return given[0]
    if len(patients := {view.patient for view in given} - {""}) > 1:
        raise BusError(
            f"These scans have {len(patients)} different patient ids in their DICOM files, so they are not views of "
            "one lesion. Combine only the scans of one patient."
        )
    judged, withheld = [view for view in given if view.has_verdict], [view for view in given if view.withheld]
    views = [view for view in judged if view.decision.casefold() != "normal"] or judged or withheld or given
    first, counts, found = views[0], [view.views for view in views], [view.lesion_found for view in views]
    remarks = [remark for view in views for remark in view.remarks]
    if left_out := len(given) - len(views):
        remarks.append(f"The answer leaves out {left_out} of the {len(given)} views, for no lesion or no decision.")
    if any(found) and not all(found):
        remarks.append(f"No lesion was found in {found.count(False)} of the {len(views)} views.")
    if len(exams := {view.exam for view in given} - {""}) > 1:
        remarks.append(f"The views come from {len(exams)} exams. Check that they show one lesion.")
    return replace(
        first,
        score=pool([view.score for view in views], counts),
        by_fold={fold: pool([view.by_fold[fold] for view in views], counts) for fold in first.by_fold},
        unfamiliar=any(view.unfamiliar for view in views),
        views=sum(counts),
        frames=sum(view.frames for view in views),
        lesion_score=max((view.lesion_score for view in views if view.lesion_score is not None), default=None),
        lesion_found=None if None in found else any(found),
        size_mm=max((view.size_mm for view in views if view.size_mm), default=None),
        remarks=tuple(dict.fromkeys([*remarks, *(disagreement(views, "views") if first.has_verdict else [])])),
        patient=max(patients, default=""),
        patient_id=max(view.patient_id for view in given),
        exam="; ".join(sorted(exams)),
        file=None,
        frame=None,
        lesion=None,
        class_map=None,
        embeddings=[],
    )
