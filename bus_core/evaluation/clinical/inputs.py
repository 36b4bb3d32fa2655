"""The tables that a study stores beside its scans, so that the report needs no file of the user's."""

import pandas as pd

from bus_core.config import ClinicalOptions
from bus_core.data.cohort import Cohort
from bus_core.data.probe import probe
from bus_core.evaluation.clinical.levels import subgroup_levels
from bus_core.evaluation.clinical.scores_sheet import read_comparators
from bus_core.results.rows import COLUMNS


def study_tables(cohort: Cohort, options: ClinicalOptions) -> dict[str, pd.DataFrame]:
    """`comparators`, `subgroups` and `appearance`, with the columns of `results.rows`.

    Call it before training: a faulty sheet of scores or an unknown subgroup is a `BusError`.
    """
    subgroups = {header: subgroup_levels(cohort, header) for header in options.subgroups}
    appearance = pd.DataFrame(
        [probe(scan.file, scan.masks).appearance for scan in cohort.scans],
        index=[scan.id for scan in cohort.scans],
        dtype=float,
    )
    rows = {
        "comparators": [
            (name, scan, score, kind)
            for name, kind, scores in read_comparators(options, cohort)
            for scan, score in scores.items()
        ],
        "subgroups": [(name, *cell) for name, levels in subgroups.items() for cell in levels.items()],
        "appearance": [(name, *cell) for name, values in appearance.items() for cell in values.dropna().items()],
    }
    return {
        name: pd.DataFrame([row[: len(COLUMNS[name])] for row in own], columns=COLUMNS[name])  # TEMPORARY slice
        for name, own in rows.items()
    }
