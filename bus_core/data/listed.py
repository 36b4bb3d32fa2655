"""What a sheet, a folder or a dataset says about one file, before the file is opened."""

import datetime
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import patient_key
from bus_core.data.sheets.spellings import TRAIN, UNUSED
from bus_core.data.sheets.tables import SheetRow

Masks = tuple[Path | Box, ...]


class Status(StrEnum):
    """`ok`, or why a file is left out. These phrases are published with a study."""

    OK = "ok"
    NORMAL = "normal scan"
    NO_LABEL = "no label"
    UNKNOWN_LABEL = "unknown label"
    MISSING = "missing file"
    NOT_LISTED = "not in the sheet"
    EXCLUDED = "excluded in the sheet"
    NOT_B_MODE = "not B-mode"
    OUTLINED = "outline drawn in"
    LONE_MASK = "mask without a scan"
    UNREADABLE = "unreadable"
    BLANK = "blank image"
    LIKE_A_MASK = "looks like a mask"
    COPY = "exact copy"
    CONFLICT = "duplicate with opposite labels"
    SEVERAL_LABELS = "one file with several labels"
    NOT_AN_IMAGE = "not an image"


@dataclass(frozen=True)
class ListedFile:
    file: Path
    label: str = ""
    """A dataset's reader gives the label as written. `list_data` turns it into a class, `normal`, or ""."""
    source: str = ""
    dataset: str = ""
    """The catalogue's name, or "" for a user's own data. Patient ids are compared within it."""
    sheet: Path | None = None
    row: SheetRow | None = field(default=None, compare=False, repr=False)
    """The scan's row of the sheet, with all its columns."""
    patient: str = ""
    rounded_id: str = ""
    """A patient id that a spreadsheet has rounded. It keeps scans together, but names no one patient."""
    lesion: str = ""
    masks: Masks = ()
    box: Box | None = None
    """The box that the user's sheet draws around the lesion. It is among `masks` only if there is no other mask."""
    companions: tuple[Path, ...] = ()
    """Files that belong to the scan and are not used."""
    birads: str = ""
    device: str = ""
    split: str = ""
    """TRAIN, VALIDATION, TEST or UNUSED; "" if the source does not say."""
    test_set: str = ""
    """For a test scan: `test`, or a name such as `external test`."""
    fold: str = ""
    """The fold in which the scan is tested, as the source numbers it."""
    split_in_sheet: bool = False
    """The user's own sheet or folders give a split or folds, which is used without being asked for."""
    date: datetime.date | None = None
    pixel_size_mm: float | None = None
    faults: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Why `split`, `fold`, `date` or `box` could not be read. A fault stops only work that needs the column."""
    status: Status = Status.OK
    detail: str = ""
    """More on the status, or a remark on a usable scan. For this machine only."""

    @property
    def patient_key(self) -> str:
        """Equal for the scans of one patient, and "" if the patient is unknown."""
        return patient_key(self.patient, self.dataset)

    def cells(self, has_split: bool, path: Callable[[Path], str] = str) -> dict[str, str]:
        """A row of a label sheet that is read back as this file. A split that could not be read still stops a study.

        `has_split` says that the user gives a split for some file of the sheet, and `path` writes a path.
        """
        side = (self.test_set or self.split) if self.split_in_sheet else ""
        side = "" if side == UNUSED or not has_split else side or TRAIN
        boxes = [mask for mask in self.masks if isinstance(mask, Box)] or filter(None, [self.box])
        return {
            "file": path(self.file),
            "source": self.source,
            "label": self.label,
            "patient": self.patient or self.rounded_id,
            "mask": ";".join(path(mask) for mask in self.masks if isinstance(mask, Path)),
            "birads": self.birads,
            "device": self.device,
            "lesion": self.lesion,
            "box": ";".join(map(str, boxes)),
            "split": "unclear" if "split" in self.faults else side,
            "fold": "unclear" if "fold" in self.faults else self.fold if self.split_in_sheet else "",
            "date": str(self.date or ""),
            "pixel_size_mm": str(self.pixel_size_mm or ""),
        }


def files_of(found: Iterable[ListedFile]) -> set[Path]:
    """The scans, masks, sheets and other files that these files account for."""
    named = (file for listed in found for file in (listed.file, listed.sheet, *listed.masks, *listed.companions))
    return {file for file in named if isinstance(file, Path)}
