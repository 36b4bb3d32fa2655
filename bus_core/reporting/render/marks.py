"""Marks for a report whose figures are not real results: a demo, or a control with shuffled labels.

Every file of such a report carries its marks, and the report never replaces one that lacks them.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bus_core.results.comparison import StudyMetadata
from bus_core.utils.outputs import written_files
from bus_core.utils.progress import say


class Mark(NamedTuple):
    column: str
    """The column that is true in every CSV file."""
    warning: str
    """The sentence in every other file."""
    folder: str
    """The subfolder that the report takes if its own folder holds a report without this mark."""


SIMULATED = Mark("simulated", "Simulated data: says nothing about real scans.", "demo")
SHUFFLED = Mark("shuffled", "Shuffled labels: a control, not a result.", "shuffled")


def marks_of(facts: StudyMetadata) -> list[Mark]:
    return [mark for mark, applies in ((SIMULATED, facts.cohort.simulated), (SHUFFLED, facts.shuffled)) if applies]


def warning(facts: StudyMetadata) -> str:
    """Empty for a real study."""
    return " ".join(mark.warning for mark in marks_of(facts))


def marked(table: pd.DataFrame, facts: StudyMetadata) -> pd.DataFrame:
    """Every table has the column `simulated`. Only a control's tables have `shuffled`."""
    return table.assign(**{SIMULATED.column: False} | {mark.column: True for mark in marks_of(facts)})


def safe_folder(out: Path, facts: StudyMetadata) -> Path:
    """`out`, or a subfolder if the report in `out` lacks a mark that this study has."""
    for mark in marks_of(facts):
        if written_files(out, "report") and not _has_mark(out, mark):
            say(f"{out} holds a report that a {mark.folder} study does not replace.", public=True)
            return safe_folder(out / mark.folder, facts)
    return out


def _has_mark(out: Path, mark: Mark) -> bool:
    """A report whose results.csv is missing or unreadable counts as real."""
    with suppress(OSError, ValueError, KeyError):
        return bool(pd.read_csv(out / "results.csv")[mark.column].eq(True).all())
    return False
