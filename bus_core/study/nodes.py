"""What a graph is given besides embeddings: the scans without a label, and opaque codes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from bus_core.data.cohort import Cohort
from bus_core.encoders.inputs.leaks import check_column
from bus_core.errors import BusError

CODES = ("scan", "lesion", "patient", "source")


def with_unlabelled(cohort: Cohort, need_masks: bool) -> Cohort:
    """The labelled scans in their rows, followed by the scans without a label."""
    usable = [scan for scan in cohort.unlabelled if scan.has_outline or not need_masks]
    return replace(cohort, scans=cohort.scans + usable)


def scan_codes(scans: pd.DataFrame, seed: int) -> dict[str, np.ndarray]:
    """The `CODES` of a `scan_table`. A clip shows one lesion, and a lesion is of one patient."""
    codes, names = {"scan": np.random.default_rng(seed).permutation(len(scans))}, scans["scan"]
    for unit in ("clip", "lesion", "patient"):
        names = scans[unit].where(scans[unit] != "", names)
        codes[unit] = names.factorize()[0]
    codes["source"] = scans["source"].factorize(sort=True)[0]
    return {name: codes[name] for name in CODES}


def column_codes(cohort: Cohort, nodes: Cohort, headers: Iterable[str]) -> dict[str, np.ndarray]:
    """A code for each of the `nodes` in each column. A column that gives the labels of `cohort` away is refused."""
    codes = {}
    for header in headers:
        if header in CODES:
            raise BusError(f"Every graph is given `{header}`. Remove it from the head's `columns`.", public=True)
        values = pd.Series(nodes.column(header)).replace("", None).factorize()[0]
        labelled = np.where(values < 0, np.nan, values)[: len(cohort.scans)]
        check_column(header, np.full(len(labelled), np.nan), labelled, cohort)
        codes[header] = np.where(values < 0, len(values) + np.arange(len(values)), values)
    return codes
