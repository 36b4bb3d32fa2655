"""Which scans are views of one lesion, and so get one answer.

Patients and lesions are told apart by the ids that training reads. Doubt is settled the other way round: training
keeps scans together to be safe, but here a wrong join would average a cancer away, so the scans stay apart.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bus_core.data.identity.groups import PLACEHOLDER_SHARE
from bus_core.data.listed import ListedFile
from bus_core.data.sheets.cells import is_rounded, patient_key
from bus_core.errors import BusError
from bus_core.model.inference.prediction import Prediction, Result, combine

MAX_VIEWS = 6
"""More scans than this are taken for one lesion only if they are named one by one, or share a patient id."""
MAX_EXAMS = 4
"""A DICOM patient id on more exams than this is more likely an anonymiser's placeholder."""
OTHER_PATIENTS = "Scans that were given as views of the same lesion have other patient ids, and are scored apart."
NOT_JOINED = (
    "The scan is scored alone, because nothing shows which scans are views of its lesion. "
    "Name the files of one lesion, or give a sheet with `patient` and `lesion`."
)


class Answer(NamedTuple):
    """The result for one lesion, or for one scan."""

    scans: list[int]
    """The positions of its views among all scans."""
    result: Result


class _Claim(NamedTuple):
    """What the user's files and sheets say about the lesion of a scan. Equal ids at two sites differ."""

    origin: Path | None
    """The sheet or folder that lists the scan. None for a file that is named."""
    site: tuple[str, str]
    patient: str
    lesion: str


def by_lesion(results: Sequence[Result], lesions: Sequence[Hashable]) -> list[Answer]:
    """An answer for each lesion, in the order of their first scans. Different DICOM patients are never joined.

    Args:
        results: One for each scan. An error stays a result of its own.
        lesions: Equal for the views of one lesion, and None for a scan that stands alone.
    """
    answers, views = [], defaultdict(list)
    for number, (result, lesion) in enumerate(zip(results, lesions, strict=True)):
        if lesion is None or isinstance(result, BusError):
            answers.append(Answer([number], result))
        else:
            views[lesion].append((number, result))
    for members in views.values():
        parts = _split([prediction.patient for _, prediction in members])
        for part in parts:
            combined = combine(members[index][1] for index in part)
            if len(parts) > 1:
                combined = combined.with_remark(OTHER_PATIENTS)
            answers.append(Answer([members[index][0] for index in part], combined))
    return sorted(answers, key=lambda answer: answer.scans)


def share_answers(results: Sequence[Result], lesions: Sequence[Hashable]) -> list[Result]:
    """The results, with the answer of its lesion in the place of each scored view."""
    by_row = {number: answer.result for answer in by_lesion(results, lesions) for number in answer.scans}
    return [by_row[number] for number in range(len(results))]


def join_views(entries: Sequence[ListedFile], results: Sequence[Result], paths: Collection[Path]) -> list[Answer]:
    """`by_lesion` for the scans that were found under `paths`, by their sites, patient ids and lesion ids."""
    claims = [_claim(entry, paths) for entry in entries]
    vague, in_files = _vague_origins(entries, claims), _ids_in_files(results)
    in_named = {key for key, claim in zip(in_files, claims, strict=True) if key and claim.origin is None}
    lesions: list[Hashable] = []
    for entry, claim, in_file in zip(entries, claims, in_files, strict=True):
        is_listed = bool(claim.lesion) or not entry.row  # as one lesion, by a sheet or by a folder
        if claim.patient or (claim.origin is None and len(in_named) < 2):
            lesions.append(claim)
        elif in_file or (is_listed and claim.origin and claim.origin not in vague):
            lesions.append((claim, in_file))
        else:
            lesions.append(None)
    remarked = [
        result.with_remark(NOT_JOINED) if lesion is None and isinstance(result, Prediction) else result
        for result, lesion in zip(results, lesions, strict=True)
    ]
    return by_lesion(remarked, lesions)


def _claim(entry: ListedFile, paths: Collection[Path]) -> _Claim:
    folder = next((parent for parent in entry.file.parents if parent in paths), None)
    origin = None if entry.file in paths else entry.sheet or folder
    patient = "" if is_rounded(entry.patient) else entry.patient_key
    return _Claim(origin, (entry.dataset, entry.source), patient, patient_key(entry.lesion))


def _vague_origins(entries: Sequence[ListedFile], claims: Sequence[_Claim]) -> set[Path | None]:
    """The folders that hold more than one lesion's views, and the sheets whose lesion ids count within patients."""
    scans = Counter(claim.origin for claim in claims)
    unknown = Counter(claim for claim in claims if not claim.patient)
    vague = {
        claim.origin
        for claim, number in unknown.items()
        if number > max(MAX_VIEWS, PLACEHOLDER_SHARE * scans[claim.origin])
    }
    folders = defaultdict(set)
    for entry, claim in zip(entries, claims, strict=True):
        if not entry.row:
            folders[claim.origin].add(entry.file.parent)
    return vague | {origin for origin, own in folders.items() if len(own) > 1}


def _ids_in_files(results: Sequence[Result]) -> list[str]:
    """For each scan the patient that its DICOM file names, or else its exam, or else ""."""
    found = [(result.patient, result.exam) if isinstance(result, Prediction) else ("", "") for result in results]
    exams = Counter(patient for patient, _ in set(found))
    return [patient if patient and exams[patient] <= MAX_EXAMS else exam or patient for patient, exam in found]


def _split(ids: Iterable[str]) -> list[list[int]]:
    """The positions of equal ids. A scan without an id joins the others only if they all agree.

    >>> _split(["a", "", "a"]), _split(["a", "", "b", "", "a"])
    ([[0, 1, 2]], [[0, 4], [1], [2], [3]])
    """
    ids = list(ids)
    if len(set(ids) - {""}) < 2:
        return [list(range(len(ids)))]
    parts: dict[str | int, list[int]] = defaultdict(list)
    for index, name in enumerate(ids):
        parts[name or index].append(index)
    return list(parts.values())
