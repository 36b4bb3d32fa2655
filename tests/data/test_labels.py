import pandas as pd
import pytest

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.discovery.listing import list_data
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
    with pytest.raises(BusError, match=r"unknown label '4a'.*--label .4a=CLASS. .CLASS is one of low, high"):
        load_cohort(tmp_path / "x", {"label": "BIRADS"}, {"2": "low"}, **task)
    with pytest.raises(BusError, match="breast-lesions-usg has no column 'Befund'"):
        load_cohort(tmp_path / "x", {"label": "Befund"})

    put("own/a.png"), (tmp_path / "own/x.csv").write_text("file,Age\na.png,malignant\n")
    assert sum(scan.label for scan in load_cohort([tmp_path / "x", tmp_path / "own"], {"label": "Age"}).scans) == 1


THREE = ("normal", "benign", "malignant")


def test_normal_is_a_class_when_it_is_named_as_one(tmp_path, put):
    for name in THREE:
        put(f"busi/{name}/{name} (1).png", f"busi/{name}/{name} (1)_mask.png"), put(f"own/{name.title()}/{name}.png")
    for data in ("busi", "own"):
        cohort = load_cohort(tmp_path / data, classes=THREE)
        assert {scan.file.name[0]: scan.label for scan in cohort.scans} == {"n": 0, "b": 1, "m": 2}


def test_the_numbers_of_three_classes_are_never_guessed(tmp_path, put):
    (tmp_path / "x.csv").write_text("\n".join(["file,label", *(f"{put(f'{n}.png').name},{n}" for n in range(3))]))
    with pytest.raises(BusError, match='--label "0=CLASS" --label "1=CLASS" --label "2=CLASS"'):
        load_cohort(tmp_path / "x.csv", classes=THREE)
    cohort = load_cohort(tmp_path / "x.csv", labels={0: "benign", 1: "malignant", 2: "normal"}, classes=THREE)
    assert {scan.file.stem: scan.label for scan in cohort.scans} == {"0": 1, "1": 2, "2": 0}


def test_scans_without_labels_are_no_fault(tmp_path, put):
    names = [put(f"x/{n}.png").name for n in range(4)]
    (tmp_path / "some.csv").write_text("file,label\nx/0.png,\nx/1.png,N/A\nx/2.png,unclear\nx/3.png,benign")
    listed = list_data(tmp_path / "some.csv", DataOptions(labels={"unclear": "unlabelled"})).images
    assert [(one.status, one.label) for one in listed] == [("no label", "")] * 3 + [("ok", "benign")]

    (tmp_path / "x/none.csv").write_text("\n".join(["file,patient", *(f"{name},7" for name in names)]))
    for data in ("x", "x/none.csv"):
        listed = list_data(tmp_path / data, DataOptions(), need_labels=False).images
        assert [(one.status, one.patient) for one in listed] == [("no label", "7")] * 4
        with pytest.raises(BusError, match="no column 'label'"):
            load_cohort(tmp_path / data)
