"""The scans that a study uses."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bus_core.cache.files import digest
from bus_core.config import CLASSES
from bus_core.data.demo import DEMO
from bus_core.data.entry import Entry, Status
from bus_core.data.inspection import InspectedScan, Inspection, survey
from bus_core.data.io.images import read_image, read_mask
from bus_core.data.locations import record_files
from bus_core.data.metadata import CohortMetadata, SourceMetadata
from bus_core.data.sources.catalogue import DATASETS
from bus_core.data.sources.listing import list_entries
from bus_core.errors import BusError
from bus_core.utils.progress import say


@dataclass(frozen=True)
class Scan:
    id: str
    """Opaque, and made from the pixels alone."""
    content: str
    file: Path
    label: int
    source: str
    patient: str = ""
    group: str = ""
    masks: tuple[Path, ...] = ()
    mask_content: str = ""
    birads: str = ""
    device: str = ""
    patient_key: str = ""
    """The patient's id with its namespace. As private as the id itself."""

    def pixels(self) -> np.ndarray:
        return read_image(self.file)

    def mask(self) -> np.ndarray:
        if not self.masks:
            raise BusError(f"Scan {self.id} has no usable mask. Run `bus inspect` to see why.")
        return read_mask(self.masks, scan=self.file)


@dataclass(frozen=True)
class Cohort:
    scans: list[Scan]
    facts: CohortMetadata

    def table(self) -> pd.DataFrame:
        rows = [(s.id, s.source, s.group, s.label, s.birads, s.device) for s in self.scans]
        return pd.DataFrame(rows, columns=["scan", "source", "group", "label", "birads", "device"])

    def without(self, ids: Iterable[str], reason: str) -> "Cohort":
        """The rest of the scans, in their groups. The reason is published: it must name no one."""
        unwanted = set(ids)
        scans = [scan for scan in self.scans if scan.id not in unwanted]
        sources = {scan.source for scan in scans}
        changes = {
            "fingerprint": _fingerprint(scans),
            "sources": [source for source in self.facts.sources if source.name in sources],
            "left_out": dict(Counter(self.facts.left_out) + Counter({reason: len(self.scans) - len(scans)})),
        }
        return Cohort(scans, self.facts.model_copy(update=changes))


def load_cohort(data: Sequence[str], columns: Mapping[str, str] = {}, labels: Mapping[str, str] = {}) -> Cohort:
    """Each item of `data` is `demo`, a dataset's name, a folder or a sheet.

    `columns` maps our column names to a sheet's headers, and `labels` its spellings to ours.
    """
    entries = list_entries(data, columns, labels)
    _refuse_faulty_rows(entries)
    cohort = _assemble(survey(entries))
    left_out = ", ".join(f"{reason}: {count}" for reason, count in cohort.facts.left_out.items())
    if not cohort.scans:
        raise BusError(
            f"None of the images can be used ({left_out}). Label them in a sheet with the columns file "
            "and label, or in folders benign/ and malignant/; `bus inspect` lists each one."
        )
    if left_out:
        say(f"Using {len(cohort.scans)} of {cohort.facts.found} images ({left_out}); see `bus inspect`.")
    record_files({scan.id: scan.file for scan in cohort.scans})
    return cohort


def _assemble(found: Inspection) -> Cohort:
    usable = found.usable
    scans = sorted(map(_scan, usable), key=lambda scan: scan.id)
    entries = found.entries
    by_source: dict[str, list[Entry]] = {}
    for sighting in usable:
        by_source.setdefault(sighting.entry.source, []).append(sighting.entry)
    facts = CohortMetadata(
        fingerprint=_fingerprint(scans),
        sources=[_source_facts(name, by_source[name]) for name in sorted(by_source)],
        found=len(entries),
        left_out=Counter(sorted(str(entry.status) for entry in entries if entry.status != Status.OK)),
        duplicate_groups=len(found.duplicate_groups),
    )
    return Cohort(scans, facts)


def _refuse_faulty_rows(entries: list[Entry]) -> None:
    faults = [entry.detail for entry in entries if entry.status in (Status.MISSING, Status.UNKNOWN_LABEL)]
    if faults:
        raise BusError(faults[0] + (f" `bus inspect` lists all {len(faults)} faulty rows." if faults[1:] else ""))


def _scan(sighting: InspectedScan) -> Scan:
    entry, probe = sighting.entry, sighting.probe
    return Scan(
        id=sighting.scan_id,
        content=probe.content,
        file=entry.file,
        label=CLASSES.index(entry.label),
        source=entry.source,
        patient=entry.patient,
        group=sighting.group,
        masks=entry.masks if probe.mask_content else (),
        mask_content=probe.mask_content,
        birads=entry.birads,
        device=entry.device,
        patient_key=entry.patient_key,
    )


def _source_facts(name: str, entries: list[Entry]) -> SourceMetadata:
    public = DATASETS.get(entries[0].dataset)
    return SourceMetadata(
        name=name,
        citation=public.citation if public else "",
        licence=public.licence if public else "",
        simulated=any(entry.dataset == DEMO for entry in entries),
        has_patients=all(entry.patient for entry in entries),
    )


def _fingerprint(scans: list[Scan]) -> str:
    return digest([(scan.id, scan.label, scan.group, scan.source) for scan in scans])


def with_masks(cohort: Cohort, purpose: str) -> Cohort:
    """The scans that have a usable mask. The others are named here, and leave the study for every encoder alike."""
    bare = [scan for scan in cohort.scans if not scan.masks]
    if len(bare) == len(cohort.scans):
        raise BusError(f"No scan has a usable mask, and {purpose} needs them. Add a `mask` column to the sheet.")
    if not bare:
        return cohort
    say(f"Leaving out {len(bare)} scans without a usable mask, which {purpose} needs:")
    say("\n".join(f"  {scan.file}" for scan in bare))
    return cohort.without([scan.id for scan in bare], "no usable mask")
