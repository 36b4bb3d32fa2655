"""One scan of a cohort."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bus_core.data.entry import Masks
from bus_core.data.io.images import read_image
from bus_core.data.io.masks import read_mask
from bus_core.data.io.sheets import Row
from bus_core.errors import BusError


@dataclass(frozen=True)
class Scan:
    """Of its fields, only `id`, `label`, `source`, `group`, `birads` and `device` are ever published."""

    id: str
    """Opaque, and made from the pixels alone."""
    content: str
    file: Path
    label: int
    """0 for the negative class, 1 for the positive."""
    source: str
    patient: str = ""
    group: str = ""
    """Equal for the scans that no split may part."""
    masks: Masks = ()
    """The files, or the box, of a usable mask."""
    mask_content: str = ""
    birads: str = ""
    device: str = ""
    lesion: str = ""
    """Unique within a patient."""
    split: str = ""
    """`train`, `validation`, `test` or `unused`, if the data says so."""
    fold: str = ""
    """The fold in which the data says that it is tested."""
    date: datetime.date | None = None

    # The rest is for grouping and splitting: `Entry` and `Grouping` describe it.
    mask_is_box: bool = field(default=False, repr=False)
    patient_key: str = field(default="", repr=False)
    lesion_key: str = field(default="", repr=False)
    identities: tuple[str, ...] = field(default=(), repr=False)
    site_group: str = field(default="", repr=False)
    source_group: str = field(default="", repr=False)
    site_named: bool = field(default=False, repr=False)
    original: str = field(default="", repr=False)
    split_in_sheet: bool = field(default=False, repr=False)
    faults: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    row: Row | None = field(default=None, compare=False, repr=False)
    left_out: str = field(default="", repr=False)
    """Why it is not among the cohort's scans; "" if it is."""

    @property
    def has_outline(self) -> bool:
        """Whether it has a mask that gives the lesion's shape. A box does not."""
        return bool(self.masks) and not self.mask_is_box

    def pixels(self) -> np.ndarray:
        """Grey uint8 values, height by width."""
        return read_image(self.file)

    def mask(self) -> np.ndarray:
        """Booleans in the shape of `pixels()`, true on the lesion."""
        if not self.masks:
            raise BusError(f"Scan {self.id} has no usable mask. Run `bus inspect` to see why.")
        return read_mask(self.masks, scan=self.file)
