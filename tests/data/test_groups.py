"""Which scans stay together."""

import shutil

import numpy as np
import pytest
from PIL import Image

from bus_core import cautions
from bus_core.data.cohort import load_cohort
from bus_core.data.splits.folds import split_cohort
from bus_core.errors import BusError
from bus_core.reporting.pages.audit.page import inspect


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


def test_the_audit_names_different_ids_whose_scans_stay_together(load, tmp_path):
    load("patient", "00120", "120", "1200")
    assert "00120 and 120\n" in inspect(tmp_path / "x", tmp_path / "out")


def test_rounded_ids_keep_scans_together_but_are_named_as_damaged(load):
    cohort = load("patient", "2.02401E+13", "2.02401E+13", '"2,02402E+13"', "20240300000000")
    assert (groups(cohort), {scan.patient for scan in cohort.scans}) == (["ab", "c", "d"], {""})
    assert "ids of 4 scans are damaged" in str(cohort.facts.notes[0])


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
    assert "4 scans are near-duplicates or augmented versions of 2 pictures" in str(cohort.facts.notes[0])


@pytest.fixture
def two_sources(tmp_path, put):
    """Patients 1 to 12 of `2023/` are for training. Six patients of `2024/`, from `first` on, are for testing."""

    def write(first=1, split="test", prefix=""):
        for year, part, patients in (("2023", "train", range(1, 13)), ("2024", split, range(first, first + 6))):
            rows = [f"{put(f'{year}/{n}.png').name},{n % 2},{prefix}{n},{part}" for n in patients]
            (tmp_path / year / "x.csv").write_text("\n".join(["file,label,patient,split", *rows]))
        return [tmp_path / "2023", tmp_path / "2024"]

    return write


def learned_from(cohort, protocol):
    return [len(fold.train) + len(fold.validation) for fold in split_cohort(cohort, protocol, 3, 0).folds]


@pytest.mark.parametrize("prefix", ["", "MRN-9"])
@pytest.mark.parametrize(("protocol", "apart"), [("given", [12]), ("leave-source-out", [6, 12])])
def test_colliding_ids_are_asked_about_where_they_decide_the_split(two_sources, prefix, protocol, apart):
    data = two_sources(first=9, prefix=prefix)
    with pytest.raises(BusError, match=r"2023 and 2024 have 4 patient ids .*-ids shared.*-ids per-source") as asked:
        learned_from(load_cohort(data), protocol)
    assert asked.value.public
    per_source = load_cohort(data, patient_ids="per-source")
    assert learned_from(per_source, protocol) == apart
    assert (per_source.table()["patient"].nunique(), per_source.facts.notes[0].code) == (18, "patient_ids_per_source")


def test_shared_ids_keep_a_test_patient_out_of_training_also_through_scans_csv(two_sources, tmp_path):
    data = two_sources()
    assert "--patient-ids shared" in inspect(data, tmp_path / "audit")
    for given in (data, tmp_path / "audit/scans.csv"):
        with pytest.raises(BusError, match="--patient-ids"):
            learned_from(load_cohort(given), "given")
        cohort = load_cohort(given, patient_ids="shared")
        assert (learned_from(cohort, "given"), cohort.table()["patient"].nunique(), cohort.facts.notes) == ([6], 12, [])


def test_random_folds_keep_equal_ids_together_without_asking(two_sources):
    cohort = load_cohort(two_sources())
    assert sum(learned_from(cohort, "cv")) == 2 * 18
    assert cohort.table()[["group", "patient"]].nunique().tolist() == [12, 18]
    assert cohort.facts.notes == [cautions.data.undecided_patient_ids(6, ["2023", "2024"])]


def test_nothing_is_asked_if_the_answer_changes_no_side(two_sources, tmp_path, put):
    assert learned_from(load_cohort(two_sources(first=13)), "given") == [12]

    data = two_sources(split="train")
    put("later/a.png"), put("later/b.png")
    (tmp_path / "later/x.csv").write_text("file,label,patient,split\na.png,0,50,test\nb.png,1,51,test")
    assert learned_from(load_cohort([*data, tmp_path / "later"]), "given") == [18]

    data = two_sources(first=12)
    shutil.copy(tmp_path / "2023/12.png", tmp_path / "2024/12.png")
    assert learned_from(load_cohort(data), "given") == [11]


def test_dicom_patient_ids_are_per_source_too_but_a_study_is_one_everywhere(tmp_path, tagged):
    tagged("a/benign/a.dcm", PatientID="1"), tagged("b/benign/b.dcm", PatientID="1")
    tagged("a/benign/c.dcm", StudyInstanceUID="1.2"), tagged("b/benign/d.dcm", StudyInstanceUID="1.2")
    data = [tmp_path / "a", tmp_path / "b"]
    assert groups(load_cohort(data)) == ["ab", "cd"]
    assert groups(load_cohort(data, patient_ids="per-source")) == ["a", "b", "cd"]


def test_hospitals_in_a_site_column_may_use_the_same_ids(load):
    cohort = load("patient,site", *(f"MX{n},{site}" for site in "AB" for n in range(1, 7)))
    assert (len(cohort.facts.sources), len(groups(cohort))) == (2, 6)
