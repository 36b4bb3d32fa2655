"""The tables that a study stores beside its scans, so that the report needs no file of the user's."""

from collections.abc import Mapping

import pandas as pd

from bus_core.config import ClinicalOptions
from bus_core.data.cohort import Cohort
from bus_core.data.probe import probe
from bus_core.evaluation.clinical.levels import subgroup_levels
from bus_core.evaluation.clinical.scores_sheet import read_scores
from bus_core.results.rows import COLUMNS
from bus_core.utils.folders import expanded


def study_tables(cohort: Cohort, options: ClinicalOptions) -> dict[str, pd.DataFrame]:
    """`comparators`, `subgroups` and `appearance`, with the columns of `results.rows`.

    Call it before training: a faulty sheet of scores or an unknown subgroup is a `BusError`.
    """
    ids = [scan.id for scan in cohort.scans]
    wide = {
        "comparators": read_scores(expanded(options.scores), cohort) if options.scores else {},
        "subgroups": {header: subgroup_levels(cohort, header) for header in options.subgroups},
        "appearance": pd.DataFrame(
            [probe(scan.file, scan.masks).appearance for scan in cohort.scans], ids, dtype=float
        ),
    }
    return {name: _long(table, COLUMNS[name]) for name, table in wide.items()}


def _long(table: pd.DataFrame | Mapping[str, pd.Series], columns: list[str]) -> pd.DataFrame:
    """From a column for each name to a row for each name and scan. Gaps have no row."""
    rows = [(name, scan, value) for name, column in table.items() for scan, value in column.dropna().items()]
    return pd.DataFrame(rows, columns=columns)
