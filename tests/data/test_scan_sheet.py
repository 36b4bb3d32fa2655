import shutil

import numpy as np
import pandas as pd
import pytest

from bus_core.data.cohort import load_cohort
from bus_core.data.scan_sheet import read_scan_sheet
from bus_core.errors import BusError

NAMES = ("benign/a.png", "benign/b.png", "malignant/a.png", "malignant/c.png")


@pytest.fixture
def read(tmp_path, put):
    """The sheet's values by each scan's path."""
    for name in (*NAMES, "normal/c.png"):
        put(f"x/{name}")
    shutil.copy(tmp_path / "x/benign/b.png", tmp_path / "x/benign/z.png")
    cohort = load_cohort(tmp_path / "x")

    def read_sheet(sheet, name="scores.csv", **options):
        if isinstance(sheet, str):
            (tmp_path / name).write_text(sheet)
        table = read_scan_sheet(tmp_path / name, cohort, **options)
        assert options or list(table.index) == [scan.id for scan in cohort.scans]
        return table.rename({s.id: s.file.relative_to(tmp_path / "x").as_posix() for s in cohort.scans}).sort_index()

    return read_sheet


@pytest.mark.parametrize("start", ["", "x/", "./x/", "{}/x/", "D:\\export\\x\\"])
def test_paths_are_matched_as_users_write_them(read, tmp_path, start):
    start = start.format(tmp_path)
    table = read(
        f"Scores\nfile;Dr A;call\n{start}malignant/a.png;0,5;yes\n{start}benign/a.png;NA;\n{start}normal/c.png;9;no\n"
    )
    np.testing.assert_array_equal(table["Dr A"], [np.nan, np.nan, 0.5, np.nan])
    assert table["call"].fillna("gap").tolist() == ["gap", "gap", "yes", "gap"]


def test_a_bare_name_fits_and_a_copy_stands_for_its_scan(read):
    assert read("file,x\nZ,1\n")["x"]["benign/b.png"] == 1
    assert read("file,x\nz.png,1\nb.png,2\nb,2\n")["x"]["benign/b.png"] == 2


def test_parquet_and_excel_give_what_csv_gives(read, tmp_path):
    frame = pd.DataFrame(np.arange(12.0).reshape(4, 3), index=pd.Index(NAMES, name="file"))
    frame.to_parquet(tmp_path / "e.parquet"), frame.to_excel(tmp_path / "e.xlsx")
    frame.reset_index().to_csv(tmp_path / "e.csv")
    for name in ("e.parquet", "e.xlsx", "e.csv"):
        assert read(None, name).to_numpy().tolist() == frame.to_numpy().tolist()


def test_a_scan_may_have_a_row_for_each_entry(read):
    table = read("file,head,p\nb,gcn,0.1\nb,mlp,0.2\nb,mlp,0.2\n", by=("encoder", "head"))
    assert sorted(table.itertuples()) == [("benign/b.png", "gcn", 0.1), ("benign/b.png", "mlp", 0.2)]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("file,x\na.png,1\n", r"row 2: 'a\.png' fits both"),
        ("file,x\nb.png,1\nbenign/b.png,2\n", "row 3 names 'benign/b.png' again"),
        ("file,x\nother.png,1\n", "No row of scores.csv names a scan"),
        ("file,x\n", "No row of scores.csv names a scan"),
        ("name,x\nb.png,1\n", "no column 'file'"),
        ("file,x,x\nb.png,1,2\n", "two columns are named 'x'"),
        (None, "There is no file"),
    ],
)
def test_a_faulty_sheet_names_its_cause(read, sheet, message):
    with pytest.raises(BusError, match=message):
        read(sheet)
