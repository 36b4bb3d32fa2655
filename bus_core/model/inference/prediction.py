"""A model's answer for one scan, or for the views of one lesion."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from torch import Tensor

from bus_core.errors import BusError
from bus_core.evaluation.calibration import pool_views

NO_LESION = "No lesion was found, so the score says little. If there is one, give a box around it."
UNFAMILIAR = "The picture is unlike the training scans, so do not trust the score."


@dataclass(frozen=True)
class Prediction:
    probability: float
    """The score: the calibrated probability of the positive class."""
    threshold: float
    classes: tuple[str, str]
    unfamiliar: bool
    """The picture is blank, or far from every training scan."""
    by_fold: dict[int, float] = field(default_factory=dict)
    """Each fold's probability before calibration, which is what its study recorded."""
    file: Path | None = None
    views: int = 1
    lesion_found: bool | None = None
    """None from a model that does not look for the lesion."""
    remarks: tuple[str, ...] = ()
    """What the reader says of the file, such as which frame of a loop it took."""
    patient: str = field(default="", repr=False)
    """A key for the patient id in a DICOM file, and "" if the file has none."""
    exam: str = field(default="", repr=False)
    """The StudyInstanceUID of a DICOM file."""
    lesion: np.ndarray | None = field(default=None, repr=False, compare=False)
    """The found lesion, as a boolean mask over the ultrasound region."""
    region: tuple[int, int, int, int] = field(default=(0, 0, 0, 0), repr=False)
    """x0, y0, x1, y1 of the ultrasound region in the file's picture, which is all of it except in DICOM."""
    size: tuple[int, int] = field(default=(0, 0), repr=False)
    """Width and height of the file's picture."""
    focus: np.ndarray | None = field(default=None, repr=False, compare=False)
    """A grid over the region, high where the encoder looked, if it was asked for and the encoder has one."""
    embeddings: list[Tensor] = field(default_factory=list, repr=False, compare=False)
    """Shape (1, width), for each fold."""

    @property
    def decision(self) -> str:
        """The name of the positive class from the threshold upward, and of the negative class below it."""
        return self.classes[self.probability >= self.threshold]

    @property
    def sentence(self) -> str:
        """The answer in plain words.

        >>> Prediction(0.264, 0.2, ("benign", "malignant"), False).sentence
        "The score, 0.264, is above the model's threshold of 0.200, so the model calls the scan malignant."
        """
        side = "above" if self.probability > self.threshold else "below" if self.probability < self.threshold else "at"
        digits = next((n for n in range(3, 9) if round(self.probability, n) != round(self.threshold, n)), 3)
        score, subject = ("The score", "scan") if self.views == 1 else (f"The score of {self.views} views", "lesion")
        answer = (
            f"{score}, {self.probability:.{digits}f}, is {side} the model's threshold of {self.threshold:.{digits}f}, "
            f"so the model calls the {subject} {self.decision}."
        )
        warnings = {NO_LESION: self.lesion_found is False, UNFAMILIAR: self.unfamiliar}
        return " ".join([answer, *(warning for warning, applies in warnings.items() if applies)])

    def with_remark(self, remark: str) -> Self:
        return replace(self, remarks=(*self.remarks, remark))

    def mask_picture(self) -> Image.Image:
        """The found lesion in white on black, at the size of the file's whole picture."""
        picture, (x0, y0, x1, y1) = Image.new("L", self.size), self.region
        if self.lesion is not None:
            picture.paste(Image.fromarray(self.lesion).resize((x1 - x0, y1 - y0), Image.Resampling.NEAREST), (x0, y0))
        return picture

    def row(self) -> dict[str, object]:
        """The cells of `Ensemble.outputs`."""
        return {
            "probability": self.probability,
            "decision": self.decision,
            "unfamiliar": self.unfamiliar,
            **{f"fold_{fold}": value for fold, value in self.by_fold.items()},
            "lesion_found": self.lesion_found,
            "remarks": " ".join([NO_LESION, *self.remarks] if self.lesion_found is False else self.remarks),
            "error": "",
        }

    def __str__(self) -> str:
        return " ".join([self.sentence, *self.remarks])


Result = Prediction | BusError
"""What a scan gets where one bad file must not stop the others."""


def combine(predictions: Iterable[Prediction]) -> Prediction:
    """One answer for one model's predictions of the views of one lesion: the mean of their logits."""
    views = list(predictions)
    if not views or not all(isinstance(view, Prediction) for view in views):
        raise BusError("There is nothing to combine. Give the results of `predict` for one view or more.")
    if len(views) == 1:
        return views[0]
    if len(patients := {view.patient for view in views} - {""}) > 1:
        raise BusError(
            f"These scans have {len(patients)} different patient ids in their DICOM files, so they are not views of "
            "one lesion. Combine only the scans of one patient."
        )
    first, counts = views[0], [view.views for view in views]
    scores = np.array([[view.probability, *map(view.by_fold.get, first.by_fold)] for view in views]).T
    probability, *by_fold = pool_views(scores, np.zeros(len(views), int), counts)[:, 0].tolist()
    found = [view.lesion_found for view in views]
    remarks = [remark for view in views for remark in view.remarks]
    if any(found) and not all(found):
        remarks.append(f"No lesion was found in {found.count(False)} of the {len(views)} views.")
    if len(exams := {view.exam for view in views} - {""}) > 1:
        remarks.append(f"The views come from {len(exams)} exams. Check that they show one lesion.")
    if 0 < (positive := sum(view.probability >= view.threshold for view in views)) < len(views):
        remarks.append(f"The views disagree: scored alone, {positive} of {len(views)} would be {first.classes[-1]}.")
    return Prediction(
        probability=probability,
        threshold=first.threshold,
        classes=first.classes,
        unfamiliar=any(view.unfamiliar for view in views),
        by_fold=dict(zip(first.by_fold, by_fold, strict=True)),
        views=sum(counts),
        lesion_found=None if None in found else any(found),
        remarks=tuple(dict.fromkeys(remarks)),
        patient=max(patients, default=""),
    )
