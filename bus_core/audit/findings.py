"""What a user should know about their data before training on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from bus_core.config import CLASSES, ORGAN
from bus_core.data.cells import spelling
from bus_core.data.cohort import PATIENT_CURE, assemble
from bus_core.data.demo import DEMO
from bus_core.data.entry import NORMAL, TEST, Entry, Status
from bus_core.data.folds import split_cohort
from bus_core.data.groups import PLACEHOLDER_SHARE
from bus_core.data.inspection import InspectedScan, Inspection
from bus_core.data.io.frame import Remark, middle
from bus_core.data.io.mask_problems import MaskProblem
from bus_core.data.sources.catalogue import DATASETS
from bus_core.errors import BusError
from bus_core.utils.text import count, series


@dataclass(frozen=True)
class Finding:
    headline: str
    cases: Sequence[str] = ()
    """The files, rows or patients concerned."""


def findings(found: Inspection) -> list[Finding]:
    """The most serious first."""
    checks = (_obstacles, _duplicates, _left_out, _flaws, _missing_ids, _shared_ids, _split, _datasets, _remarks)
    return [finding for check in checks for finding in check(found)]


def _obstacles(found: Inspection) -> Iterator[Finding]:
    for status in (Status.MISSING, Status.UNKNOWN_LABEL):
        if rows := [entry.detail for entry in found.others if entry.status == status]:
            yield Finding(f"A study will not start: {status} in {count(len(rows), 'row')}.", rows)
    if absent := [name for name in found.classes if all(s.entry.label != name for s in found.usable)]:
        yield Finding(f"A study will not start: there is no usable {' or '.join(absent)} scan.")


def _duplicates(found: Inspection) -> Iterator[Finding]:
    sets = found.duplicate_sets
    if conflicts := [members for members in sets if members[0].entry.status == Status.CONFLICT]:
        locked = any(s.entry.split_in_sheet and s.entry.split == TEST for members in conflicts for s in members)
        yield Finding(
            f"Opposite labels in {count(len(conflicts), 'set')} of duplicates: "
            f"their {sum(map(len, conflicts))} scans are left out{', except from the given test set' * locked}.",
            [", ".join(f"{s.entry.file.name} [{s.entry.label}]" for s in members) for members in conflicts],
        )
    if sets:
        yield Finding(
            f"{sum(map(len, sets)):,} scans are duplicates, in {count(len(sets), 'set')}. "
            "Each set stays on one side of every split."
        )
    if named := [members for members in found.versions if len({s.duplicates or s.scan.id for s in members}) > 1]:
        yield Finding(
            f"The data looks augmented: {sum(map(len, named)):,} scans are named as versions of "
            f"{count(len(named), 'picture')}. Versions stay on one side of every split, but a test set counts each "
            "of them. Prefer the original scans.",
            [series(s.entry.file.name for s in members) for members in named],
        )
    for what, key in (("sources", lambda e: e.source), ("patient ids", lambda e: e.patient_key)):
        if spanning := [members for members in sets if len({key(s.entry) for s in members} - {""}) > 1]:
            cases = [", ".join(str(s.entry.file) for s in members) for members in spanning]
            yield Finding(f"Different {what} in {count(len(spanning), 'set')} of duplicates.", cases)


def _left_out(found: Inspection) -> Iterator[Finding]:
    told = (Status.OK, Status.MISSING, Status.UNKNOWN_LABEL, Status.CONFLICT)
    for status in Status:
        if status not in told and (left := [entry for entry in found.entries if entry.status == status]):
            expected = status in (Status.NORMAL, Status.NOT_B_MODE)
            cases = [] if expected else [f"{e.file} ({e.detail})" if e.detail else str(e.file) for e in left]
            if status == Status.VIDEO:
                yield Finding(f"Left out: {count(len(left), 'video')}. Export a frame of each as an image.", cases)
            else:
                yield Finding(f"Left out, {status}: {count(len(left), 'image')}.", cases)


def _flaws(found: Inspection) -> Iterator[Finding]:
    for problem in MaskProblem:
        if files := [str(s.entry.file) for s in found.usable if s.probe.mask_problem == problem]:
            headline = f"{_capital(problem)}: {count(len(files), 'scan')}, usable without a mask. {problem.advice}"
            yield Finding(headline, files)
    if boxed := [str(s.entry.file) for s in found.usable if s.scan.masks and not s.scan.has_outline]:
        yield Finding(f"Only a box: {count(len(boxed), 'scan')}. It shows where the lesion is, but no shape.", boxed)
    if remarks := sorted(s.entry.detail for s in found.usable if s.entry.detail):
        yield Finding(f"A cell was not understood in {count(len(remarks), 'row')}, and is ignored.", remarks)


def _missing_ids(found: Inspection) -> Iterator[Finding]:
    entries = [scan.entry for scan in found.usable]
    if rounded := sorted({entry.rounded_id for entry in entries} - {""}):
        yield Finding(
            f"{count(len(rounded), 'damaged patient id')}: a spreadsheet has rounded long numbers to scientific "
            "notation. Scans with equal ones stay together. Export the ids again, as text.",
            rounded,
        )
    for (source, public), number in sorted(Counter((e.source, e.dataset) for e in entries if not e.patient).items()):
        yield Finding(
            f"No patient id for {count(number, 'scan')} of {source}: different views of one patient can fall on "
            f"both sides of a split, which makes the scores too high.{'' if public else f' {PATIENT_CURE}'}"
        )
    if found.placeholders:
        yield Finding(
            f"{count(len(found.placeholders), 'id')} in the DICOM files is shared by many of the sheet's patients, "
            "and is ignored as a placeholder.",
            found.placeholders,
        )
    for _, size in Counter(scan.group for scan in found.usable).most_common(1):
        if size > max(PLACEHOLDER_SHARE * len(entries), 10):
            yield Finding(f"One group holds {size:,} of the {len(entries):,} scans. Is a patient id a placeholder?")


def _shared_ids(found: Inspection) -> Iterator[Finding]:
    if padded := _patients_with_several(found.usable, lambda entry: spelling(entry.patient)):
        yield Finding(
            f"Ids that differ only in leading zeros are taken for one: {count(len(padded), 'patient')}.", padded
        )
    if found.numbered_alike:
        yield Finding(
            f"The sources {series(found.numbered_alike)} each number their patients from 1. Equal numbers stay "
            "together in random folds. They are taken for different patients under leave-source-out, and in a given "
            "split if a `source` column names the sites. If they are the same, give the ids one common prefix."
        )
    if shared := _patients_with_several(found.usable, lambda entry: (entry.source, entry.sheet)):
        yield Finding(
            f"{count(len(shared), 'patient id')} found in several sources or sheets, each taken for one "
            "patient. If sites number their patients separately, give each site a prefix.",
            shared,
        )
    by_file = defaultdict(set)
    for scan in (scan for scan in found.usable if scan.entry.patient):
        for key in scan.scan.identities[1:]:
            by_file[key].add(scan.entry.patient)
    if joined := sorted({series(sorted(patients)) for patients in by_file.values() if len(patients) > 1}):
        yield Finding(
            "Some different patient ids have one DICOM patient or study id. Their scans stay together.", joined
        )
    if mixed := _patients_with_several(found.usable, lambda entry: entry.label):
        both = " and ".join(found.classes)
        yield Finding(f"{count(len(mixed), 'patient')} with both {both} scans; all are kept.", mixed)


def _patients_with_several(scans: list[InspectedScan], feature: Callable[[Entry], Hashable]) -> list[str]:
    patients = defaultdict(list)
    for scan in (scan for scan in scans if scan.entry.patient):
        patients[scan.scan.patient_key].append(scan.entry)
    return sorted(
        " = ".join(sorted({entry.patient for entry in entries}))
        for entries in patients.values()
        if len(set(map(feature, entries))) > 1
    )


def _split(found: Inspection) -> Iterator[Finding]:
    """What a study will make of the data's own split."""
    in_sheet = any(scan.entry.split_in_sheet for scan in found.usable)
    if not in_sheet:
        if any(scan.entry.split or scan.entry.fold for scan in found.usable):
            yield Finding("The data comes with a split of its own. A study uses it only with `--protocol given`.")
        return
    try:
        splits = split_cohort(assemble(found, ORGAN), "given", 1, seed=0)
    except BusError as error:
        yield Finding(f"A study with the given split will not start. {error}")
        return
    sizes = (f"{len(fold.train):,} / {len(fold.validation):,} / {len(fold.test):,}" for fold in splits.folds)
    yield Finding(f"The given split has {series(sizes, most=12)} training / validation / test scans.")
    for note in splits.notes:
        yield Finding(note, [str(scan.file) for scan in splits.cohort.dropped if scan.left_out in note])


def _datasets(found: Inspection) -> Iterator[Finding]:
    scans = Counter((entry.dataset, entry.label) for entry in found.entries if entry.status != Status.NOT_B_MODE)
    datasets = {dataset for dataset, _ in scans}
    for name in sorted(datasets & DATASETS.keys()):
        here, published = tuple(scans[name, label] for label in (*CLASSES, NORMAL)), DATASETS[name].published
        if here != published and found.classes == CLASSES:
            ours, theirs = (" / ".join(map(str, numbers)) for numbers in (here, published))
            yield Finding(f"{name} has {ours} benign / malignant / normal scans here; {theirs} were published.")
    if DEMO in datasets:
        yield Finding("The demo scans are simulated. They say nothing about real lesions.")


def _remarks(found: Inspection) -> Iterator[Finding]:
    def case(scan: InspectedScan) -> str:
        frames = scan.probe.frames
        return f"{scan.entry.file} (frame {middle(frames) + 1} of {frames})" if frames > 1 else str(scan.entry.file)

    for remark in Remark:
        if cases := [case(scan) for scan in found.usable if remark in scan.probe.remarks]:
            yield Finding(f"{_capital(remark)}: {count(len(cases), 'scan')}. {remark.advice}", cases)


def _capital(phrase: str) -> str:
    return phrase[0].upper() + phrase[1:]
