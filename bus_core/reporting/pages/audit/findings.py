"""What a user should know about their data before training on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from bus_core import cautions
from bus_core.config import CLASSES
from bus_core.data.cohort import PATIENT_CURE, Cohort
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.demo import DEMO
from bus_core.data.discovery.advice import MASK_CURE
from bus_core.data.identity.groups import PLACEHOLDER_SHARE, placeholder_keys, sets_of
from bus_core.data.images.frame import Remark
from bus_core.data.listed import Status
from bus_core.data.masks.lesion import MaskProblem
from bus_core.data.scan import Scan, one_per_file
from bus_core.data.sheets.spellings import NORMAL
from bus_core.data.splits.folds import split_cohort
from bus_core.errors import BusError
from bus_core.evaluation.clinical.shortcuts import find_shortcuts, grouped_folds
from bus_core.reporting.pages.audit.files import MARKED, all_images, all_scans, unused_images, usable_scans
from bus_core.reporting.render.wording import heading
from bus_core.utils.text import count, series


@dataclass(frozen=True)
class Finding:
    headline: str
    cases: Sequence[str] = ()
    """The files, rows or patients concerned."""


def findings(cohort: Cohort, on_split: list[Finding]) -> list[Finding]:
    """The most serious first. `on_split` comes from `with_given_split`."""
    before = (_obstacles, _duplicates, _left_out, _flaws, _patients, _notes)
    after = (_datasets, _remarks, _shortcuts, _marks)
    return [*chain(*(check(cohort) for check in before)), *on_split, *chain(*(check(cohort) for check in after))]


def with_given_split(cohort: Cohort) -> tuple[Cohort, list[Finding]]:
    """The cohort with the scans that a study uses under the data's own split, and the findings on that split."""
    if not any(scan.listed.split_in_sheet for scan in cohort.scans):
        has_own = any(scan.listed.split or scan.listed.fold for scan in cohort.scans)
        return cohort, [Finding(str(cautions.data.own_split_unused()))] if has_own else []
    try:
        splits = split_cohort(cohort, "given", 1, seed=0)
    except BusError as error:
        return cohort, [Finding(f"A study with the given split will not start. {error}")]

    def size(rows: np.ndarray) -> str:
        return f"{len(one_per_file(splits.cohort.scans[row] for row in rows)):,}"

    sizes = (" / ".join(map(size, (fold.train, fold.validation, fold.test))) for fold in splits.folds)
    lines = [f"The given split has {series(sizes, most=12)} training / validation / test scans.", *splits.notes]
    # The split rewrites the sides of scans, and `scans.csv` must keep the user's own. It never copies their facts.
    reasons = {id(scan.facts): scan.left_out for scan in splits.cohort.everyone}
    judged = cohort.rebuilt([replace(scan, left_out=reasons[id(scan.facts)]) for scan in cohort.everyone])
    return judged, [Finding(str(line)) for line in lines]


def _obstacles(cohort: Cohort) -> Iterator[Finding]:
    for status in (Status.MISSING, Status.UNKNOWN_LABEL):
        if rows := [listed.detail for listed in cohort.others if listed.status == status]:
            yield Finding(f"A study will not start: {status} in {count(len(rows), 'row')}.", rows)
    if cohort.unlabelled and not cohort.scans:
        yield Finding("A study will not start: no scan has a label. `bus suggest` chooses the scans to label first.")
    elif absent := [name for name in cohort.facts.classes if all(s.listed.label != name for s in cohort.scans)]:
        yield Finding(f"A study will not start: there is no usable {' or '.join(absent)} scan.")


def is_opposed(duplicates: list[Scan]) -> bool:
    return len({scan.listed.label for scan in duplicates} - {""}) > 1


def _duplicates(cohort: Cohort) -> Iterator[Finding]:
    sets = sets_of(all_scans(cohort), "duplicate_set")
    if conflicts := [members for members in sets if is_opposed(members)]:
        left = sum(scan.left_out == Status.CONFLICT for members in conflicts for scan in members)
        yield Finding(
            f"Opposite labels in {count(len(conflicts), 'set')} of duplicates: "
            f"{left} of their scans are left out for that.",
            [", ".join(f"{s.file.name} [{s.listed.label}]" for s in members) for members in conflicts],
        )
    if used := sets_of(cohort.scans + cohort.unlabelled, "duplicate_set"):
        yield Finding(
            f"{sum(map(len, used)):,} of the usable scans are duplicates, in {count(len(used), 'set')}. "
            "Each set stays on one side of every split."
        )
    if spanning := [members for members in sets if len({scan.source for scan in members}) > 1]:
        cases = [", ".join(str(scan.file) for scan in members) for members in spanning]
        yield Finding(f"Different sources in {count(len(spanning), 'set')} of duplicates.", cases)


def _left_out(cohort: Cohort) -> Iterator[Finding]:
    told = {Status.MISSING, Status.UNKNOWN_LABEL, Status.CONFLICT}
    if not cohort.scans:
        told.add(Status.NO_LABEL)
    for reason, left in unused_images(cohort).items():
        if reason not in told:
            cases = [f"{listed.file} ({listed.detail})" if listed.detail else str(listed.file) for listed in left]
            cure = f" {MASK_CURE}" if reason == Status.LIKE_A_MASK else ""
            yield Finding(f"Left out, {reason}: {count(len(left), 'image')}.{cure}", cases)


def _flaws(cohort: Cohort) -> Iterator[Finding]:
    scans = usable_scans(cohort)
    for problem in MaskProblem:
        if files := [str(s.file) for s in scans if s.mask_problem == problem]:
            headline = f"{heading(problem)}: {count(len(files), 'scan')}, usable without a mask. {problem.advice}"
            yield Finding(headline, files)
    if boxed := [str(s.file) for s in scans if s.masks and not s.has_outline]:
        yield Finding(f"Only a box: {count(len(boxed), 'scan')}. It shows where the lesion is, but no shape.", boxed)
    if remarks := sorted(s.listed.detail for s in scans if s.listed.detail and s.listed.status == Status.OK):
        yield Finding(f"A cell was not understood in {count(len(remarks), 'row')}, and is ignored.", remarks)


def _patients(cohort: Cohort) -> Iterator[Finding]:
    scans = one_per_file(cohort.scans or cohort.unlabelled)
    unknown = Counter((scan.source, scan.listed.dataset) for scan in scans if not scan.patient)
    for (source, public), number in sorted(unknown.items()):
        yield Finding(
            f"No patient id for {count(number, 'scan')} of {source}: different views of one patient can fall on "
            f"both sides of a split, which makes the scores too high.{'' if public else f' {PATIENT_CURE}'}"
        )
    if placeholders := sorted(key.partition("/")[2] for key in placeholder_keys(cohort.everyone)):
        yield Finding("These DICOM ids are ignored, because many of the sheet's patients share them.", placeholders)
    for _, size in Counter(scan.group for scan in scans).most_common(1):
        if size > max(PLACEHOLDER_SHARE * len(scans), 10):
            yield Finding(f"One group holds {size:,} of {len(scans):,} scans. Is a patient id a placeholder?")
    groups = defaultdict(set)
    for scan in (scan for scan in scans if scan.patient):
        groups[scan.group].add(scan.patient)
    if joined := sorted(series(sorted(patients)) for patients in groups.values() if len(patients) > 1):
        yield Finding(
            f"Different patient ids in {count(len(joined), 'group')}. They differ only in spelling or leading zeros, "
            "or their scans share a picture or a DICOM id. Their scans stay together.",
            joined,
        )


def _notes(cohort: Cohort) -> Iterator[Finding]:
    """The cautions that a study of these scans will give. Remarks on scans have findings of their own."""
    return (Finding(str(note)) for note in cohort.facts.notes if "remark" not in note.values)


def _datasets(cohort: Cohort) -> Iterator[Finding]:
    scans = Counter((one.dataset, one.label) for one in all_images(cohort) if one.status != Status.NOT_B_MODE)
    datasets = {dataset for dataset, _ in scans}
    for name in sorted(datasets & DATASETS.keys()):
        here, published = tuple(scans[name, label] for label in (*CLASSES, NORMAL)), DATASETS[name].published
        if here != published and set(CLASSES) <= set(cohort.facts.classes):
            ours, theirs = (" / ".join(map(str, numbers)) for numbers in (here, published))
            yield Finding(f"{name} has {ours} benign / malignant / normal scans here; {theirs} were published.")
    if DEMO in datasets:
        yield Finding("The demo scans are simulated. They say nothing about real lesions.")


def _remarks(cohort: Cohort) -> Iterator[Finding]:
    scans = usable_scans(cohort)
    if clips := [f"{scan.file} ({count(scan.facts.frames, 'frame')})" for scan in scans if scan.clip]:
        used = f"Each gives up to {count(cohort.facts.frames, 'frame')}, and counts as one scan."
        yield Finding(f"{count(len(clips), 'clip')}. {used}", clips)
    for remark in Remark:
        if files := _files(scan for scan in cohort.scans + cohort.classless if remark in scan.facts.remarks):
            yield Finding(f"{heading(remark)}: {count(len(files), 'scan')}. {remark.advice}", files)


def _marks(cohort: Cohort) -> Iterator[Finding]:
    if marked := _files(scan for scan in cohort.scans + cohort.classless if scan.facts.appearance["marks"]):
        yield Finding(f"{count(len(marked), 'scan')} {MARKED}.", marked)


def _files(scans: Iterable[Scan]) -> list[str]:
    return sorted({str(scan.file) for scan in scans})


def _shortcuts(cohort: Cohort) -> Iterator[Finding]:
    """Whether something that is not tissue predicts the label. Of several classes, each is tried against the rest."""
    target, scans = cohort.facts.target, one_per_file(cohort.scans)
    if not scans:
        return
    rows = replace(cohort, scans=scans).table()
    appearance = pd.DataFrame([scan.facts.appearance for scan in scans], dtype=float)
    table = find_shortcuts(rows, appearance, grouped_folds(rows), target)
    for row in table[table["significant"]].to_dict("records"):
        rest, name = target.classes if target.is_binary else ("the rest", row["class"])
        detail = f" ({rest}: {row['negative']}; {name}: {row['positive']})" if row["negative"] else ""
        what = "the label" if target.is_binary else f"the label {name}"
        yield Finding(
            f"Shortcut: {row['name']} alone can predict {what}, with AUC {row['auc']:.2f}{detail}. "
            "A model may learn this in place of the tissue."
        )
    if others := [f"{row['name']} ({row['auc']:.2f})" for row in table[~table["significant"]].to_dict("records")]:
        yield Finding(f"Not significant as predictors of the label (AUC; 0.50 is chance): {series(others)}.")
