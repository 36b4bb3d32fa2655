"""The subgroups of a cohort: by source, device, BI-RADS category, and the columns that the user named."""

import re

import numpy as np

from bus_core.results.comparison import Comparison

FACTORS = ["source", "device", "birads"]
UNKNOWN = "not recorded"


def subgroups(comparison: Comparison) -> dict[tuple[str, str], np.ndarray]:
    """For each factor and level, a boolean for each row of `comparison.scans`. A factor without values is left out."""
    scans = comparison.scans
    factors = {name: scans[name] for name in FACTORS}
    for name, rows in comparison.subgroups.groupby("name", sort=False):
        factors[name] = scans["scan"].map(rows.set_index("scan")["level"])
    members: dict[tuple[str, str], np.ndarray] = {}
    for name, column in factors.items():
        values = column.fillna("").astype(str).replace("", UNKNOWN).to_numpy()
        if levels := sorted(set(values) - {UNKNOWN}):
            if name not in FACTORS:
                levels.sort(key=_numbers)
            members |= {(name, level): values == level for level in [*levels, UNKNOWN] if level in values}
    return members


def _numbers(level: str) -> list[float]:
    """Sorts ranges by value, so that `9 to 12` comes before `13 to 20`."""
    return [float(number) for number in re.findall(r"(?<![\w.])-?\d+(?:\.\d+)?", level)]
