"""The scans that a study uses."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from bus_core import cautions
from bus_core.cache.files import digest
from bus_core.cautions import Caution
from bus_core.config import MAX_CLASSES, DataOptions, PatientIds
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.demo import DEMO
from bus_core.data.discovery.listing import Data, list_data
from bus_core.data.identity.groups import colliding_ids, sets_of
from bus_core.data.images.frame import Remark
from bus_core.data.inspection import WITHOUT_CLASS, inspect_files
from bus_core.data.listed import ListedFile, Status
from bus_core.data.metadata import CohortMetadata, SourceMetadata
from bus_core.data.scan import Scan, one_per_file
from bus_core.data.sheets.cells import is_missing
from bus_core.data.sheets.tables import positions
from bus_core.errors import BusError
from bus_core.utils.progress import say
from bus_core.utils.text import count, series

NO_MASK = "no usable mask"
MANY_FOLDERS = 5
PATIENT_CURE = "Add a `patient` column, or use --patient-folders if each patient has a folder."


@dataclass(frozen=True, repr=False)
class Cohort:
    scans: list[Scan]
    """In the order of their ids."""
    facts: CohortMetadata
    dropped: list[Scan] = field(default_factory=list)
    """Scans that could be read and are left out. A given split still keeps their patients out of training."""
    others: list[ListedFile] = field(default_factory=list)
    """The images that are no scan, such as unreadable ones."""
    patient_ids: PatientIds | None = None
    """The user's answer to whether equal ids in two sources are one patient. The groups follow it."""
    unlabelled: list[Scan] = field(default_factory=list)
    """The scans without a label, in the order of their ids. They change no group or fold of the labelled scans."""
    normal: list[Scan] = field(default_factory=list)
    """Likewise the scans that are known to show no lesion, if `normal` is not a class."""
    copies: list[Scan] = field(default_factory=list)
    """Unlabelled and normal scans that are left out, as exact copies or as duplicates of a scan with another label."""

    def __repr__(self) -> str:
        labels = Counter(scan.label for scan in one_per_file(self.scans))
        classes = series((f"{labels[label]:,} {name}" for label, name in enumerate(self.facts.classes)), MAX_CLASSES)
        return f"<Cohort of {classes} scans from {series(source.name for source in self.facts.sources)}>"

    @property
    def everyone(self) -> list[Scan]:
        return self.scans + self.dropped

    @property
    def classless(self) -> list[Scan]:
        return self.normal + self.unlabelled

    def table(self) -> pd.DataFrame:
        """A row for each scan, with all that may be published. `patient` and `lesion` are made from scan ids."""
        first: dict[str, str] = {}

        def opaque(letter: str, key: str, scan: Scan) -> str:
            return letter + first.setdefault(letter + key, scan.id[1:]) if key else ""

        rows = [
            (
                *(scan.id, scan.source, scan.group, scan.label, scan.birads, scan.listed.device),
                *(opaque("p", scan.identity.patient, scan), opaque("l", scan.identity.lesion, scan)),
                *(scan.clip, scan.facts.frame),
            )
            for scan in self.scans
        ]
        columns = ["scan", "source", "group", "label", "birads", "device", "patient", "lesion", "clip", "frame"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def headers(self) -> list[str]:
        """The headers of the sheets that list the scans."""
        tables = dict.fromkeys(scan.listed.row.headers for scan in self.scans if scan.listed.row)
        return list(dict.fromkeys(header for headers in tables for header in headers if header))

    def column(self, header: str) -> list[str]:
        """Each scan's cell under a header, in any letter case and punctuation; "" for a gap. It is private."""
        if not positions(tuple(self.headers), header):
            known = f"Choose from: {', '.join(self.headers)}." if self.headers else "Describe the scans in a sheet."
            raise BusError(f"The data has no column '{header}'. {known}")
        cells = (scan.listed.row[header] if scan.listed.row else "" for scan in self.scans)
        return ["" if is_missing(cell) else cell for cell in cells]

    def without(self, ids: Iterable[str], reason: str) -> "Cohort":
        """The cohort without these scans. The reason is published, so it must name no file or patient."""
        unwanted = set(ids)
        scans = [replace(scan, left_out=reason) if scan.id in unwanted else scan for scan in self.scans]
        return self.rebuilt(scans + self.dropped)

    def rebuilt(self, everyone: list[Scan]) -> "Cohort":
        """The cohort with these scans. Each scan with a `left_out` reason goes to `dropped`."""
        scans = sorted((scan for scan in everyone if not scan.left_out), key=lambda scan: scan.id)
        dropped = [scan for scan in everyone if scan.left_out]
        reasons = [scan.left_out for scan in one_per_file(everyone) if scan.left_out]
        reasons += [scan.listed.status.value for scan in one_per_file(self.classless + self.copies)]
        reasons += [listed.status.value for listed in self.others]
        changes = {
            "fingerprint": digest([(scan.id, scan.label, scan.group, scan.source) for scan in scans]),
            "sources": [_source_metadata(name, scans) for name in sorted({scan.source for scan in scans})],
            "duplicate_groups": len(sets_of(scans, "duplicate_set")),
            "left_out": dict(Counter(sorted(reasons))),
        }
        return replace(self, scans=scans, facts=self.facts.model_copy(update=changes), dropped=dropped)

    def noting(self, note: Caution) -> "Cohort":
        """The cohort with one more caution in `facts.notes`. It is published: it must name no one."""
        return replace(self, facts=self.facts.model_copy(update={"notes": [*self.facts.notes, note]}))


def load_cohort(data: Data, columns: Mapping[str, str] = {}, labels: Mapping[Any, str] = {}, **options: Any) -> Cohort:
    """Read labelled scans, group them by patient and duplicate, and leave out the unusable ones.

    Args:
        data: `demo`, a public dataset's name, a folder or a label sheet; or a list of those.
        columns: Our name of a column, and its header in your sheet, such as `{"label": "Befund"}`.
        labels: Your spelling of a label, and the class that it means, such as `{"4a": "malignant"}`.
        options: The other fields of `config.DataOptions`, such as `classes` and `patient_folders`.

    Returns:
        The cohort. Its `table()` has a row for each scan, and `facts.left_out` counts the other images by reason.

    >>> load_cohort("demo")
    <Cohort of 72 benign and 48 malignant scans from demo-a and demo-b>
    """
    if isinstance(labels, Mapping):
        labels = {str(written): label for written, label in labels.items()}
    return read_cohort(data, DataOptions.checked({"columns": columns, "labels": labels, **options}, "load_cohort"))


def read_cohort(data: Data, options: DataOptions, need_labels: bool = True, inputs: Collection[str] = ()) -> Cohort:
    """As `load_cohort`, with the options in one object. `list_data` explains the other arguments."""
    listing = list_data(data, options, need_labels, inputs=inputs)
    for line in listing.lines:
        say(line)
    _refuse_faulty_rows(listing.images)
    cohort = assemble(listing.images, options)
    used = one_per_file(cohort.scans if need_labels else cohort.scans + cohort.classless)
    left_out = {key: n for key, n in cohort.facts.left_out.items() if need_labels or key not in WITHOUT_CLASS}
    if not used:
        folders = series(f"{name}/" for name in options.classes)
        cures = (
            [f"Label them in a sheet with the columns file and label, or in folders {folders}."] if need_labels else []
        )
        lines = [f"None of the images can be used ({_tally(left_out)}).", *(listing.advice or cures)]
        raise BusError(f"{' '.join(lines)} `bus inspect` lists each image.", public=not listing.advice)
    if left_out:
        say(f"Using {len(used)} of {cohort.facts.found} images ({_tally(left_out)}); see `bus inspect`.", public=True)
    if clips := sum(bool(scan.clip) for scan in used):
        say(f"Using up to {count(options.frames, 'frame')} of each of {count(clips, 'clip')}.", public=True)
    if need_labels and (unknown := [scan for scan in used if not scan.patient and not scan.listed.dataset]):
        if not options.patient_folders and "patient" not in options.columns:
            _ask_about_folders(unknown)
        risk = f"No patient id for {count(len(unknown), 'scan')}, so a patient can be in training and test."
        say(f"{risk} {PATIENT_CURE}", public=True)
    if problems := Counter(scan.mask_problem for scan in used if scan.mask_problem):
        say(f"Used without a mask ({_tally(problems)}); see `bus inspect`.", public=True)
    return cohort


def assemble(images: list[ListedFile], options: DataOptions) -> Cohort:
    """Open and group the listed images. Unlike `read_cohort`, this accepts faulty rows, and may give no scan."""
    everyone, classless, others = inspect_files(images, options)
    facts = CohortMetadata(
        found=len(images),
        classes=options.classes,
        positive=options.positive,
        frames=options.frames,
        organ=options.organ,
        notes=list(_cautions(one_per_file(scan for scan in everyone if not scan.left_out), options.patient_ids)),
    )
    unlabelled = [scan for scan in classless if scan.listed.status == Status.NO_LABEL]
    normal = [scan for scan in classless if scan.listed.status == Status.NORMAL]
    copies = [scan for scan in classless if scan.left_out]
    return Cohort([], facts, [], others, options.patient_ids, unlabelled, normal, copies).rebuilt(everyone)


def with_masks(cohort: Cohort, purpose: str) -> Cohort:
    """The cohort without the scans that lack an outline, so that all encoders are compared on the same scans."""
    bare = [scan for scan in cohort.scans if not scan.has_outline]
    if len(bare) == len(cohort.scans):
        boxes = " A box gives no shape." if any(scan.masks for scan in bare) else ""
        raise BusError(
            f"No scan has a usable mask, and {purpose} needs them.{boxes} Add a `mask` column to the sheet.",
            public=True,
        )
    if lost := {scan.listed.label for scan in bare} - {scan.listed.label for scan in cohort.scans if scan.has_outline}:
        raise BusError(
            f"No {' or '.join(sorted(lost))} scan has an outline, and {purpose} needs one for every scan. Add the "
            "masks. For a class without lesions, choose an encoder that needs no mask.",
            public=True,
        )
    if bare:
        say(f"Leaving out {count(len(bare), 'scan')} without an outline, which {purpose} needs:", public=True)
        say("\n".join(dict.fromkeys(f"  {scan.file}" for scan in bare)))
    # A given split may take a dropped scan back, but not one without a mask.
    return cohort.rebuilt([s if s.has_outline else replace(s, left_out=NO_MASK) for s in cohort.everyone])


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{reason}: {number}" for reason, number in counts.items())


def _ask_about_folders(scans: list[Scan]) -> None:
    """Stop if the scans of one class lie in many folders, and a split could part the scans of a folder."""
    folders, groups = defaultdict(set), defaultdict(set)
    for scan in scans:
        folders[scan.source, scan.split, scan.label].add(scan.file.parent)
        groups[scan.file.parent].add(scan.group)
    fullest = max(groups, key=lambda folder: len(groups[folder]))
    if max(map(len, folders.values())) >= MANY_FOLDERS and len(groups[fullest]) > 1:
        raise BusError(
            f"The scans have no patient ids, and lie in {len(groups):,} folders, such as {fullest}. If each patient "
            "has a folder, pass --patient-folders; if not, `--column patient=`."
        )


def _refuse_faulty_rows(images: list[ListedFile]) -> None:
    """One message gives the first row of each kind of fault."""
    faults = [listed for listed in images if listed.status in (Status.MISSING, Status.UNKNOWN_LABEL)]
    if faults:
        firsts = {listed.status: listed.detail for listed in reversed(faults)}
        more = f" `bus inspect` lists all {len(faults)} faulty rows." if len(faults) > len(firsts) else ""
        raise BusError(" ".join(firsts.values()) + more)


def _cautions(scans: list[Scan], patient_ids: PatientIds | None) -> Iterator[Caution]:
    if versions := sets_of(scans, "original"):
        yield cautions.data.versions_of_pictures(scans=sum(map(len, versions)), pictures=len(versions))
    if rounded := sum(bool(scan.listed.rounded_id) for scan in scans):
        yield cautions.data.rounded_patient_ids(scans=rounded)
    ids, sources = colliding_ids(scans)
    if ids and patient_ids is None:
        yield cautions.data.undecided_patient_ids(ids=ids, sources=sources)
    elif ids and patient_ids == "per-source":
        yield cautions.data.patient_ids_per_source(ids=ids, sources=sources)
    remarks = Counter(remark for scan in scans for remark in scan.facts.remarks)
    for remark in (Remark.COLOUR_FLOW, Remark.SPLIT_SCREEN):
        if remarks[remark]:
            yield cautions.data.remark_on_scans(remark=remark, advice=remark.advice, scans=remarks[remark])


def _source_metadata(name: str, scans: list[Scan]) -> SourceMetadata:
    files = [scan.listed for scan in scans if scan.source == name]
    public = DATASETS.get(files[0].dataset)
    return SourceMetadata(
        name=name,
        citation=public.citation if public else "",
        licence=public.licence if public else "",
        simulated=any(listed.dataset == DEMO for listed in files),
        has_patients=all(listed.patient for listed in files),
    )
