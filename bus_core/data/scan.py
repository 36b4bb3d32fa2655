"""One scan of a cohort: a frame of a file, with all that is known about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bus_core.data.images.frame import Frame
from bus_core.data.images.reading import decode, decode_frames, middle_of, read_image
from bus_core.data.listed import ListedFile, Masks, Status
from bus_core.data.masks.lesion import MaskProblem, MaskState
from bus_core.data.masks.reading import read_lesion
from bus_core.data.quality.facts import ScanFacts
from bus_core.data.sheets.spellings import NORMAL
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
    linked: tuple[str, ...] = ()
    """For a scan without a class: the groups of all labelled scans with which it shares a patient or a picture."""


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
    clip: str = ""
    """An opaque id that the frames of one clip share; "" for a still."""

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
    def pixel_size_mm(self) -> float | None:
        """The side of one pixel of `pixels()`, if the file or else the sheet states it."""
        return self.facts.pixel_size_mm or self.listed.pixel_size_mm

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
        """Why the listed masks are not used. An empty mask is a problem only under the label of a lesion."""
        has_lesion = self.listed.label.casefold() not in ("", NORMAL)
        return MaskProblem.EMPTY if has_lesion and self.facts.mask_state == MaskState.EMPTY else self.facts.mask_problem

    def relisted(self, **changes: Any) -> "Scan":
        """The scan with other values in `listed`."""
        return replace(self, listed=replace(self.listed, **changes))

    def pixels(self) -> np.ndarray:
        """Grey uint8 values, height by width. For many frames of a clip, `decoded` is quicker."""
        return read_image(self.file, self.facts.frame)

    def mask(self, frame: Frame | None = None) -> np.ndarray:
        """Booleans in the shape of `pixels()`, true on the lesion. Give the scan's `frame` if it is decoded already."""
        if not self.masks:
            raise BusError(f"Scan {self.id} has no usable mask. Run `bus inspect` to see why.")
        return read_lesion(self.masks, self.file, frame or decode(self.file, self.facts.frame)).mask


def by_file(scans: Iterable[Scan]) -> list[list[Scan]]:
    """The scans of each file, in the order of their frames."""
    files = defaultdict(list)
    for scan in scans:
        files[scan.file].append(scan)
    return [sorted(frames, key=lambda scan: scan.facts.frame) for frames in files.values()]


def decoded(scans: Iterable[Scan]) -> Iterator[tuple[Scan, Frame]]:
    """Each scan with its frame, in the order of `by_file`. Each file is decoded once.

    >>> from bus_core import load_cohort
    >>> [frame.pixels().shape == scan.mask(frame).shape for scan, frame in decoded(load_cohort("demo").scans[:2])]
    [True, True]
    """
    for members in by_file(scans):
        indices = sorted({scan.facts.frame for scan in members})
        for frame in decode_frames(members[0].file, lambda _: indices):  # noqa: B023
            yield from ((scan, frame) for scan in members if scan.facts.frame == frame.index)


def one_per_file(scans: Iterable[Scan]) -> list[Scan]:
    """Every still, and one frame for each clip: the most central of those in use, with a mask if any has one."""
    scans = list(scans)
    chosen: dict[ListedFile, Scan] = {}

    def rank(scan: Scan) -> tuple[bool, bool, int]:
        return bool(scan.left_out), not scan.masks, abs(scan.facts.frame - middle_of(scan.facts.frames))

    for scan in sorted((scan for scan in scans if scan.clip), key=rank):
        chosen.setdefault(replace(scan.listed, status=Status.OK), scan)
    return [scan for scan in scans if not scan.clip] + list(chosen.values())


def scan_id(content: str) -> str:
    """An opaque id, made from the digest of the pixels. The letter keeps spreadsheets from seeing a number."""
    return "s" + content[:16]
