import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.demo import write_cohort
from bus_core.data.splits.folds import split_cohort
from bus_core.errors import BusError
from bus_core.reporting.pages.audit import gallery
from bus_core.reporting.pages.audit.page import inspect
from tests.clinical.planted import with_text


def scans_csv(folder):
    table = pd.read_csv(folder / "scans.csv", dtype=str, keep_default_na=False)
    return table.set_index(table["file"].str.split("/").str[-1])


def test_every_image_has_a_row_that_says_what_became_of_it(tmp_path, put, dicom, scan):
    folder = tmp_path / "x/benign"
    shutil.copy(put("x/benign/a.png"), folder / "b.png")
    Image.open(put("x/malignant/c.png")).save(folder / "d.jpg")
    put("x/normal/e.png"), put("x/benign/f.png"), put("x/benign/g.png")
    Image.new("L", (112, 96)).save(folder / "f_mask.png")
    Image.new("L", (20, 20), 255).crop((-9, -9, 41, 41)).save(folder / "g_mask.png")
    Image.new("L", (50, 50)).save(folder / "h.png")
    (folder / "i.png").write_text("no image")
    dicom("x/benign/j.dcm", np.stack([scan] * 4))

    summary = inspect([str(tmp_path / "x")], tmp_path / "out")
    table = scans_csv(tmp_path / "out")
    assert table["status"].to_dict() == {
        "a.png": "ok",
        "b.png": "exact copy",
        "c.png": "duplicate with opposite labels",
        "d.jpg": "duplicate with opposite labels",
        "e.png": "normal scan",
        "f.png": "ok",
        "g.png": "ok",
        "h.png": "blank image",
        "i.png": "unreadable",
        "j.dcm": "ok",
    }
    assert table["detail"][["f.png", "g.png"]].tolist() == ["empty mask", "mask of another size"]
    assert table["group"]["a.png"] == table["group"]["b.png"] != table["group"]["f.png"]
    for remark in (
        "10 images found, 4 usable",
        "no usable malignant",
        "No patient id for 4",
        "j.dcm (4 frames)",
        "banner",
    ):
        assert remark in summary
    assert (tmp_path / "out/audit.html").read_text().count("data:image/jpeg") == 7


def test_faulty_rows_and_shared_patient_ids_are_listed(tmp_path, put):
    put("a.png"), put("b.png"), put("c.png")
    (tmp_path / "labels.csv").write_text(
        "file,label,patient,source,mask,birads\na.png,0,007,north,gone.png,IV\n"
        "b.png,1,007,south\nc.png,maybe\nz.png,0\n"
    )
    summary = inspect([str(tmp_path / "labels.csv")], tmp_path / "out")
    for remark in (
        "row 4: unknown label 'maybe'",
        "row 5: there is no file",
        "north and south have 1 patient id in common",
        "Missing mask",
        "row 2: 'IV' is not a BI-RADS category",
    ):
        assert remark in summary
    assert scans_csv(tmp_path / "out")["patient"]["a.png"] == "007"


def test_a_users_text_stays_text(tmp_path, put):
    shutil.copy(put("a.png"), tmp_path / '<b onload="x">.png')
    (tmp_path / "labels.csv").write_text(
        'file,label,patient,source\na.png,0,=1+1,<script>\n"<b onload=""x"">.png",0,<script>,<script>\n'
    )
    inspect([str(tmp_path / "labels.csv")], tmp_path / "out")
    page = (tmp_path / "out/audit.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert 'onload="' not in page
    assert scans_csv(tmp_path / "out")["patient"]["a.png"] == "'=1+1"


def test_the_audit_may_be_written_among_the_scans_but_not_over_their_sheet(tmp_path, put):
    put("x/benign/a.png")
    first = inspect([str(tmp_path / "x")], tmp_path / "x")
    put("x/benign/b.png")
    assert "1 usable" in first
    assert "2 usable" in inspect([str(tmp_path / "x")], tmp_path / "x")

    (tmp_path / "x/scans.csv").write_text("file,label\na.png,benign\n")
    with pytest.raises(BusError, match="would be overwritten"):
        inspect([str(tmp_path / "x")], tmp_path / "x/benign/..")


def test_patient_ids_typed_into_the_audit_are_used_and_kept(tmp_path, put):
    put("x/benign/a.png"), put("x/benign/b.png")
    inspect([str(tmp_path / "x")], tmp_path / "x")
    scans_csv(tmp_path / "x").assign(patient="007").to_csv(tmp_path / "x/scans.csv", index=False)
    assert "2 usable, in 1 group" in inspect([str(tmp_path / "x")], tmp_path / "out")
    with pytest.raises(BusError, match="would be overwritten"):
        inspect([str(tmp_path / "x")], tmp_path / "x")


def test_a_project_named_after_a_class_labels_nothing(tmp_path, put):
    put("cancer/benign/a.png"), put("cancer/malignant/b.png"), put("cancer/unsorted/c.png")
    inspect([str(tmp_path / "cancer")], tmp_path / "out")
    table = scans_csv(tmp_path / "out")
    assert table["label"].to_dict() == {"a.png": "benign", "b.png": "malignant", "c.png": ""}
    assert set(table["source"]) == {"cancer"}


def test_counts_that_differ_from_the_published_ones_are_shown(tmp_path, put):
    put("x/benign/benign (1).png", "x/benign/benign (1)_mask.png")
    summary = inspect([str(tmp_path / "x")], tmp_path / "out")
    assert "busi has 1 / 0 / 0 benign / malignant / normal scans here; 437 / 210 / 133 were published" in summary


def test_other_files_are_named(tmp_path, put):
    put("x/benign/a.webp"), put("x/benign/b.gif"), put("x/malignant/c.jpg").rename(tmp_path / "x/malignant/c.jfif")
    for name in ("malignant/clip.MP4", "benign/photo.heic", "benign/report.pdf"):
        (tmp_path / "x" / name).write_text("something")
    summary = inspect(tmp_path / "x", tmp_path / "out")
    assert "5 images found, 3 usable" in summary
    assert all(name in summary for name in ("clip.MP4", "photo.heic", "report.pdf"))
    statuses = scans_csv(tmp_path / "out")["status"]
    assert statuses[["clip.MP4", "photo.heic", "report.pdf"]].tolist() == ["unreadable", "unreadable", "not an image"]
    assert load_cohort(tmp_path / "out/scans.csv").table().equals(load_cohort(tmp_path / "x").table())


def test_every_left_out_scan_opens_at_full_size_and_the_odd_label_comes_first(tmp_path, put, dicom, scan, monkeypatch):
    from playwright.sync_api import sync_playwright

    monkeypatch.setattr(gallery, "MAX_THUMBNAILS", 17)
    original = put("x/malignant/odd.png")
    put("x/benign/used.png"), put("x/normal/a #1 ø%.png"), put("x/unsorted/b.tif"), dicom("x/normal/c.dcm", scan)
    for number in range(15):
        shutil.copy(original, tmp_path / f"x/benign/{number}.png")
    inspect(tmp_path / "x", tmp_path / "out")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "out/audit.html").as_uri())
        opened = page.evaluate(
            """Promise.all([...document.querySelectorAll('figure a')].map(async link => {
                const [small, full] = [new Image(), new Image()];
                [small.src, full.src] = [link.firstChild.src, link.href];
                await Promise.all([small.decode(), full.decode()]);
                return [link.firstChild.alt, full.naturalWidth];
            }))"""
        )
    assert opened[0] == ["odd.png", 112]
    assert dict(opened[16:]) == {"b.tif": 112, "a #1 ø%.png": 112, "c.dcm": 192}


def test_the_given_split_is_checked_and_survives_in_scans_csv(tmp_path, put):
    rows = [f"{put(f'x/{n}.png').name},{n % 2},p{n % 7},{'test' if n > 6 else 'train'}" for n in range(9)]
    (tmp_path / "x/labels.csv").write_text("\n".join(["file,label,patient,split", *rows]))
    summary = inspect(tmp_path / "x", tmp_path / "out")
    assert "The given split has 3 / 2 / 2 training / validation / test scans" in summary
    assert "2 scans of 2 patients with the same patient or picture as a test scan" in summary
    assert scans_csv(tmp_path / "out")["split"]["8.png"] == "test"


def study_of(data):
    splits = split_cohort(load_cohort(data), None, 2, seed=0)
    sides = [(fold.train, fold.validation, fold.test) for fold in splits.folds]
    return [[sorted(splits.cohort.scans[row].file.name for row in rows) for rows in fold] for fold in sides]


@pytest.mark.parametrize("tested", ["test", "external test", "validation"])
def test_the_audit_and_scans_csv_agree_with_the_study_under_a_given_split(tmp_path, put, tested):
    rows = [f"{put(f'x/{n}.png').name},{n % 2},p{n % 12},{tested if n > 9 else 'train'}" for n in range(14)]
    shutil.copy(tmp_path / "x/2.png", tmp_path / "x/copy.png")
    Image.open(tmp_path / "x/3.png").save(tmp_path / "x/opposed.jpg")
    rows += [f"copy.png,0,,{tested}", f"opposed.jpg,0,,{tested}", f"{put('x/unmarked.png').name},0,,"]
    (tmp_path / "x/labels.csv").write_text("\n".join(["file,label,patient,split", *rows]))
    put("more/benign/a.png"), put("more/malignant/b.png")
    data = [tmp_path / "x", tmp_path / "more"]

    summary, ((train, validation, test),) = inspect(data, tmp_path / "out"), study_of(data)
    table = scans_csv(tmp_path / "out")
    assert sorted(table.index[table["status"] == "ok"]) == sorted(train + validation + test)
    assert {"copy.png", "opposed.jpg"} <= set(test)
    assert table["status"]["2.png"] == "same patient or picture as a test scan"
    assert "19 images found, 14 usable" in summary
    assert "of the usable scans are duplicates" not in summary
    assert study_of(tmp_path / "out/scans.csv") == [[train, validation, test]]


def test_a_split_that_cannot_be_read_is_not_trained_on_through_scans_csv(tmp_path, put):
    rows = [f"{put(f'x/{n}.png').name},{n % 2},{split}" for n, split in enumerate(["train"] * 8 + ["test", "tset"])]
    (tmp_path / "x/labels.csv").write_text("\n".join(["file,label,split", *rows]))
    assert "unknown split 'tset'" in inspect(tmp_path / "x", tmp_path / "out")
    with pytest.raises(BusError, match="unknown split"):
        study_of(tmp_path / "out/scans.csv")


def test_an_excluded_scan_stays_excluded_in_scans_csv(tmp_path, put):
    rows = [f"{put(f'x/{n}.png').name},{n % 2},{'' if n else 'exclude'}" for n in range(5)]
    (tmp_path / "x/labels.csv").write_text("\n".join(["file,label,split", *rows]))
    inspect(tmp_path / "x", tmp_path / "out")
    assert len(load_cohort(tmp_path / "out/scans.csv").scans) == 4


def test_the_audit_speaks_of_the_named_classes(tmp_path, put):
    put("x/cyst/a.png")
    summary = inspect(tmp_path / "x", tmp_path / "out", DataOptions(classes=("cyst", "solid")))
    assert "there is no usable solid scan" in summary
    assert "malignant" not in summary + (tmp_path / "out/audit.html").read_text()


def test_scans_without_labels_are_audited_like_all_others(tmp_path, put):
    shutil.copy(put("x/a.png"), tmp_path / "x/b.png")
    Image.open(put("x/c.png")).save(tmp_path / "x/d.jpg")
    with_text(Image.open(put("x/e.png")), np.random.default_rng(0)).save(tmp_path / "x/e.png")
    (tmp_path / "x/f.png").write_text("no image")
    summary = inspect(tmp_path / "x", tmp_path / "out")
    table = scans_csv(tmp_path / "out")
    assert table["status"].tolist() == ["no label", "exact copy", *["no label"] * 3, "unreadable"]
    assert table["duplicate_set"].factorize()[0].tolist() == [0, 0, 1, 1, 2, 2]
    assert "6 images found, 4 usable, in 3 groups" in summary
    assert f"may have burnt-in text or calipers.\n    {tmp_path}/x/e.png" in summary
    assert table.index[table["detail"].str.contains("calipers")].tolist() == ["e.png"]


def test_each_of_three_classes_is_counted_and_searched_for_shortcuts(tmp_path):
    classes = ("normal", "benign", "malignant")
    sheet = write_cohort(tmp_path / "x", 75, classes=classes)
    table = pd.read_csv(sheet)
    table.assign(device=np.where(table["label"] == "normal", "A", "B")).to_csv(sheet, index=False)
    summary = inspect(sheet, tmp_path / "out", DataOptions(classes=classes))
    assert "source  normal  benign  malignant  left out" in summary
    assert "Shortcut: device alone can predict the label normal, with AUC 1.00" in summary
    assert "Empty mask" not in summary


def test_a_file_name_that_is_not_utf_8_is_listed(tmp_path, put):
    put("x/benign/M\udcfcller.png"), put("x/M\udcfcller.tif")
    assert rb"M\udcfcller.tif" in inspect(tmp_path / "x", tmp_path / "out").encode()
    assert "ller.png" in (tmp_path / "out/scans.csv").read_text()
