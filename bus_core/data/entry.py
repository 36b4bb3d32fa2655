"""What a source says about one image, before anyone has opened it."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from bus_core.config import CLASSES
from bus_core.data.io.sheets import spelling

LABELS = (*CLASSES, "normal")


class Status(StrEnum):
    """`ok`, or why an image is left out. These phrases are published with a study, so they name nothing."""

    OK = "ok"
    NORMAL = "normal scan"
    NO_LABEL = "no label"
    UNKNOWN_LABEL = "unknown label"
    MISSING = "missing file"
    NOT_LISTED = "not in the sheet"
    NOT_B_MODE = "not B-mode"
    OUTLINED = "outline drawn in"
    LONE_MASK = "mask without a scan"
    UNREADABLE = "unreadable"
    BLANK = "blank image"
    TWO_TONE = "looks like a mask"
    COPY = "exact copy"
    CONFLICT = "duplicate with opposite labels"


@dataclass(frozen=True)
class Entry:
    file: Path
    label: str = ""
    """One of LABELS, or "" if there is none."""
    source: str = ""
    dataset: str = ""
    """The catalogue's name, or "" for a user's own data. Patient ids are compared within it."""
    sheet: Path | None = None
    patient: str = ""
    masks: tuple[Path, ...] = ()
    companions: tuple[Path, ...] = ()
    """Files that belong to the scan and are not used."""
    birads: str = ""
    device: str = ""
    status: Status = Status.OK
    detail: str = ""
    """More on the status, or a remark on a usable scan. For this machine only."""

    @property
    def patient_key(self) -> str:
        """Equal for the scans of one patient, and "" if the patient is unknown."""
        return f"{self.dataset}/{spelling(self.patient)}" if self.patient else ""
