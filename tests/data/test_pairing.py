"""Which files are scans, and which masks are theirs: in training and in prediction."""

import json
from pathlib import Path

import pandas as pd
import pytest

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.discovery.pairing import pair_files
from bus_core.data.discovery.unlabelled import find_scans

TRIANGLE = [[10, 10], [60, 15], [30, 50]]


def outcome(entries, top):
    """Each scan's masks, and each other file's status."""

    def name(file):
        return file.relative_to(top).as_posix()

    return {name(e.file): sorted(map(name, e.masks)) if e.status == "ok" else str(e.status) for e in entries}


@pytest.mark.parametrize(
    "expected",
    [
        {"images/a.jpg": ["labels/a.jpg"]},
        {"labels/benign/a.png": []},
        {"image_1.jpg": ["mask_1.png"], "2_img.jpg": ["2_mask.png"], "images_train/a.png": ["masks_train/a.png"]},
        {"a.png": ["a_found-2.png"], "b.png": ["found/b_found.png"], "mass found/c.png": []},
        {"a.png": ["a.seg.nrrd", "a_mask.nii.gz"], "b.dcm": ["b-label.nrrd"], "c.nii": "mask without a scan"},
        {"1/scan.dcm": ["1/Segmentation.seg.nrrd"], "2/a.png": [], "2/b.png": [], "2/mask.png": "mask without a scan"},
        {"s_json/img.png": ["s_json/label.png"], "s_json/label_viz.png": "outline drawn in"},
        {"JPEGImages/a.jpg": ["SegmentationClass/a.png"], "SegmentationClassVisualization/a.jpg": "outline drawn in"},
        {"a.png": [], "a_overlay.png": "outline drawn in", "b_overlay.png": []},
        {"a_png.rf.01.jpg": ["a_mask_png.rf.02.jpg"], "b_png.rf.03.jpg": ["b_png.rf.03_mask.png"]},
        {"a_png.rf.01.jpg": [], "a_png.rf.02.jpg": [], "a_mask_png.rf.03.jpg": "mask without a scan"},
        {"JPEGImages/a.jpg": [], "Visualization/a.jpg": "outline drawn in", "a_annotated.jpg": "outline drawn in"},
        {"JPEGImages/a.jpg": [], "AnnotationsVisualization/a.jpg": "outline drawn in"},
        {"scans_with_masks/benign/a.png": ["scans_with_masks/benign/a_mask.png"], "b.png": []},
        {"Breast Segmentation/images/a.png": ["Breast Segmentation/masks/a.png"]},
        {"a.png": [], "a.json": "not an image", "b.avi": []},
    ],
)
def test_names_tell_scans_from_their_masks(tmp_path, expected):
    names = [*expected, *(mask for masks in expected.values() if isinstance(masks, list) for mask in masks)]
    assert outcome(pair_files([tmp_path / name for name in names], tmp_path), tmp_path) == expected


def test_a_found_mask_yields_to_a_drawn_one_and_to_a_later_one(tmp_path):
    names = ("a.png", "a_found.png", "a_mask.png", "b.png", "b_found.png", "b_found-2.png")
    paired = outcome(pair_files([tmp_path / name for name in names], tmp_path), tmp_path)
    assert paired == {"a.png": ["a_mask.png"], "b.png": ["b_found-2.png"]}


def test_a_jpeg_mask_under_any_name_is_no_scan(tmp_path, put):
    put("x/benign/a.png", "x/benign/0001.jpg")
    assert load_cohort(tmp_path / "x").facts.left_out == {"looks like a mask": 1}


def test_labelme_and_coco_files_give_masks_and_labels(tmp_path, put):
    put("x/benign/a.png"), put("x/train/b.png"), put("x/train/c.png"), put("x/train/d.png")
    labelme = {"imagePath": "old name.png", "shapes": [{"label": "lesion", "points": TRIANGLE}]}
    coco = {
        "images": [{"id": number, "file_name": f"{name}.png"} for number, name in enumerate("bcd")],
        "categories": [{"id": 1, "name": "Malignant"}],
        "annotations": [
            {"image_id": 0, "category_id": 1, "segmentation": [[value for point in TRIANGLE for value in point]]},
            {"image_id": 1, "category_id": 1, "bbox": [10, 10, 30, 20]},
        ],
    }
    (tmp_path / "x/benign/a.json").write_text(json.dumps(labelme))
    (tmp_path / "x/annotations.json").write_text(json.dumps(coco))
    cohort = load_cohort(tmp_path / "x")
    found = {scan.file.stem: (scan.label, bool(scan.masks), scan.has_outline) for scan in cohort.scans}
    assert found == {"a": (0, True, True), "b": (1, True, True), "c": (1, True, False)}
    assert cohort.facts.left_out == {"no label": 1}


@pytest.mark.parametrize(("folder", "found"), [("benign", False), ("json/benign", False), ("json", True)])
def test_an_annotation_outlines_no_scan_of_another_folder(tmp_path, put, folder, found):
    put("benign/1.png"), put("malignant/7.png")
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    labelme = {"imagePath": "7.png", "shapes": [{"label": "lesion", "points": TRIANGLE}]}
    (tmp_path / folder / "7.json").write_text(json.dumps(labelme))
    assert any(scan.masks for scan in load_cohort(tmp_path).scans) == found


def test_prediction_accounts_for_every_file_of_a_folder(tmp_path, put, monkeypatch):
    put("x/a.png", "x/a_mask.png", "x/lost_mask.png"), put("x/malignant/b.png")
    (tmp_path / "x/clip.mp4").touch(), (tmp_path / "x/notes.csv").touch()
    monkeypatch.chdir(tmp_path)
    entries = find_scans(["x", "x/clip.mp4", "gone.png"], DataOptions())
    assert [(entry.file, entry.status, entry.label, len(entry.masks)) for entry in entries] == [
        (Path("x/a.png"), "ok", "", 1),
        (Path("x/clip.mp4"), "ok", "", 0),
        (Path("x/lost_mask.png"), "mask without a scan", "", 0),
        (Path("x/malignant/b.png"), "ok", "malignant", 0),
        (Path("x/notes.csv"), "not an image", "", 0),
        (Path("gone.png"), "ok", "", 0),
    ]


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("scans/case001.png", "scans/case001_tumor.png"),
        ("Images/bus_0007-l.png", "Masks/mask_0007-l.png"),
        ("original/000012.png", "GT/000012.png"),
        ("Benign/1 Benign Image.bmp", "Benign/1 Benign Mask.tif"),
        ("images/benign/a.png", "masks/benign/a.png"),
        ("breast_seg/a.png", "breast_seg/a_mask.png"),
    ],
)
def test_a_single_file_or_its_folder_gets_the_mask(tmp_path, put, scan, mask):
    file = put(f"x/{scan}", f"x/{mask}")
    row = {"CaseID": 1, "Image_filename": "case001.png", "Mask_tumor_filename": "case001_tumor.png"}
    row |= {"Mask_other_filename": "", "Classification": "benign", "BIRADS": 2}
    pd.DataFrame([row]).to_excel(tmp_path / "x/BrEaST-Lesions-USG-clinical-data.xlsx")
    (tmp_path / "x/bus_data.csv").write_text("ID,Case,Pathology,BIRADS,Device\nbus_0007-l,7,malignant,4,Acme\n")
    for path in (file, file.parent):
        assert outcome(find_scans([path], DataOptions()), tmp_path / "x") == {scan: [mask]}


def test_a_single_file_in_a_large_folder_gets_only_its_own_mask(tmp_path, put):
    file = put("x/1.png", "x/1_mask.png", "x/mask.png")
    for number in range(2, 40):
        (tmp_path / f"x/{number}.png").touch(), (tmp_path / f"x/{number}_mask.png").touch()
    assert outcome(find_scans([file], DataOptions()), tmp_path / "x") == {"1.png": ["1_mask.png"]}


def test_a_sheet_for_prediction_needs_no_labels(tmp_path, put):
    put("a.png", "drawn.png")
    (tmp_path / "new.csv").write_text("file,mask,age\na,drawn,50\ngone.png,,60\n")
    a, gone = find_scans([tmp_path / "new.csv"], DataOptions())
    assert (a.status, a.masks, a.row["Age"], gone.status) == ("ok", (tmp_path / "drawn.png",), "50", "missing file")
