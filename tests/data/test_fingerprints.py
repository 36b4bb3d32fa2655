import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load, save

from bus_core import cautions
from bus_core.cache.files import cache_dir
from bus_core.data import fingerprints
from bus_core.data.cohort import load_cohort
from bus_core.data.demo import write_cohort
from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.errors import BusError


def left_out(arrays, cohort):
    trained_on = [source.name for source in cohort.facts.sources]
    return {scan.id: scan.left_out for scan in TrainingFingerprints(arrays).leave_out_seen(cohort, trained_on).dropped}


def test_stored_fingerprints_know_their_scans_and_patients_without_their_files(tmp_path, put):
    old = write_cohort(tmp_path / "old", count=8, seed=99)
    stored = save(TrainingFingerprints.of(load_cohort([str(old)])).arrays)
    for name in ("same-patient", "sibling", "new"):
        put(f"new/{name}.png")
    Image.open(tmp_path / "old/images/scan-0001.png").save(tmp_path / "new/copy.bmp")
    ImageOps.mirror(Image.open(tmp_path / "old/images/scan-0005.png").crop((15, 9, 170, 150))).save(
        tmp_path / "new/near.jpg"
    )
    (tmp_path / "new/labels.csv").write_text(
        "file,label,patient\ncopy,0,a\nnear,0,b\nsibling,0,b\nsame-patient,1,s99-p0002\nnew,1,c\n"
    )
    shutil.rmtree(old.parent), shutil.rmtree(cache_dir())

    cohort = load_cohort([str(tmp_path / "new")])
    reasons = left_out(load(stored), cohort)
    assert {scan.file.stem: reasons.get(scan.id) for scan in cohort.scans} == {
        "copy": fingerprints.EXACT,
        "near": fingerprints.NEAR,
        "same-patient": fingerprints.PATIENT,
        "sibling": fingerprints.GROUP,
        "new": None,
    }
    assert b"p0002" not in stored.lower()
    assert b"scan-000" not in stored


def test_two_models_hash_one_patient_differently(tmp_path):
    cohort = load_cohort([str(write_cohort(tmp_path / "x", count=1))])
    assert (
        TrainingFingerprints.of(cohort).arrays["patients"].tolist()
        != TrainingFingerprints.of(cohort).arrays["patients"].tolist()
    )


def test_a_cohort_without_patients_and_fingerprints_of_another_format(tmp_path, put):
    put("x/benign/a.png")
    cohort = load_cohort([str(tmp_path / "x")])
    arrays = load(save(TrainingFingerprints.of(cohort).arrays))
    assert left_out(arrays, cohort) == {cohort.scans[0].id: fingerprints.EXACT}
    with pytest.raises(BusError, match="another format"):
        left_out(arrays | {"format": arrays["format"] + 1}, cohort)


@pytest.fixture
def site(tmp_path, put, monkeypatch):
    """A cohort of new scans, one for each of the given patient ids."""
    monkeypatch.setattr(fingerprints, "SCRYPT_COST", 2)

    def load_site(name, patients, source=""):
        rows = [f"{put(f'{name}/{n}.png').name},{n % 2},{patient},{source}" for n, patient in enumerate(patients)]
        (tmp_path / name / "labels.csv").write_text("\n".join(["file,label,patient,source", *rows]))
        return load_cohort(tmp_path / name)

    return load_site


@pytest.mark.parametrize(("old", "new"), [("00120", "120"), ("120", "00120"), ("P007", "p7")])
def test_patients_are_found_across_lost_zeros_in_both_formats(site, old, new):
    arrays, cohort = TrainingFingerprints.of(site("old", [old])).arrays, site("new", [new, "1200"])
    hashed = hashlib.scrypt(f"/{old.lower()}".encode(), salt=arrays["salt"].tobytes(), n=2, r=8, p=1, dklen=16)
    first_format = arrays | {"format": np.array([1], np.int32), "patients": np.frombuffer(hashed, np.uint8)[None]}
    known = {scan.id: fingerprints.PATIENT for scan in cohort.scans if scan.patient == new}
    assert left_out(arrays, cohort) == left_out(first_format, cohort) == known


def test_a_dicom_id_is_recognised_under_a_new_pseudonym(tmp_path, put, dicom):
    for name, pseudonym in (("old", "A"), ("new", "B")):
        dicom(f"{name}/a.dcm", np.array(Image.open(put("scratch.png"))), PatientID="00120")
        (tmp_path / name / "labels.csv").write_text(f"file,label,patient\na.dcm,0,{pseudonym}\n")
    arrays = TrainingFingerprints.of(load_cohort(tmp_path / "old")).arrays
    assert [*left_out(arrays, load_cohort(tmp_path / "new")).values()] == [fingerprints.PATIENT]


@pytest.mark.parametrize("names_sites", [{}, {"sites_named": np.ones(1, np.uint8)}], ids=["today", "release 0.1"])
def test_known_ids_in_another_source_are_asked_about(site, tmp_path, names_sites):
    trained = TrainingFingerprints(TrainingFingerprints.of(site("oslo", range(1, 7))).arrays | names_sites)
    assert len(trained.leave_out_seen(site("new", range(7, 10)), ["oslo"]).scans) == 3
    with pytest.raises(BusError, match=r"oslo \(in training\) and bergen have 6 patient ids .*--patient-ids"):
        trained.leave_out_seen(site("bergen", range(1, 9)), ["oslo"])

    shared = trained.leave_out_seen(load_cohort(tmp_path / "bergen", patient_ids="shared"), ["oslo"])
    assert (shared.facts.left_out, shared.facts.notes) == ({fingerprints.PATIENT: 6}, [])
    shutil.copy(tmp_path / "oslo/0.png", tmp_path / "bergen/0.png")
    apart = trained.leave_out_seen(load_cohort(tmp_path / "bergen", patient_ids="per-source"), ["oslo"])
    assert (apart.facts.left_out, apart.facts.notes[0].values["ids"]) == ({fingerprints.EXACT: 1}, 5)


def test_a_training_source_keeps_its_patients_but_a_default_name_says_nothing(site, tmp_path, monkeypatch):
    trained = TrainingFingerprints.of(site("2023", range(1, 7), "Oslo"))
    site("2024", range(1, 9), "oslo")
    for answer in (None, "per-source"):
        rest = trained.leave_out_seen(load_cohort(tmp_path / "2024", patient_ids=answer), ["Oslo"])
        assert rest.facts.left_out == {fingerprints.PATIENT: 6}
        assert rest.facts.notes == [cautions.data.source_of_training(["oslo"])]
    monkeypatch.chdir(tmp_path / "2024")
    with pytest.raises(BusError, match="--patient-ids"):
        trained.leave_out_seen(load_cohort("labels.csv", {"source": ""}), ["own data"])


def test_added_scans_are_known_like_the_first(site, tmp_path):
    first, second, third = site("a", ["x"]), site("b", ["y"]), site("c", ["x", "y", "z"])
    trained = TrainingFingerprints(load(save(TrainingFingerprints.of(first).with_scans(second).arrays)))
    assert {scan.patient for scan in trained.leave_out_seen(third, ["c"]).scans} == {"z"}
    assert [trained.has_seen(c.scans[0].pixels()) for c in (first, second, third)] == [fingerprints.EXACT] * 2 + [""]


def test_altered_pixels_of_a_training_scan_are_recognised(tmp_path, scan):
    (tmp_path / "x/benign").mkdir(parents=True)
    Image.fromarray(scan).save(tmp_path / "x/benign/a.png")
    assert TrainingFingerprints.of(load_cohort(tmp_path / "x")).has_seen(scan[5:, ::-1].copy()) == fingerprints.NEAR


def test_normal_scans_that_were_seen_are_left_out_too(site, tmp_path, put):
    trained = TrainingFingerprints.of(site("old", ["p", "q"]))
    put("new/lesion.png"), put("new/same-patient.png"), put("new/fresh.png")
    ImageOps.mirror(Image.open(tmp_path / "old/0.png")).save(tmp_path / "new/mirrored.png")
    rows = ["lesion.png,benign,a", "same-patient.png,normal,q", "mirrored.png,normal,b", "fresh.png,normal,c"]
    (tmp_path / "new/labels.csv").write_text("\n".join(["file,label,patient", *rows]))
    rest = trained.leave_out_seen(load_cohort(tmp_path / "new", patient_ids="shared"), ["old"])
    assert [scan.file.stem for scan in rest.scans + rest.normal] == ["lesion", "fresh"]
