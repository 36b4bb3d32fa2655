import pandas as pd
import pytest

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.sheets.spellings import label_meanings
from bus_core.errors import BusError


@pytest.mark.parametrize(
    ("classes", "labels", "meanings"),
    [
        (("low", "high"), {}, {"LOW": "low", "High ": "high", "0": "low", "1": "high", "normal": "normal"}),
        (("low", "high"), {}, {"benign": "low", "M": "high"}),
        (("malignant", "benign"), {}, {"benign": "benign", "cancer": "malignant", "1": "benign"}),
        (("benign", "cancer"), {}, {"cancer": "cancer", "malignant": "cancer"}),
        (("cyst", "fibroadenoma"), {}, {"cyst": "cyst", "fibroadenoma": "fibroadenoma", "malignant": None}),
        (("normal", "abnormal"), {}, {"normal": "normal", "benign": None}),
        (("A", "B"), {}, {"a": "A", "b": "B"}),
        (("low", "high"), {"3": "low", "4": "high"}, {"3.0": "low", "BI-RADS 4B": "high", "1": None}),
        (("low", "high"), {"4a": "high", "5": "malignant"}, {"4A": "high", "5": "high", "4b": None, "0": None}),
    ],
)
def test_what_labels_mean_in_a_named_task(classes, labels, meanings):
    found = label_meanings(meanings, DataOptions(classes=classes, labels=labels))
    assert {written: found.get(written) for written in meanings} == meanings


def test_folders_are_named_after_the_classes(tmp_path, put):
    put("x/Follicular/a.png"), put("x/papillary/b.png"), put("x/malignant/c.png")
    cohort = load_cohort(tmp_path / "x", classes=("follicular", "papillary"), organ="thyroid")
    assert {scan.file.stem: scan.label for scan in cohort.scans} == {"a": 0, "b": 1}
    facts = cohort.facts
    assert (facts.classes, facts.organ, facts.left_out) == (("follicular", "papillary"), "thyroid", {"no label": 1})


def test_a_public_dataset_can_be_labelled_by_its_birads(tmp_path, put):
    rows = [(n, put(f"x/case00{n}.png").name, "", "", "benign", birads, 50 + n) for n, birads in enumerate(("2", "4a"))]
    headers = ["CaseID", "Image_filename", "Mask_tumor_filename", "Mask_other_filename", "Classification", "BIRADS"]
    pd.DataFrame(rows, columns=[*headers, "Age"]).to_excel(tmp_path / "x/BrEaST-Lesions-USG-clinical-data.xlsx")
    task = {"classes": ("low", "high")}

    cohort = load_cohort(tmp_path / "x", {"label": "BI-RADS"}, {2: "low", "4a": "high"}, **task)
    found = zip(cohort.column("age"), cohort.scans, strict=True)
    assert {age: (scan.label, scan.listed.birads) for age, scan in found} == {"50": (0, ""), "51": (1, "")}
    with pytest.raises(BusError, match=r"unknown label '4a'.*--label '4a=low' \(or high"):
        load_cohort(tmp_path / "x", {"label": "BIRADS"}, {"2": "low"}, **task)
    with pytest.raises(BusError, match="breast-lesions-usg has no column 'Befund'"):
        load_cohort(tmp_path / "x", {"label": "Befund"})

    put("own/a.png"), (tmp_path / "own/x.csv").write_text("file,Age\na.png,malignant\n")
    assert sum(scan.label for scan in load_cohort([tmp_path / "x", tmp_path / "own"], {"label": "Age"}).scans) == 1
