"""What a user should know about their data before training on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from bus_core import cautions
from bus_core.config import CLASSES
from bus_core.data.cohort import PATIENT_CURE, Cohort
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.demo import DEMO
from bus_core.data.identity.groups import PLACEHOLDER_SHARE, placeholder_keys, sets_of
from bus_core.data.images.frame import Remark
from bus_core.data.listed import ListedFile, Status
from bus_core.data.masks.lesion import MaskProblem
from bus_core.data.sheets.spellings import NORMAL
from bus_core.data.splits.folds import split_cohort
from bus_core.errors import BusError
from bus_core.evaluation.clinical.shortcuts import MARKS, Shortcuts, grouped_folds
from bus_core.reporting.render.wording import heading
from bus_core.utils.text import count, series


@dataclass(frozen=True)
class Finding:
    headline: str
    cases: Sequence[str] = ()
    """The files, rows or patients concerned."""


def all_images(cohort: Cohort) -> list[ListedFile]:
    return [scan.listed for scan in cohort.everyone] + cohort.others


def findings(cohort: Cohort) -> list[Finding]:
    """The most serious first."""
    checks = (_obstacles, _duplicates, _left_out, _flaws, _patients, _notes, _split, _datasets, _remarks, _shortcuts)
    return [finding for check in checks for finding in check(cohort)]


def _obstacles(cohort: Cohort) -> Iterator[Finding]:
    for status in (Status.MISSING, Status.UNKNOWN_LABEL):
        if rows := [listed.detail for listed in cohort.others if listed.status == status]:
            yield Finding(f"A study will not start: {status} in {count(len(rows), 'row')}.", rows)
    if absent := [name for name in cohort.facts.classes if all(s.listed.label != name for s in cohort.scans)]:
        yield Finding(f"A study will not start: there is no usable {' or '.join(absent)} scan.")


def _duplicates(cohort: Cohort) -> Iterator[Finding]:
    sets = sets_of(cohort.everyone, "duplicate_set")
    if conflicts := [members for members in sets if members[0].listed.status == Status.CONFLICT]:
        yield Finding(
            f"Opposite labels in {count(len(conflicts), 'set')} of duplicates: "
            f"their {sum(map(len, conflicts))} scans are left out, except from a given test set.",
            [", ".join(f"{s.file.name} [{s.listed.label}]" for s in members) for members in conflicts],
        )
    if sets:
        yield Finding(
            f"{sum(map(len, sets)):,} scans are duplicates, in {count(len(sets), 'set')}. "
            "Each set stays on one side of every split."
        )
    if spanning := [members for members in sets if len({scan.source for scan in members}) > 1]:
        cases = [", ".join(str(scan.file) for scan in members) for members in spanning]
        yield Finding(f"Different sources in {count(len(spanning), 'set')} of duplicates.", cases)


def _left_out(cohort: Cohort) -> Iterator[Finding]:
    told = (Status.OK, Status.MISSING, Status.UNKNOWN_LABEL, Status.CONFLICT)
    for status in Status:
        if status not in told and (left := [listed for listed in all_images(cohort) if listed.status == status]):
            cases = [f"{listed.file} ({listed.detail})" if listed.detail else str(listed.file) for listed in left]
            yield Finding(f"Left out, {status}: {count(len(left), 'image')}.", cases)


def _flaws(cohort: Cohort) -> Iterator[Finding]:
    for problem in MaskProblem:
        if files := [str(s.file) for s in cohort.scans if s.mask_problem == problem]:
            headline = f"{heading(problem)}: {count(len(files), 'scan')}, usable without a mask. {problem.advice}"
            yield Finding(headline, files)
    if boxed := [str(s.file) for s in cohort.scans if s.masks and not s.has_outline]:
        yield Finding(f"Only a box: {count(len(boxed), 'scan')}. It shows where the lesion is, but no shape.", boxed)
    if remarks := sorted(s.listed.detail for s in cohort.scans if s.listed.detail):
        yield Finding(f"A cell was not understood in {count(len(remarks), 'row')}, and is ignored.", remarks)


def _patients(cohort: Cohort) -> Iterator[Finding]:
    unknown = Counter((scan.source, scan.listed.dataset) for scan in cohort.scans if not scan.patient)
    for (source, public), number in sorted(unknown.items()):
        yield Finding(
            f"No patient id for {count(number, 'scan')} of {source}: different views of one patient can fall on "
            f"both sides of a split, which makes the scores too high.{'' if public else f' {PATIENT_CURE}'}"
        )
    if placeholders := sorted(key.partition("/")[2] for key in placeholder_keys(cohort.everyone)):
        yield Finding("These DICOM ids are ignored, because many of the sheet's patients share them.", placeholders)
    for _, size in Counter(scan.group for scan in cohort.scans).most_common(1):
        if size > max(PLACEHOLDER_SHARE * len(cohort.scans), 10):
            yield Finding(f"One group holds {size:,} of {len(cohort.scans):,} scans. Is a patient id a placeholder?")
    groups = defaultdict(set)
    for scan in (scan for scan in cohort.scans if scan.patient):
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


def _split(cohort: Cohort) -> Iterator[Finding]:
    """What a study will make of the data's own split."""
    if not any(scan.listed.split_in_sheet for scan in cohort.scans):
        if any(scan.listed.split or scan.listed.fold for scan in cohort.scans):
            yield Finding(str(cautions.data.own_split_unused()))
        return
    try:
        splits = split_cohort(cohort, "given", 1, seed=0)
    except BusError as error:
        yield Finding(f"A study with the given split will not start. {error}")
        return
    sizes = (f"{len(fold.train):,} / {len(fold.validation):,} / {len(fold.test):,}" for fold in splits.folds)
    yield Finding(f"The given split has {series(sizes, most=12)} training / validation / test scans.")
    for note in splits.notes:
        reason = note.values.get("reason")
        yield Finding(str(note), [str(scan.file) for scan in splits.cohort.dropped if scan.left_out == reason])


def _datasets(cohort: Cohort) -> Iterator[Finding]:
    scans = Counter((one.dataset, one.label) for one in all_images(cohort) if one.status != Status.NOT_B_MODE)
    datasets = {dataset for dataset, _ in scans}
    for name in sorted(datasets & DATASETS.keys()):
        here, published = tuple(scans[name, label] for label in (*CLASSES, NORMAL)), DATASETS[name].published
        if here != published and cohort.facts.classes == CLASSES:
            ours, theirs = (" / ".join(map(str, numbers)) for numbers in (here, published))
            yield Finding(f"{name} has {ours} benign / malignant / normal scans here; {theirs} were published.")
    if DEMO in datasets:
        yield Finding("The demo scans are simulated. They say nothing about real lesions.")


def _remarks(cohort: Cohort) -> Iterator[Finding]:
    for remark in Remark:
        if files := [str(scan.file) for scan in cohort.scans if remark in scan.facts.remarks]:
            yield Finding(f"{heading(remark)}: {count(len(files), 'scan')}. {remark.advice}", files)


def _shortcuts(cohort: Cohort) -> Iterator[Finding]:
    """Whether something that is not tissue predicts the label, and which scans have burnt-in marks."""
    usable, (negative, positive) = cohort.scans, cohort.facts.target.binary_view().classes
    if not usable:
        return
    scans, appearance = cohort.table(), pd.DataFrame([scan.facts.appearance for scan in usable], dtype=float)
    table = Shortcuts(scans, appearance, grouped_folds(scans)).table()
    for row in table[table["significant"]].to_dict("records"):
        detail = f" ({negative}: {row['negative']}; {positive}: {row['positive']})" if row["negative"] else ""
        yield Finding(
            f"Shortcut: {row['name']} alone can predict the label, with AUC {row['auc']:.2f}{detail}. "
            "A model may learn this in place of the lesion."
        )
    if others := [f"{row['name']} ({row['auc']:.2f})" for row in table[~table["significant"]].to_dict("records")]:
        yield Finding(f"Not significant as predictors of the label (AUC; 0.50 is chance): {series(others)}.")
    if marked := sorted(str(scan.file) for scan, area in zip(usable, appearance["marks"], strict=True) if area):
        yield Finding(f"{count(len(marked), 'scan')} may have burnt-in {MARKS}.", marked)
