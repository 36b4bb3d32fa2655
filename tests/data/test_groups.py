"""Which scans stay together."""

import shutil

import numpy as np
import pytest
from PIL import Image

from bus_core.data.cohort import load_cohort
from bus_core.data.folds import split_cohort


def groups(cohort):
    """The names of each group's files."""
    members = {}
    for scan in sorted(cohort.scans, key=lambda scan: scan.file):
        members.setdefault(scan.group, []).append(scan.file.name.partition(".")[0])
    return sorted(map("".join, members.values()))


@pytest.fixture
def load(tmp_path, put):
    def with_columns(headers, *cells):
        rows = [f"{put(f'x/{chr(97 + n)}.png').name},{n % 2},{text}" for n, text in enumerate(cells)]
        (tmp_path / "x/labels.csv").write_text("\n".join([f"file,label,{headers}", *rows]))
        return load_cohort(tmp_path / "x")

    return with_columns


@pytest.fixture
def tagged(put, dicom):
    return lambda name, **tags: dicom(name, np.array(Image.open(put("scratch.png"))), **tags)


def test_ids_are_one_across_lost_zeros_and_marks_are_no_ids(load):
    cohort = load("patient", "00120", "120.0", "1200", "NA", "NA", "#N/A", "#N/A", "anonymous", "anonymous")
    assert groups(cohort) == ["ab", "c", "d", "e", "f", "g", "h", "i"]
    assert sum(not scan.patient for scan in cohort.scans) == 6


def test_rounded_ids_keep_scans_together_but_are_named_as_damaged(load):
    cohort = load("patient", "2.02401E+13", "2.02401E+13", '"2,02402E+13"', "20240300000000")
    assert (groups(cohort), {scan.patient for scan in cohort.scans}) == (["ab", "c", "d"], {""})
    assert "ids of 4 scans are damaged" in cohort.facts.notes[0]


def test_without_patients_the_views_of_a_lesion_stay_together(load):
    assert groups(load("lesion", "7", "7", "8")) == ["ab", "c"]
    assert groups(load("patient,lesion", "p,1", "q,1", "r,1")) == ["a", "b", "c"]
    assert len(groups(load("lesion", *"1" * 12))) == 12


def test_dicom_ids_join_scans_whatever_the_sheet_says(tmp_path, tagged):
    tagged("x/a.dcm", PatientID="007"), tagged("x/b.dcm", PatientID="7")
    tagged("x/c.dcm", StudyInstanceUID="1.2.3"), tagged("x/d.dcm", StudyInstanceUID="1.2.3")
    tagged("x/e.dcm", PatientID="ANONYMOUS"), tagged("x/f.dcm", PatientID="ANONYMOUS")
    (tmp_path / "x/labels.csv").write_text("file,label,patient\na,0,1\nb,0,2\nc,0,7\nd,0,\ne,0,\nf,0,\n")
    assert groups(load_cohort(tmp_path / "x")) == ["ab", "cd", "e", "f"]


def test_a_sheet_overrules_an_id_that_every_file_has(tmp_path, tagged):
    rows = [f"{tagged(f'x/{n}.dcm', PatientID='EXPORT1', StudyInstanceUID='1.2').name},0,p{n}" for n in range(6)]
    (tmp_path / "x/labels.csv").write_text("\n".join(["file,label,patient", *rows]))
    assert len(groups(load_cohort(tmp_path / "x"))) == 6


def test_folders_give_patients_on_request_and_the_message_suggests_it(tmp_path, put, capsys):
    put("x/benign/P1/a.png"), put("x/benign/P1/2024/b.png"), put("x/P1/malignant/c.png")
    put("x/benign/images/P2/d.png"), put("x/benign/e.png"), put("x/benign/f.png")
    assert len(groups(load_cohort(tmp_path / "x"))) == 6
    assert "--patient-folders" in capsys.readouterr().err
    assert groups(load_cohort(tmp_path / "x", patient_folders=True)) == ["cba", "d", "e", "f"]


def test_files_named_as_versions_of_one_picture_stay_together(tmp_path, put):
    put("x/train/benign/a_png.rf.01ab.jpg"), put("x/test/benign/a_png.rf.02cd.jpg")
    put("x/train/malignant/a_png.rf.03ef.jpg")
    put("x/train/benign/b.png"), put("x/valid/benign/b_rot90_flip.png"), put("x/test/benign/b2.png")
    cohort = load_cohort(tmp_path / "x")
    assert groups(cohort) == ["a_png", "a_pnga_png", "b2", "bb_rot90_flip"]
    assert "4 scans are near-duplicates or augmented versions of 2 pictures" in cohort.facts.notes[0]


def test_sites_that_both_count_from_one_lose_no_training_scan(load, tmp_path):
    cohort = load("patient,source", *(f"{n},{site}" for site in ("Oslo", "Bergen") for n in range(1, 7)))
    assert (cohort.table()["group"].nunique(), cohort.table()["patient"].nunique()) == (6, 12)
    splits = split_cohort(cohort, "leave-source-out", 3, 0)
    assert [len(fold.train) + len(fold.validation) for fold in splits.folds] == [6, 6]
    assert "Bergen and Oslo each number their patients from 1" in splits.notes[0]

    # One picture under one number at both sites shows that they share their numbers.
    shutil.copy(tmp_path / "x/a.png", tmp_path / "x/g.png")
    assert len({scan.site_group for scan in load_cohort(tmp_path / "x").scans}) == 6


def test_record_numbers_at_two_sites_are_the_same_patients_and_are_counted(load):
    cohort = load("patient,source", *(f"{n},Oslo" for n in range(501, 509)), *(f"{n},Bergen" for n in range(507, 515)))
    splits = split_cohort(cohort, "leave-source-out", 3, 0)
    assert [len(fold.train) + len(fold.validation) for fold in splits.folds] == [6, 6]
    assert splits.notes[0].endswith("2 scans when Bergen is tested and 2 scans when Oslo is tested.")


@pytest.mark.parametrize(("header", "parted"), [("note", False), ("dataset", False), ("hospital", True)])
def test_equal_numbers_are_parted_only_between_known_sites(tmp_path, put, header, parted):
    for year, split, patients in (("2023", "train", 12), ("2024", "test", 6)):
        rows = [f"{put(f'{year}/{n}.png').name},{n % 2},{n},{split},{year}" for n in range(1, patients + 1)]
        (tmp_path / year / "x.csv").write_text("\n".join([f"file,label,patient,split,{header}", *rows]))
    cohort = load_cohort([tmp_path / "2023", tmp_path / "2024"])
    splits = split_cohort(cohort, None, 3, 0)
    assert (len(splits.cohort.dropped), "`source` column" in splits.notes[0]) == (0 if parted else 6, not parted)
    declared = split_cohort(cohort, "leave-source-out", 3, 0)
    assert [len(fold.train) + len(fold.validation) for fold in declared.folds] == [6, 12]
    assert declared.cohort.table()["patient"].nunique() == 18


@pytest.mark.parametrize(("prefix", "sources"), [("MX", 1), ("", 2)])
def test_a_site_column_that_patients_span_parts_no_patient(load, prefix, sources):
    cohort = load("patient,site", *(f"{prefix}{n},{site}" for site in "AB" for n in range(1, 7)))
    assert (len(cohort.facts.sources), len({scan.site_group for scan in cohort.scans})) == (sources, 6)
