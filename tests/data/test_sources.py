"""Each public dataset, on a few simulated scans in its layout, and plain folders."""

import shutil
from collections import Counter

import pandas as pd
import pytest

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.datasets.dataset import Files, label_in
from bus_core.data.discovery.listing import list_data
from bus_core.data.sheets.tables import SheetRow
from bus_core.errors import BusError
from tests.support import ROOT as ROOT_OF_PROJECT

ROOT = "downloads/a long name (2)"


@pytest.fixture
def root(tmp_path):
    (tmp_path / ROOT).mkdir(parents=True)
    return tmp_path / ROOT


@pytest.fixture
def add(put):
    return lambda *names: put(*(f"{ROOT}/{name}" for name in names))


def read(root, source):
    """Name, label, patient and number of masks of each scan, and what was left out."""
    cohort = load_cohort([str(root.parent)])
    assert [facts.name for facts in cohort.facts.sources] == [source]
    assert bool(cohort.facts.sources[0].citation) == (source != "downloads")
    return sorted((s.file.name, s.label, s.patient, len(s.masks)) for s in cohort.scans), cohort.facts.left_out


def test_busi(root, add):
    add("benign/benign (1).png", "benign/benign (1)_mask.png", "benign/benign (1)_mask_1.png")
    add("malignant/malignant (1).png", "malignant/malignant (1)_mask.png")
    add("normal/normal (1).png", "normal/normal (1)_mask.png")
    assert read(root, "busi") == (
        [("benign (1).png", 0, "", 2), ("malignant (1).png", 1, "", 1)],
        {"normal scan": 1},
    )


def test_breast_lesions_usg(root, add):
    add("images/case001.png", "images/case001_tumor.png", "images/case001_other1.png")
    columns = [
        "CaseID",
        "Image_filename",
        "Mask_tumor_filename",
        "Mask_other_filename",
        "Classification",
        "BIRADS",
        "Pixel_size",
    ]
    rows = [[1, "case001.png", "case001_tumor.png", "case001_other1.png", "malignant", "4b", 0.0078125]]
    pd.DataFrame(rows, columns=columns).to_excel(root / "BrEaST-Lesions-USG-clinical-data-Dec-15-2023.xlsx")
    assert read(root, "breast-lesions-usg") == ([("case001.png", 1, "1", 1)], {})
    assert load_cohort(root).scans[0].listed.pixel_size_mm == 0.078125


def test_bus_uclm(root, add):
    add("images/ABCD_000.png", "masks/ABCD_000.png"), add("images/ABCD_001.png", "masks/ABCD_001.png")
    (root / "INFO.csv").write_text("Image;Label\nABCD_000.png;Normal\nABCD_001.png;Benign\n", "utf-8-sig")
    assert read(root, "bus-uclm") == ([("ABCD_001.png", 0, "ABCD", 1)], {"normal scan": 1})


def test_bus_bra(root, add):
    add("Images/bus_0007-l.png", "Masks/mask_0007-l.png")
    (root / "bus_data.csv").write_text('ID,Case,Pathology,BIRADS,Device,BBOX\nbus_0007-l,7,malignant,4,Acme,"[1,2]"\n')
    assert read(root, "bus-bra") == ([("bus_0007-l.png", 1, "7", 1)], {})
    assert load_cohort([str(root)]).table()[["birads", "device"]].values.tolist() == [["4", "Acme"]]


def test_bus_bra_has_published_folds(root, add):
    add("Images/bus_0007-l.png")
    (root / "bus_data.csv").write_text("ID,Case,Pathology,BIRADS,Device\nbus_0007-l,7,malignant,4,Acme\n")
    (root / "5-fold-cv.csv").write_text("ID,kFold\nbus_0007-l,3\n")
    assert [(scan.listed.fold, scan.listed.split_in_sheet) for scan in load_cohort(root).scans] == [("3", False)]


def test_bus_uc(root, add):
    add("BUS_UC/Benign/images/01.png", "BUS_UC/Benign/masks/01.png")
    add("BUS_UC/All/images/01.png", "BUS_UC/All/masks/01.png")
    assert read(root, "bus-uc") == ([("01.png", 0, "", 1)], {"exact copy": 1})


def test_us3m(root, add):
    for name in ("001/BUS_1.jpg", "001/DUS_1.jpg", "001/EUS_1.jpg", "2/BUS_2.jpg"):
        add(f"BD3M/{name}")
    pd.DataFrame({"序号": [1, 2], "病理结果": [0, 1]}).to_excel(root / "BD3M.xlsx", index=False)
    assert read(root, "us3m") == ([("BUS_1.jpg", 0, "1", 0), ("BUS_2.jpg", 1, "2", 0)], {"not B-mode": 2})


def test_qamebi(root, add):
    add("Benign/1 Benign Image.bmp", "Benign/1 Benign Mask.tif"), add("Benign/1 Benign Lesion.bmp")
    add("Malignant/1 Malignant Image.BMP", "Malignant/1 Malignant Mask.TIF")
    scans = [("1 Benign Image.bmp", 0, "", 1), ("1 Malignant Image.BMP", 1, "", 1)]
    assert read(root, "qamebi") == (scans, {"outline drawn in": 1})


@pytest.mark.parametrize(
    ("folders", "table"),
    [
        (("GDPH", "SYSUCC"), ""),
        (("img", "img"), "name,label\nbenign(1).png,0\nmalignant(1).png,1\n"),
        (("img", "img"), "ID,reader1,fold\nbenign(1),3,0\nmalignant(1),5,1\n"),
        (("img", "img"), "unknown,headers\n"),
    ],
)
def test_hover_trans(root, add, folders, table):
    add(f"{folders[0]}/benign(1).png"), add(f"{folders[1]}/malignant(1).png")
    if table:
        (root / "label.csv").write_text(table)
    assert read(root, "hover-trans") == ([("benign(1).png", 0, "", 0), ("malignant(1).png", 1, "", 0)], {})


def test_breast_bus(root, add):
    add("original/000012.png", "GT/000012.png")
    pd.DataFrame({"Image": [12], "Type": ["Malignant"]}).to_excel(root / "DatasetB.xlsx", index=False)
    assert read(root, "breast-bus") == ([("000012.png", 1, "", 1)], {})


def test_the_dataset_that_the_docs_add_is_read(root, add, monkeypatch):
    page = (ROOT_OF_PROJECT / "docs/how-to/contribute.md").read_text("utf-8")
    exec(page.rpartition("```python")[2].partition("```")[0], module := {})
    monkeypatch.setitem(DATASETS, "example", module["DATASET"])
    add("Example-2024/scans/17.png", "Example-2024/outlines/17.png")
    (root / "Example-2024/cases.csv").write_text("Image,Patient,Pathology\n17,4,Malignant\n")
    assert read(root, "example") == ([("17.png", 1, "4", 1)], {})


def test_class_folders_keep_masks_out_of_the_scans(root, add):
    add("Benign/a.png", "Benign/a_mask.png", "Benign/a-Mask_2.png")
    add("Benign/images/b.jpg", "Benign/masks/b.png")
    add("malignant/1/c.png", "malignant/1/mask_c.png", "malignant/lost_mask.png", "malignant/c outline.png")
    add("malignant/malignant (1).png"), add("unsorted/e.png")
    scans = [("a.png", 0, "", 2), ("b.jpg", 0, "", 1), ("c.png", 1, "", 1), ("malignant (1).png", 1, "", 0)]
    assert read(root, "downloads") == (
        scans,
        {"looks like a mask": 1, "mask without a scan": 1, "no label": 1},
    )


def test_a_folder_with_two_label_sheets_asks_which(root, add):
    add("a.png")
    for name in ("old.csv", "new.csv"):
        (root / name).write_text("file,label\na.png,benign\n")
    with pytest.raises(BusError, match=r"several label sheets \(new.csv, old.csv\)"):
        load_cohort([str(root)])


@pytest.mark.parametrize(
    "content",
    ["Zoë;Müller\n".encode("cp1252"), bytes(range(255)), b'a,b\n"open,1\n2,3,4\n', b"file,label\nother.wav,x\n"],
)
def test_an_unrelated_table_does_not_stop_a_cohort(root, add, content):
    add("benign/a.png")
    for name in ("notes.csv", "notes.xlsx"):
        (root / name).write_bytes(content)
    assert read(root, "downloads") == ([("a.png", 0, "", 0)], {})


def test_what_is_no_data_says_so(root, add):
    with pytest.raises(BusError, match="not a folder, a sheet or a dataset"):
        load_cohort([str(root / "absent")])
    with pytest.raises(BusError, match="holds no PNG"):
        load_cohort([str(root)])
    add("a.png")
    with pytest.raises(BusError, match=r"None of the images can be used \(no label: 1\)"):
        load_cohort([str(root)])


@pytest.mark.real_scans
def test_the_real_folders_give_their_known_counts(real_data):
    entries = list_data([str(real_data)], DataOptions()).images
    counts = Counter((entry.source, entry.label) for entry in entries if entry.label)
    known = {"busi": (437, 210, 10), "breast-lesions-usg": (154, 98, 4), "bus-uclm": (6, 2, 6), "bus-uc": (358, 453, 0)}
    assert counts == {
        (source, label): number
        for source, numbers in known.items()
        for label, number in zip(("benign", "malignant", "normal"), numbers, strict=True)
        if number
    }
    assert sum(len(entry.masks) > 1 for entry in entries) == 17


@pytest.mark.real_scans
def test_the_real_tables_give_the_published_counts(real_data, root):
    for table in ("bus_data.csv", "BD3M.xlsx"):
        shutil.copy(real_data / "reference" / table, root)
    names = [f"Images/{name}.png" for name in pd.read_csv(root / "bus_data.csv")["ID"]]
    names += [f"BD3M/{case:03}/BUS_1.jpg" for case in pd.read_excel(root / "BD3M.xlsx").iloc[:, 0]]
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()

    entries = list_data([str(root)], DataOptions()).images
    assert Counter((entry.source, entry.label) for entry in entries) == {
        ("bus-bra", "benign"): 1268,
        ("bus-bra", "malignant"): 607,
        ("us3m", "benign"): 145,
        ("us3m", "malignant"): 103,
    }
    assert len({entry.patient_key for entry in entries}) == 1064 + 248


def test_a_reader_may_write_capitals_and_short_labels(tmp_path):
    assert len(list(Files([tmp_path / "Cases.csv"]).matching(r"Cases\.csv"))) == 1
    assert label_in(SheetRow("row 2", ("Type",), ["B"]), "Type") == "benign"
