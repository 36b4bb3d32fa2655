"""A small export, as a sheet with any columns or as a tree of files."""

import pandas as pd
import pytest

from bus_core.config import DataOptions
from bus_core.data.discovery.listing import list_data

ODD = [n % 2 for n in range(12)]
LAST_FOUR = [int(n >= 8) for n in range(12)]


@pytest.fixture
def sheet(tmp_path):
    """Write columns beside twelve empty files, 0.png to 11.png, and list them. Odd scans are malignant by default."""

    def write_and_list(columns, options=(), **more):
        files = [f"{n}.png" for n in range(12)]
        for name in files:
            (tmp_path / name).touch()
        table = pd.DataFrame({"file": files, "label": ODD} | columns | more).dropna(axis=1, how="all")
        table.to_csv(tmp_path / "labels.csv", index=False)
        return list_data(tmp_path / "labels.csv", DataOptions(**dict(options))).images

    return write_and_list


def listing(tmp_path, *names, data="", **options):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return list_data(tmp_path / data, DataOptions(**options))


def inverse(flags):
    return [1 - flag for flag in flags]
