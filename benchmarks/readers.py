"""The level and the coverage of the test of the average reader, in simulated reader studies.

    python -m benchmarks.readers [STUDIES]

Each line has STUDIES studies in which the model equals the average reader, and as many in which it is worse by the
margin of non-inferiority. The right figures are 5% for `level`, 95% for `coverage` and 2.5% for `non-inferior`.
"""

import sys

import pandas as pd

from bus_core.evaluation.clinical.comparators import MATCHED
from tests.clinical.reader_study import average_rows

MARGIN = 0.05
DESIGNS = [
    {"readers": 3, "patients": 100, "skill_sd": 0.25},
    {"readers": 6, "patients": 100, "skill_sd": 0.1},
    {"readers": 6, "patients": 200, "skill_sd": 0.4},
]


def main(studies: int = 400) -> None:
    rows = []
    for measure in ("auc", MATCHED, "sensitivity", "specificity"):
        for design in DESIGNS:
            equal = pd.DataFrame(average_rows(measure, studies, seed=2 * len(rows), **design))
            worse = pd.DataFrame(average_rows(measure, studies, difference=-MARGIN, seed=2 * len(rows) + 1, **design))
            covered = (worse["difference_low"] <= -MARGIN) & (worse["difference_high"] >= -MARGIN)
            rates = {"level": equal["p"] < 0.05, "coverage": covered, "non-inferior": worse["non_inferior"]}
            rows.append({"measure": measure, **design} | {name: own.mean() for name, own in rates.items()})
    table = pd.DataFrame(rows)
    print(table.round(3).to_string(index=False))
    print(table.iloc[:, -3:].mean().round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
