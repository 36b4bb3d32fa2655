"""What a page's scans add up to: the list by patient and lesion, the count, and the two tables to download."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from bus_core.errors import BusError
from bus_core.model.inference.prediction import Prediction
from bus_core.model.predictor import Predictor


class Verdict(NamedTuple):
    rank: float
    """`Prediction.attention`: the lowest comes first."""
    text: str
    kind: str
    """The CSS class that gives its colour."""


NOT_SCORED = Verdict(1.5, "not scored", "open")
NEEDS_INPUT = Verdict(1.6, "needs input", "open")
WAITING = Verdict(4, "waiting", "none")


def verdict_of(prediction: Prediction) -> Verdict:
    kind = ("positive", "open", "negative", "none")[prediction.attention]
    return Verdict(prediction.attention, prediction.decision or "no decision", kind)


class Item(BaseModel):
    """One file, as the page keeps it."""

    id: int
    file: str
    """Its path within what was dropped. The page numbers equal paths."""
    masks: list[str] = []
    columns: dict[str, str] = {}
    needs_input: bool = False
    answer: dict[str, Any] | None = None
    first_answer: dict[str, Any] | None = None
    """The state of its first prediction. By this, a scan keeps its place while the reader corrects it."""
    error: str = ""
    seen: str = ""
    box: tuple[int, int, int, int] | None = None
    rejected: bool = False
    lesion: str = ""
    """A letter that the views of one lesion of one patient share."""
    label: str = ""
    """The diagnosis, if the reader gives one."""

    @cached_property
    def prediction(self) -> Prediction | None:
        if not self.answer:
            return None
        prediction = Prediction.from_state(self.answer)
        return prediction.rejected() if self.rejected else prediction

    @cached_property
    def first(self) -> Prediction | None:
        return Prediction.from_state(self.first_answer) if self.first_answer else None

    @property
    def verdict(self) -> Verdict:
        if self.prediction:
            return verdict_of(self.prediction)
        return NOT_SCORED if self.error else NEEDS_INPUT if self.needs_input else WAITING

    @property
    def order(self) -> tuple[float, float]:
        """Those that need attention first, and among equals the highest score."""
        if not self.first:
            return self.verdict.rank, 0
        return min(self.first.attention, self.verdict.rank), -np.nan_to_num(self.first.probability)

    @property
    def patient(self) -> tuple[str, str]:
        """A key and a title: the patient or exam in its DICOM header, or else its folder."""
        if self.first and self.first.patient:
            return f"patient {self.first.patient}", f"Patient {self.first.patient_id}"
        if self.first and self.first.exam:
            return f"exam {self.first.exam}", f"Exam …{self.first.exam[-8:]}"
        folder = self.file.rpartition("/")[0]
        return f"folder {folder}", f"Folder {folder}" if folder else "No patient id"

    @property
    def name(self) -> str:
        """The file's name, with its folder unless the patient's title gives that."""
        return PurePosixPath(self.file).name if self.patient[0].startswith("folder") else self.file

    @property
    def box_text(self) -> str:
        return ",".join(map(str, self.box or ()))


@dataclass(frozen=True)
class Lesion:
    letter: str
    """Empty for a scan that stands alone."""
    views: list[Item]
    answer: Prediction | None
    """The views' combined answer; None if the scan stands alone or no view has a score."""


class Worklist:
    def __init__(self, model: Predictor, items: Sequence[Item]) -> None:
        self.model, self.items = model, items
        patients: dict[str, dict[str | int, list[Item]]] = {}
        for item in sorted(items, key=lambda item: item.order):
            patients.setdefault(item.patient[0], {}).setdefault(item.lesion or item.id, []).append(item)
        self.patients = [list(map(self._lesion, lesions.values())) for lesions in patients.values()]
        """The lesions of each patient. A patient or a lesion has the place of its most urgent scan."""
        self.lesion_of = {view.id: lesion for own in self.patients for lesion in own for view in lesion.views}

    @property
    def counts(self) -> list[tuple[Verdict, int]]:
        return sorted(Counter(item.verdict for item in self.items).items())

    def scores(self) -> pd.DataFrame:
        """The table of `bus predict`, with what the reader did and each lesion's combined answer."""
        items, answers = self.items, [self.lesion_of[item.id].answer for item in self.items]
        table = self.model.table(
            [item.prediction or BusError(item.error or "The scan has not been scored.") for item in items],
            box=[item.box_text for item in items],
            outline_rejected=[item.rejected for item in items],
            label=[item.label for item in items],
            lesion=[item.lesion for item in items],
            lesion_probability=[answer and answer.probability for answer in answers],
            lesion_decision=[answer and answer.decision for answer in answers],
            **({"simulated": True} if self.model.manifest.simulated else {}),
        )
        table.insert(0, "file", [item.file for item in items])
        return table

    def corrections(self) -> pd.DataFrame:
        """A label sheet of what the reader said. It holds no decision of the model, which must not teach itself."""
        rows = [
            {
                "file": item.file,
                "label": item.label or ("normal" if item.rejected else ""),
                # A study puts a clip's box on the middle frame, and the reader may have drawn it on another.
                "box": item.box_text if item.first.frame is None else "",
                "lesion": item.lesion and self.lesion_of[item.id].views[0].file,  # Patients share the letters.
                "mask": ";".join(item.masks),
                **{name: item.columns.get(name, "") for name in self.model.encoder.columns},
            }
            for item in self.items
            if item.first and (item.label or item.box or not item.first.withheld)
        ]
        if not rows:
            raise BusError("There is no scored scan for a sheet.")
        sheet = pd.DataFrame(rows)
        return sheet.loc[:, sheet.ne("").any() | sheet.columns.isin(["label", "box"])]

    def _lesion(self, views: list[Item]) -> Lesion:
        letter, scored = views[0].lesion, [view.prediction for view in views if view.prediction]
        if not (letter and scored):
            return Lesion(letter, views, None)
        answer = self.model.combine(scored)
        if unscored := len(views) - len(scored):
            answer = answer.with_remark(f"The answer leaves out {unscored} of the {len(views)} views, for no score.")
        return Lesion(letter, views, answer)
