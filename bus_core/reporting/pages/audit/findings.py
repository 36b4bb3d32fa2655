"""What a user should know about their data before training on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from bus_core.config import CLASSES
from bus_core.data.cohort import PATIENT_CURE, Cohort
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.demo import DEMO
from bus_core.data.identity.groups import PATIENT_IDS_CURE, PLACEHOLDER_SHARE, colliding_ids, placeholder_keys, sets_of
from bus_core.data.images.frame import Remark
from bus_core.data.listed import ListedFile, Status
from bus_core.data.masks.lesion import MaskProblem
from bus_core.data.scan import Scan
from bus_core.data.sheets.cells import spelling
from bus_core.data.sheets.spellings import NORMAL, TEST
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
    checks = (_obstacles, _duplicates, _left_out, _flaws, _missing_ids, _shared_ids, _split, _datasets, _remarks)
    return [finding for check in (*checks, _shortcuts) for finding in check(cohort)]


def _obstacles(cohort: Cohort) -> Iterator[Finding]:
    for status in (Status.MISSING, Status.UNKNOWN_LABEL):
        if rows := [listed.detail for listed in cohort.others if listed.status == status]:
            yield Finding(f"A study will not start: {status} in {count(len(rows), 'row')}.", rows)
    if absent := [name for name in cohort.facts.classes if all(s.listed.label != name for s in cohort.scans)]:
        yield Finding(f"A study will not start: there is no usable {' or '.join(absent)} scan.")


def _duplicates(cohort: Cohort) -> Iterator[Finding]:
    sets = sets_of(cohort.everyone, "duplicate_set")
    if conflicts := [members for members in sets if members[0].listed.status == Status.CONFLICT]:
        locked = any(s.listed.split_in_sheet and s.listed.split == TEST for members in conflicts for s in members)
        exception = ", except from the given test set" if locked else ""
        yield Finding(
            f"Opposite labels in {count(len(conflicts), 'set')} of duplicates: "
            f"their {sum(map(len, conflicts))} scans are left out{exception}.",
            [", ".join(f"{s.file.name} [{s.listed.label}]" for s in members) for members in conflicts],
        )
    if sets:
        yield Finding(
            f"{sum(map(len, sets)):,} scans are duplicates, in {count(len(sets), 'set')}. "
            "Each set stays on one side of every split."
        )
    if named := [
        members
        for members in sets_of(cohort.scans, "original")
        if len({s.identity.duplicate_set or s.id for s in members}) > 1
    ]:
        yield Finding(
            f"The data looks augmented: {sum(map(len, named)):,} scans are named as versions of "
            f"{count(len(named), 'picture')}. Versions stay on one side of every split, but a test set counts each "
            "of them. Prefer the original scans.",
            [series(s.file.name for s in members) for members in named],
        )
    for what, key in (("sources", lambda e: e.source), ("patient ids", lambda e: e.patient_key)):
        if spanning := [members for members in sets if len({key(s.listed) for s in members} - {""}) > 1]:
            cases = [", ".join(str(s.file) for s in members) for members in spanning]
            yield Finding(f"Different {what} in {count(len(spanning), 'set')} of duplicates.", cases)


def _left_out(cohort: Cohort) -> Iterator[Finding]:
    told = (Status.OK, Status.MISSING, Status.UNKNOWN_LABEL, Status.CONFLICT)
    for status in Status:
        if status not in told and (left := [listed for listed in all_images(cohort) if listed.status == status]):
            expected = status in (Status.NORMAL, Status.NOT_B_MODE)
            cases = [] if expected else [f"{e.file} ({e.detail})" if e.detail else str(e.file) for e in left]
            if status == Status.VIDEO:
                yield Finding(f"Left out: {count(len(left), 'video')}. Export a frame of each as an image.", cases)
            else:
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


def _missing_ids(cohort: Cohort) -> Iterator[Finding]:
    entries = [scan.listed for scan in cohort.scans]
    if rounded := sorted({listed.rounded_id for listed in entries} - {""}):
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
    if placeholders := sorted(key.partition("/")[2] for key in placeholder_keys(cohort.everyone)):
        yield Finding(
            f"{count(len(placeholders), 'id')} in the DICOM files is shared by many of the sheet's patients, "
            "and is ignored as a placeholder.",
            placeholders,
        )
    for _, size in Counter(scan.group for scan in cohort.scans).most_common(1):
        if size > max(PLACEHOLDER_SHARE * len(entries), 10):
            yield Finding(f"One group holds {size:,} of the {len(entries):,} scans. Is a patient id a placeholder?")


def _shared_ids(cohort: Cohort) -> Iterator[Finding]:
    if padded := _patients_with_several(cohort.scans, lambda listed: spelling(listed.patient)):
        yield Finding(
            f"Ids that differ only in leading zeros are taken for one: {count(len(padded), 'patient')}.", padded
        )
    if shared := _patients_with_several(cohort.scans, lambda listed: (listed.source, listed.sheet)):
        headline = f"{count(len(shared), 'patient id')} found in several sources or sheets."
        undecided = cohort.patient_ids is None and colliding_ids(cohort.scans)[0]
        yield Finding(f"{headline} {PATIENT_IDS_CURE}" if undecided else headline, shared)
    by_file = defaultdict(set)
    for scan in (scan for scan in cohort.scans if scan.patient):
        for key in set(scan.identity.dicom_keys) - {scan.listed.patient_key}:
            by_file[key].add(scan.patient)
    if joined := sorted({series(sorted(patients)) for patients in by_file.values() if len(patients) > 1}):
        yield Finding(
            "Some different patient ids have one DICOM patient or study id. Their scans stay together.", joined
        )
    if mixed := _patients_with_several(cohort.scans, lambda listed: listed.label, lambda scan: scan.identity.patient):
        both = " and ".join(cohort.facts.classes)
        yield Finding(f"{count(len(mixed), 'patient')} with both {both} scans; all are kept.", mixed)


def _patients_with_several(
    scans: list[Scan],
    feature: Callable[[ListedFile], Hashable],
    key: Callable[[Scan], str] = lambda scan: scan.listed.patient_key,
) -> list[str]:
    patients = defaultdict(list)
    for scan in (scan for scan in scans if scan.patient):
        patients[key(scan)].append(scan.listed)
    return sorted(
        " = ".join(sorted({listed.patient for listed in entries}))
        for entries in patients.values()
        if len(set(map(feature, entries))) > 1
    )


def _split(cohort: Cohort) -> Iterator[Finding]:
    """What a study will make of the data's own split."""
    in_sheet = any(scan.listed.split_in_sheet for scan in cohort.scans)
    if not in_sheet:
        if any(scan.listed.split or scan.listed.fold for scan in cohort.scans):
            yield Finding("The data comes with a split of its own. A study uses it only with `--protocol given`.")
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
    scans = Counter(
        (listed.dataset, listed.label) for listed in all_images(cohort) if listed.status != Status.NOT_B_MODE
    )
    datasets = {dataset for dataset, _ in scans}
    for name in sorted(datasets & DATASETS.keys()):
        here, published = tuple(scans[name, label] for label in (*CLASSES, NORMAL)), DATASETS[name].published
        if here != published and cohort.facts.classes == CLASSES:
            ours, theirs = (" / ".join(map(str, numbers)) for numbers in (here, published))
            yield Finding(f"{name} has {ours} benign / malignant / normal scans here; {theirs} were published.")
    if DEMO in datasets:
        yield Finding("The demo scans are simulated. They say nothing about real lesions.")


def _remarks(cohort: Cohort) -> Iterator[Finding]:
    def case(scan: Scan) -> str:
        frame, frames = scan.facts.frame, scan.facts.frames
        return f"{scan.file} (frame {frame + 1} of {frames})" if frames > 1 else str(scan.file)

    for remark in Remark:
        if cases := [case(scan) for scan in cohort.scans if remark in scan.facts.remarks]:
            yield Finding(f"{heading(remark)}: {count(len(cases), 'scan')}. {remark.advice}", cases)


def _shortcuts(cohort: Cohort) -> Iterator[Finding]:
    """Whether something that is not tissue predicts the label, and which scans have burnt-in marks."""
    usable, (negative, positive) = cohort.scans, cohort.facts.target.binary_view().classes
    if not usable:
        return
    rows = [(scan.label, scan.group, scan.listed.device, scan.source) for scan in usable]
    scans = pd.DataFrame(rows, columns=["label", "group", "device", "source"])
    appearance = pd.DataFrame([scan.facts.appearance for scan in usable], dtype=float)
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
