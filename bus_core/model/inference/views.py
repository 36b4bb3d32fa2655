"""Which scans are views of one lesion, and so get one answer.

Patients and lesions are told apart by the ids that training reads. Doubt is settled the other way round: training
keeps scans together to be safe, but here a wrong join would average a cancer away, so the scans stay apart.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from bus_core.data.listed import ListedFile
from bus_core.data.sheets.cells import is_rounded, patient_key
from bus_core.errors import BusError
from bus_core.model.inference.prediction import Prediction, Result, combine

MAX_VIEWS = 6
"""Without a patient id, a lesion id on more scans than this may be the first lesion of many patients."""
OTHER_PATIENTS = "Scans that were given as views of the same lesion have other patient ids, and are scored apart."
NOT_JOINED = (
    "The scan is scored alone, because nothing shows which scans are views of its lesion. "
    "Name the files of one lesion, or give a sheet with `patient` and `lesion`."
)
WHICH_LESION = (
    "The views of this patient disagree and may show different lesions, so the model gives no decision. "
    "Give a sheet with `patient` and `lesion`, or leave out --together."
)


class Answer(NamedTuple):
    """The result for one lesion, or for one scan."""

    scans: list[int]
    """The positions of its views among all scans."""
    result: Result


def by_lesion(results: Sequence[Result], lesions: Sequence[Hashable]) -> list[Answer]:
    """An answer for each lesion, in the order of their first scans. Different DICOM patients are never joined.

    Args:
        results: One for each scan. An error stays a result of its own.
        lesions: Equal for the views of one lesion, and None for a scan that stands alone.
    """
    answers, views = [], defaultdict[Hashable, dict[str, dict[int, Prediction]]](dict)
    for number, (result, lesion) in enumerate(zip(results, lesions, strict=True)):
        if lesion is None or isinstance(result, BusError):
            answers.append(Answer([number], result))
        else:
            views[lesion].setdefault(result.patient, {})[number] = result
    for patients in views.values():
        for own in patients.values():
            combined = combine(own.values())
            answers.append(Answer(list(own), combined.with_remark(OTHER_PATIENTS) if len(patients) > 1 else combined))
    return sorted(answers, key=lambda answer: answer.scans)


def share_answers(results: Sequence[Result], lesions: Sequence[Hashable]) -> list[Result]:
    """The results, with the answer of its lesion in the place of each scored view."""
    by_row = {number: answer.result for answer in by_lesion(results, lesions) for number in answer.scans}
    return [by_row[number] for number in range(len(results))]


def join_views(entries: Sequence[ListedFile], results: Sequence[Result], paths: Collection[Path]) -> list[Answer]:
    """`by_lesion` for the scans that were found under `paths`. Equal ids in two sheets, folders or sites differ."""
    listed = Counter((entry.sheet, entry.source, patient_key(entry.lesion)) for entry in entries)

    def lesion_of(entry: ListedFile, result: Result) -> Hashable:
        folder = next((parent for parent in entry.file.parents if parent in paths), None)
        is_named, lesion = entry.file in paths, patient_key(entry.lesion)
        place = None if is_named else entry.sheet or folder, entry.dataset, entry.source, lesion
        if entry.patient and not is_rounded(entry.patient):
            return place, entry.patient_key
        # An anonymiser may give all files one patient id, so the exam must agree too.
        if isinstance(result, Prediction) and (result.patient or result.exam):
            return place, result.patient, result.exam
        return place if is_named or (lesion and listed[entry.sheet, entry.source, lesion] <= MAX_VIEWS) else None

    lesions = list(map(lesion_of, entries, results))
    remarked = [
        result.with_remark(NOT_JOINED) if lesion is None and isinstance(result, Prediction) else result
        for result, lesion in zip(results, lesions, strict=True)
    ]

    def settled(answer: Answer) -> Answer:
        """A patient may have several lesions, and a harmless one must not outvote a cancer."""
        joined, first = answer.result, entries[answer.scans[0]]
        if isinstance(joined, BusError) or joined.is_positive or first.file in paths or patient_key(first.lesion):
            return answer
        is_outvoted = any(cast(Prediction, results[number]).is_positive for number in answer.scans)
        return answer._replace(result=replace(joined, withheld=WHICH_LESION)) if is_outvoted else answer

    return list(map(settled, by_lesion(remarked, lesions)))
