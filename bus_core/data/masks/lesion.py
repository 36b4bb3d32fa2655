"""What a mask tells about a lesion, and why a mask cannot be used."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bus_core.data.images.frame import Advice
from bus_core.errors import BusError


class MaskState(StrEnum):
    """What is known about the outline of a scan's lesion."""

    OUTLINED = "outlined"
    EMPTY = "known to be empty"
    """The scan has a readable mask, and the mask marks no lesion."""
    UNKNOWN = "unknown"
    """The scan has no mask, a mask that cannot be used, or only a box."""


class Lesion(NamedTuple):
    mask: np.ndarray
    is_box: bool = False
    """Only a box was given: it tells where the lesion is, but not its shape."""

    @property
    def state(self) -> MaskState:
        if not self.mask.any():
            return MaskState.EMPTY
        return MaskState.UNKNOWN if self.is_box else MaskState.OUTLINED


class MaskProblem(Advice):
    MISSING = "missing mask", "Check its path."
    UNREADABLE = "unreadable mask", "Export it again as a PNG, white on black."
    EMPTY = "empty mask", "It marks no pixel."
    OTHER_SIZE = "mask of another size", "Export the scan and its masks at one size."
    OUTSIDE = "mask outside the scan", "It was drawn on another picture, or outside the ultrasound region."
    WHOLE = "mask covers nearly the whole frame", "Export the lesion alone, white on black."
    BACKGROUND = "mask with an unclear background", "Export the lesion white on black."
    NESTED = "mask with one label inside another", "Export the lesion's label alone, white on black."
    OVERLAY = "mask is an overlay or a picture", "Export the lesion alone, white on black, without the scan."
    OPEN_OUTLINE = "mask is an open outline", "Close the outline, or fill it."
    MARKS = "mask with text or marks", "Export the lesion alone, without letters, arrows and calipers."
    OTHER_FRAME = "mask of another frame", "Export the outlined frame and its mask as single pictures."
    AXES = "mask with unclear axes", "Save it on the grid of its scan, or export it as a PNG."
    NOT_LISTED = "scan not in the annotation file", "The file must name the scan's file exactly once."
    NO_AREA = "annotation without an area", "Draw a polygon or a box; points and lines mark no area."


class UnusableMask(BusError):
    def __init__(self, problem: MaskProblem, detail: str = "") -> None:
        super().__init__(f"Cannot use the mask: {problem}{f' ({detail})' if detail else ''}. {problem.advice}")
        self.problem, self.detail = problem, detail

    def __reduce__(self) -> tuple[type[BusError], tuple[MaskProblem, str]]:
        return UnusableMask, (self.problem, self.detail)
