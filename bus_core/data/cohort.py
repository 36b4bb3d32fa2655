"""The scans that a study uses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike, fspath

import pandas as pd

from bus_core.cache.files import digest
from bus_core.cautions import Caution
from bus_core.config import CLASSES, ORGAN, DataOptions
from bus_core.data.cells import is_missing
from bus_core.data.demo import DEMO
from bus_core.data.entry import Entry, Status
from bus_core.data.inspection import Inspection, inspect_entries
from bus_core.data.io.frame import Remark
from bus_core.data.io.sheets import positions
from bus_core.data.metadata import CohortMetadata, SourceMetadata
from bus_core.data.scan import Scan
from bus_core.data.sources.catalogue import DATASETS
from bus_core.data.sources.listing import list_data
from bus_core.errors import BusError
from bus_core.utils.progress import say
from bus_core.utils.text import count, series

Data = str | PathLike[str] | Sequence[str | PathLike[str]]
NO_MASK = "no usable mask"
PATIENT_CURE = "Add a `patient` column, or use --patient-folders if each patient has a folder."


@dataclass(frozen=True, repr=False)
class Cohort:
    scans: list[Scan]
    """In the order of their ids."""
    facts: CohortMetadata
    dropped: list[Scan] = field(default_factory=list)
    """Scans that could be read and are left out. A given split still keeps their patients out of training."""

    def __repr__(self) -> str:
        labels = Counter(scan.label for scan in self.scans)
        classes = " and ".join(f"{labels[label]:,} {name}" for label, name in enumerate(self.facts.classes))
        return f"<Cohort of {classes} scans from {series(source.name for source in self.facts.sources)}>"

    def table(self) -> pd.DataFrame:
        """A row for each scan, with all that may be published. `patient` and `lesion` are made from scan ids."""
        first: dict[str, str] = {}

        def opaque(letter: str, key: str, scan: Scan) -> str:
            return letter + first.setdefault(letter + key, scan.id[1:]) if key else ""

        rows = [
            (
                *(scan.id, scan.source, scan.group, scan.label, scan.birads, scan.device),
                *(opaque("p", scan.patient_key, scan), opaque("l", scan.lesion_key, scan)),
            )
            for scan in self.scans
        ]
        return pd.DataFrame(rows, columns=["scan", "source", "group", "label", "birads", "device", "patient", "lesion"])

    @property
    def headers(self) -> list[str]:
        """The headers of the sheets that list the scans."""
        tables = dict.fromkeys(scan.row.headers for scan in self.scans if scan.row)
        return list(dict.fromkeys(header for headers in tables for header in headers if header))

    def column(self, header: str) -> list[str]:
        """Each scan's cell under a header, in any letter case and punctuation; "" for a gap. It is private."""
        if not positions(tuple(self.headers), header):
            known = f"Choose from: {', '.join(self.headers)}." if self.headers else "Describe the scans in a sheet."
            raise BusError(f"The data has no column '{header}'. {known}")
        cells = (scan.row[header] if scan.row else "" for scan in self.scans)
        return ["" if is_missing(cell) else cell for cell in cells]

    def without(self, ids: Iterable[str], reason: str) -> "Cohort":
        """The rest of the scans, in their groups. The reason is published: it must name no one."""
        unwanted = set(ids)
        scans = [replace(scan, left_out=reason) if scan.id in unwanted else scan for scan in self.scans]
        return self.rebuilt(scans + self.dropped)

    def rebuilt(self, everyone: list[Scan]) -> "Cohort":
        """The cohort after a change to its scans and its dropped scans, which `Scan.left_out` tells apart."""
        scans = sorted((scan for scan in everyone if not scan.left_out), key=lambda scan: scan.id)
        dropped = [scan for scan in everyone if scan.left_out]
        before, after = (Counter(scan.left_out for scan in group) for group in (self.dropped, dropped))
        sources, known = {scan.source for scan in scans}, {source.name: source for source in self.facts.sources}
        changes = {
            "fingerprint": _fingerprint(scans),
            "sources": [known.get(name) or SourceMetadata(name=name) for name in sorted(sources)],
            "left_out": dict(Counter(self.facts.left_out) - before + after),
        }
        return Cohort(scans, self.facts.model_copy(update=changes), dropped)

    def noting(self, note: str) -> "Cohort":
        """The cohort with one more caution in `facts.notes`. It is published: it must name no one."""
        return replace(
            self, facts=self.facts.model_copy(update={"notes": [*self.facts.notes, Caution.model_validate(note)]})
        )


def load_cohort(
    data: Data,
    columns: Mapping[str, str] = {},
    labels: Mapping[str, str] = {},
    *,
    classes: tuple[str, str] = CLASSES,
    organ: str = ORGAN,
    patient_folders: bool = False,
) -> Cohort:
    """Read labelled scans, group them by patient and duplicate, and leave out the unusable ones.

    Args:
        data: `demo`, a public dataset's name, a folder or a label sheet; or a list of those.
        columns: Our name of a column, and its header in your sheet, such as `{"label": "Befund"}`.
        labels: Your spelling of a label, and the class that it means, such as `{"4a": "malignant"}`.
        classes: The names of the negative and the positive class.
        organ: What the scans show, for the text of reports.
        patient_folders: Take patients from folders, as in `benign/PATIENT/scan.png`.

    Returns:
        The cohort. Its `table()` has a row for each scan, and `facts.left_out` counts the other images by reason.

    >>> load_cohort("demo")
    <Cohort of 72 benign and 48 malignant scans from demo-a and demo-b>
    """
    if isinstance(labels, Mapping):
        labels = {str(written): label for written, label in labels.items()}
    given = dict(columns=columns, labels=labels, classes=classes, organ=organ, patient_folders=patient_folders)  # noqa: C408
    return read_cohort(data, DataOptions.checked(given, "load_cohort"))


def read_cohort(data: Data, options: DataOptions) -> Cohort:
    """As `load_cohort`, with the options in one object."""
    listing = list_data(data_items(data), options)
    for line in listing.lines:
        say(line)
    _refuse_faulty_rows(listing.entries)
    found = inspect_entries(listing.entries, options.classes)
    cohort = assemble(found, options.organ)
    left_out = ", ".join(f"{reason}: {number}" for reason, number in cohort.facts.left_out.items())
    if not cohort.scans:
        raise BusError(
            f"None of the images can be used ({left_out}). Label them in a sheet with the columns file and label, "
            f"or in folders {'/ and '.join(options.classes)}/; `bus inspect` lists each one.",
            public=True,
        )
    if left_out:
        say(f"Using {len(cohort.scans)} of {cohort.facts.found} images ({left_out}); see `bus inspect`.", public=True)
    if unknown := sum(not scan.entry.patient and not scan.entry.dataset for scan in found.usable):
        say(
            f"No patient id for {count(unknown, 'scan')}, so a patient can be in training and test. {PATIENT_CURE}",
            public=True,
        )
    if problems := Counter(scan.probe.mask_problem for scan in found.usable if scan.probe.mask_problem):
        say(
            f"Used without a mask ({', '.join(f'{key}: {n}' for key, n in problems.items())}); see `bus inspect`.",
            public=True,
        )
    return cohort


def data_items(data: Data) -> list[str]:
    """The names and paths as text, as they were typed."""
    try:
        return [fspath(data)] if isinstance(data, str | PathLike) else [fspath(item) for item in data]
    except TypeError:
        raise BusError(f"The data must be a name, a path or a list of them, not a {type(data).__name__}.") from None


def assemble(found: Inspection, organ: str) -> Cohort:
    """The cohort of an inspection's usable scans. It may have none."""
    scans = [scan.scan for scan in found.usable]
    by_source: dict[str, list[Entry]] = {}
    for scan in found.usable:
        by_source.setdefault(scan.entry.source, []).append(scan.entry)
    facts = CohortMetadata(
        fingerprint=_fingerprint(scans),
        sources=[_source_metadata(name, by_source[name]) for name in sorted(by_source)],
        found=len(found.entries),
        left_out=Counter(sorted(str(entry.status) for entry in found.entries if entry.status != Status.OK)),
        duplicate_groups=len(found.duplicate_sets),
        classes=found.classes,
        organ=organ,
        notes=list(_notes(found)),
    )
    return Cohort(scans, facts, [scan.scan for scan in found.scans if scan.scan.left_out])


def with_masks(cohort: Cohort, purpose: str) -> Cohort:
    """The scans that have an outline. The others are named here, and leave the study for every encoder alike."""
    bare = [scan for scan in cohort.scans if not scan.has_outline]
    if len(bare) == len(cohort.scans):
        boxes = " A box gives no shape." if any(scan.masks for scan in bare) else ""
        raise BusError(
            f"No scan has a usable mask, and {purpose} needs them.{boxes} Add a `mask` column to the sheet.",
            public=True,
        )
    if bare:
        say(f"Leaving out {len(bare)} scans without a usable mask, which {purpose} needs:", public=True)
        say("\n".join(f"  {scan.file}" for scan in bare))
    # A given split may take a dropped scan back, but not one without a mask.
    everyone = cohort.scans + cohort.dropped
    if all(scan.has_outline for scan in everyone):
        return cohort
    return cohort.rebuilt([scan if scan.has_outline else replace(scan, left_out=NO_MASK) for scan in everyone])


def _refuse_faulty_rows(entries: list[Entry]) -> None:
    """One message gives the first row of each kind of fault."""
    faults = [entry for entry in entries if entry.status in (Status.MISSING, Status.UNKNOWN_LABEL)]
    if faults:
        firsts = {entry.status: entry.detail for entry in reversed(faults)}
        more = f" `bus inspect` lists all {len(faults)} faulty rows." if len(faults) > len(firsts) else ""
        raise BusError(" ".join(firsts.values()) + more)


def _notes(found: Inspection) -> Iterator[str]:
    if versions := found.versions:
        yield (
            f"{sum(map(len, versions)):,} scans are near-duplicates or augmented versions of "
            f"{count(len(versions), 'picture')}. The versions of a picture stay on one side of each split, "
            "and a test set counts every version that it holds."
        )
    if rounded := sum(bool(scan.entry.rounded_id) for scan in found.usable):
        yield (
            f"The patient ids of {count(rounded, 'scan')} are damaged: a spreadsheet has rounded them to scientific "
            "notation. Scans with equal rounded ids stay together, but are not known to be of one patient."
        )
    remarks = Counter(remark for scan in found.usable for remark in scan.probe.remarks)
    for remark in (Remark.COLOUR_FLOW, Remark.SPLIT_SCREEN):
        if remarks[remark]:
            yield f"There is {remark} in {count(remarks[remark], 'scan')}. {remark.advice}"


def _source_metadata(name: str, entries: list[Entry]) -> SourceMetadata:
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
