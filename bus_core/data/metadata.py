"""What may be published about a cohort."""

from pydantic import BaseModel

from bus_core.cautions import Caution
from bus_core.config import CLASSES, ORGAN
from bus_core.targets import Target


class SourceMetadata(BaseModel):
    name: str
    citation: str = ""
    licence: str = ""
    simulated: bool = False
    has_patients: bool = False


class CohortMetadata(BaseModel):
    """What may be said of a cohort in public: no file names, no patient ids."""

    fingerprint: str = ""
    sources: list[SourceMetadata] = []
    found: int
    left_out: dict[str, int] = {}
    """Images that were found and not used, counted by reason. Here and in `found`, a clip is one image."""
    duplicate_groups: int = 0
    """The number of sets of duplicates among the scans in use."""
    classes: tuple[str, ...] = CLASSES
    """The name of each label, from 0."""
    positive: str = ""
    """The class that the user chose with `--positive`."""
    frames: int = 1
    """The largest number of frames that are used of one clip."""
    organ: str = ORGAN
    notes: list[Caution] = []
    """Cautions about the data. They are published, so they name no file and no patient."""

    @property
    def is_of_breast(self) -> bool:
        return ORGAN in self.organ.casefold()

    @property
    def target(self) -> Target:
        return Target(self.classes, self.positive)

    @property
    def simulated(self) -> bool:
        return any(source.simulated for source in self.sources)
