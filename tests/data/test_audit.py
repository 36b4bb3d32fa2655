import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from bus_core.audit.findings import source_auc
from bus_core.audit.page import inspect
from bus_core.data.sources.catalogue import DATASETS
from bus_core.errors import BusError


def scans_csv(folder):
    table = pd.read_csv(folder / "scans.csv", dtype=str, keep_default_na=False)
    return table.set_index(table["file"].str.split("/").str[-1])


def test_every_image_has_a_row_that_says_what_became_of_it(tmp_path, put, dicom, scan):
    folder = tmp_path / "x/benign"
    shutil.copy(put("x/benign/a.png"), folder / "b.png")
    Image.open(put("x/malignant/c.png")).save(folder / "d.jpg")
    put("x/normal/e.png"), put("x/benign/f.png"), put("x/benign/g.png")
    Image.new("L", (112, 96)).save(folder / "f_mask.png")
    Image.new("L", (50, 50), 255).save(folder / "g_mask.png")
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
        "frame 2 of 4",
        "banner",
    ):
        assert remark in summary
    assert (tmp_path / "out/audit.html").read_text().count("data:image/jpeg") == 4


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
        "several sources",
        "Missing mask",
        "row 2: 'IV' is not a BI-RADS category",
        "AUC 1.00",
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


def test_source_auc_on_the_encoder_papers_table():
    counts = [dataset.published[:2] for dataset in DATASETS.values()]
    labels = np.concatenate([np.repeat([0, 1], pair) for pair in counts])
    shares = np.concatenate([np.full(sum(pair), pair[1] / sum(pair)) for pair in counts])
    assert len(labels) == 6619
    assert source_auc(counts) == pytest.approx(roc_auc_score(labels, shares))
