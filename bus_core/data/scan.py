"""One scan of a cohort: a frame of a file, with all that is known about it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bus_core.data.images.reading import decode, read_image
from bus_core.data.listed import ListedFile, Masks
from bus_core.data.masks.lesion import MaskProblem, MaskState
from bus_core.data.masks.reading import read_lesion
from bus_core.data.quality.facts import ScanFacts
from bus_core.errors import BusError


@dataclass(frozen=True)
class Identity:
    """What a scan has in common with other scans. Each key is "" if it is unknown."""

    group: str = ""
    """Equal for the scans that no split may part."""
    patient: str = ""
    lesion: str = ""
    original: str = ""
    """Equal for duplicates, and for files that are named as versions of one picture."""
    duplicate_set: int = 0
    """The number of the scan's set of duplicates, from 1; 0 if it has no duplicate."""
    dicom_keys: tuple[str, ...] = ()
    """The keys of the patient and the study in the DICOM header, without placeholders."""


@dataclass(frozen=True)
class Scan:
    """A study publishes only the id, label, source and group of a scan, and its BI-RADS category and device."""

    listed: ListedFile
    facts: ScanFacts = field(repr=False)
    label: int
    """The index of the scan's class in the target, or `targets.UNLABELLED`."""
    identity: Identity = field(default=Identity(), repr=False)
    left_out: str = ""
    """Why the scan is not among the cohort's scans; "" if it is."""

    @property
    def id(self) -> str:
        return scan_id(self.content)

    @property
    def content(self) -> str:
        return self.facts.content

    @property
    def file(self) -> Path:
        return self.listed.file

    @property
    def source(self) -> str:
        return self.listed.source

    @property
    def patient(self) -> str:
        return self.listed.patient

    @property
    def birads(self) -> str:
        return self.listed.birads

    @property
    def split(self) -> str:
        return self.listed.split

    @property
    def group(self) -> str:
        return self.identity.group

    @property
    def identities(self) -> tuple[str, ...]:
        """The keys by which the scan's patient can be recognised in other data."""
        return tuple(filter(None, dict.fromkeys([self.listed.patient_key, *self.identity.dicom_keys])))

    @property
    def masks(self) -> Masks:
        """The files or the box that mark the lesion; none if they cannot be used."""
        return self.listed.masks if self.mask_content else ()

    @property
    def mask_content(self) -> str:
        return self.facts.mask_content

    @property
    def has_outline(self) -> bool:
        return self.facts.mask_state == MaskState.OUTLINED

    @property
    def mask_problem(self) -> str:
        """Why the listed masks are not used. An empty mask is a problem because each class has a lesion."""
        return MaskProblem.EMPTY if self.facts.mask_state == MaskState.EMPTY else self.facts.mask_problem

    def relisted(self, **changes: Any) -> "Scan":
        """The scan with other values in `listed`."""
        return replace(self, listed=replace(self.listed, **changes))

    def pixels(self) -> np.ndarray:
        """Grey uint8 values, height by width."""
        return read_image(self.file, self.facts.frame)

    def mask(self) -> np.ndarray:
        """Booleans in the shape of `pixels()`, true on the lesion."""
        if not self.masks:
            raise BusError(f"Scan {self.id} has no usable mask. Run `bus inspect` to see why.")
        return read_lesion(self.masks, self.file, decode(self.file, self.facts.frame)).mask


def scan_id(content: str) -> str:
    """An opaque id, made from the digest of the pixels. The letter keeps spreadsheets from seeing a number."""
    return "s" + content[:16]
