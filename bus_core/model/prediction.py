"""A model's answer for one scan, or for the views of one lesion."""

from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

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
        return " ".join([answer, *[NO_LESION] * (self.lesion_found is False), *[UNFAMILIAR] * self.unfamiliar])

    def mask_picture(self) -> Image.Image:
        """The found lesion in white on black, at the size of the file's whole picture."""
        picture, (x0, y0, x1, y1) = Image.new("L", self.size), self.region
        if self.lesion is not None:
            picture.paste(Image.fromarray(self.lesion).resize((x1 - x0, y1 - y0), Image.Resampling.NEAREST), (x0, y0))
        return picture

    def row(self) -> dict[str, object]:
        """The cells of `Predictor.columns`."""
        return {
            "probability": self.probability,
            "decision": self.decision,
            "unfamiliar": self.unfamiliar,
            **{f"fold_{fold}": value for fold, value in self.by_fold.items()},
            "lesion_found": self.lesion_found,
            "remarks": " ".join([*[NO_LESION] * (self.lesion_found is False), *self.remarks]),
            "error": "",
        }

    def __str__(self) -> str:
        return " ".join([self.sentence, *self.remarks])

    def _repr_html_(self) -> str:
        cells = {"file": self.file, "threshold": self.threshold, **self.row(), "remarks": " ".join(self.remarks)}
        rows = "".join(
            f"<tr><th>{name}</th><td>{f'{value:.3f}' if isinstance(value, float) else escape(str(value))}</td></tr>"
            for name, value in cells.items()
            if value not in (None, "") and not name.startswith("fold_")
        )
        return f"<p>{escape(self.sentence)}</p><table>{rows}</table>"
