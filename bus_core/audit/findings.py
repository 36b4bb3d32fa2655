"""What a user should know about their data before training on it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bus_core.config import CLASSES
from bus_core.data.demo import DEMO
from bus_core.data.entry import LABELS, Entry, Status
from bus_core.data.inspection import InspectedScan, Inspection
from bus_core.data.io.frame import middle
from bus_core.data.sources.catalogue import DATASETS
from bus_core.utils.text import count

SUSPICIOUS_SHARE = 0.25
"""A group that holds more of the scans than this is more likely a placeholder id than a patient."""


@dataclass(frozen=True)
class Finding:
    headline: str
    cases: Sequence[str] = ()
    """The files, rows or patients concerned."""


def findings(found: Inspection) -> list[Finding]:
    """The gravest first."""
    checks = (_obstacles, _duplicates, _left_out, _flaws, _patients, _sources, _containers)
    return [finding for check in checks for finding in check(found)]


def source_auc(counts: Iterable[tuple[int, int]]) -> float:
    """The AUC of scoring each scan with its source's malignant share, from each source's (benign, malignant).

    >>> source_auc([(3, 1), (1, 3)])
    0.75
    """
    benign, malignant = np.array(list(counts), float).T
    share = malignant / (benign + malignant)
    wins = (np.sign(share[:, None] - share) + 1) / 2
    return float(malignant @ wins @ benign / (malignant.sum() * benign.sum()))


def _obstacles(found: Inspection) -> Iterator[Finding]:
    for status in (Status.MISSING, Status.UNKNOWN_LABEL):
        if rows := [entry.detail for entry in found.others if entry.status == status]:
            yield Finding(f"A study will not start: {status} in {count(len(rows), 'row')}.", rows)
    if absent := [name for name in CLASSES if all(s.entry.label != name for s in found.usable)]:
        yield Finding(f"A study will not start: there is no usable {' or '.join(absent)} scan.")


def _duplicates(found: Inspection) -> Iterator[Finding]:
    sets = found.duplicate_groups
    if conflicts := [members for members in sets if members[0].entry.status == Status.CONFLICT]:
        yield Finding(
            f"Opposite labels in {count(len(conflicts), 'set')} of duplicates: "
            f"their {sum(map(len, conflicts))} scans are left out.",
            [", ".join(f"{s.entry.file.name} [{s.entry.label}]" for s in members) for members in conflicts],
        )
    if sets:
        yield Finding(
            f"{sum(map(len, sets)):,} scans are duplicates, in {count(len(sets), 'set')}. "
            "Each set stays on one side of every split."
        )
    for what, key in (("sources", lambda e: e.source), ("patient ids", lambda e: e.patient_key)):
        if spanning := [members for members in sets if len({key(s.entry) for s in members} - {""}) > 1]:
            cases = [", ".join(str(s.entry.file) for s in members) for members in spanning]
            yield Finding(f"Different {what} in {count(len(spanning), 'set')} of duplicates.", cases)


def _left_out(found: Inspection) -> Iterator[Finding]:
    told = (Status.OK, Status.MISSING, Status.UNKNOWN_LABEL, Status.CONFLICT)
    expected = (Status.NORMAL, Status.NOT_B_MODE, Status.OUTLINED)
    entries = found.entries
    for status in Status:
        if status not in told and (left := [entry for entry in entries if entry.status == status]):
            cases = [] if status in expected else [f"{e.file} ({e.detail})" if e.detail else str(e.file) for e in left]
            yield Finding(f"Left out, {status}: {count(len(left), 'image')}.", cases)


def _flaws(found: Inspection) -> Iterator[Finding]:
    for problem in sorted({s.probe.mask_problem for s in found.usable} - {""}):
        files = [str(s.entry.file) for s in found.usable if s.probe.mask_problem == problem]
        yield Finding(f"{problem.capitalize()}: {count(len(files), 'scan')}, usable without a mask.", files)
    if remarks := sorted(s.entry.detail for s in found.usable if s.entry.detail):
        yield Finding(f"A cell was not understood in {count(len(remarks), 'row')}, and is ignored.", remarks)


def _patients(found: Inspection) -> Iterator[Finding]:
    usable = found.usable
    for source, number in sorted(Counter(s.entry.source for s in usable if not s.entry.patient).items()):
        yield Finding(
            f"No patient id for {count(number, 'scan')} of {source}: different views of one patient "
            "can fall on both sides of a split, which flatters the scores."
        )
    if shared := _patients_with_several(usable, lambda entry: (entry.source, entry.sheet)):
        yield Finding(
            f"{count(len(shared), 'patient id')} found in several sources or sheets, each taken for one "
            "patient. If sites number their patients separately, give each site a prefix.",
            shared,
        )
    if mixed := _patients_with_several(usable, lambda entry: entry.label):
        yield Finding(f"{count(len(mixed), 'patient')} with both benign and malignant scans; all are kept.", mixed)
    for _, size in Counter(s.group for s in usable).most_common(1):
        if size > max(SUSPICIOUS_SHARE * len(usable), 10):
            yield Finding(f"One group holds {size:,} of the {len(usable):,} scans. Is a patient id a placeholder?")


def _patients_with_several(sightings: list[InspectedScan], feature: Callable[[Entry], Hashable]) -> list[str]:
    entries = [sighting.entry for sighting in sightings if sighting.entry.patient]
    kinds = Counter(key for key, _ in {(entry.patient_key, feature(entry)) for entry in entries})
    return sorted({entry.patient for entry in entries if kinds[entry.patient_key] > 1})


def _sources(found: Inspection) -> Iterator[Finding]:
    counts = Counter((s.entry.source, s.entry.label) for s in found.usable)
    sources, labels = ({key[part] for key in counts} for part in (0, 1))
    if len(sources) > 1 and len(labels) > 1:
        auc = source_auc((counts[source, "benign"], counts[source, "malignant"]) for source in sources)
        yield Finding(f"The source alone predicts the label with AUC {auc:.2f} (0.50 is chance).")

    scans = Counter((e.dataset, e.label) for e in found.entries if e.status not in (Status.NOT_B_MODE, Status.OUTLINED))
    datasets = {dataset for dataset, _ in scans}
    for name in sorted(datasets & DATASETS.keys()):
        here, published = tuple(scans[name, label] for label in LABELS), DATASETS[name].published
        if here != published:
            ours, theirs = (" / ".join(map(str, numbers)) for numbers in (here, published))
            yield Finding(f"{name} has {ours} benign / malignant / normal scans here; {theirs} were published.")
    if DEMO in datasets:
        yield Finding("The demo scans are simulated. They say nothing about real lesions.")


def _containers(found: Inspection) -> Iterator[Finding]:
    if loops := [s for s in found.usable if s.probe.frames > 1]:
        cases = [f"{s.entry.file} (frame {middle(s.probe.frames) + 1} of {s.probe.frames})" for s in loops]
        yield Finding(f"{count(len(loops), 'cine loop')}: the middle frame is used.", cases)
    if whole := [str(s.entry.file) for s in found.usable if s.probe.uncropped]:
        yield Finding(
            f"No ultrasound region in {count(len(whole), 'DICOM file')}: any banner stays in the picture.", whole
        )
