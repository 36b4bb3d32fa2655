import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load, save

from bus_core.cache.files import cache_dir
from bus_core.data import overlap
from bus_core.data.cohort import load_cohort
from bus_core.data.demo import write_cohort
from bus_core.errors import BusError


def left_out(memory, cohort):
    return {scan.id: scan.left_out for scan in overlap.leave_out_seen(memory, cohort).dropped}


def test_a_stored_memory_knows_its_scans_and_patients_without_their_files(tmp_path, put):
    old = write_cohort(tmp_path / "old", count=8, seed=99)
    stored = save(overlap.remember(load_cohort([str(old)])))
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
        "copy": overlap.EXACT,
        "near": overlap.NEAR,
        "same-patient": overlap.PATIENT,
        "sibling": overlap.GROUP,
        "new": None,
    }
    assert b"p0002" not in stored.lower()
    assert b"scan-000" not in stored


def test_two_models_hash_one_patient_differently(tmp_path):
    cohort = load_cohort([str(write_cohort(tmp_path / "x", count=1))])
    assert overlap.remember(cohort)["patients"].tolist() != overlap.remember(cohort)["patients"].tolist()


def test_a_cohort_without_patients_and_a_memory_of_another_format(tmp_path, put):
    put("x/benign/a.png")
    cohort = load_cohort([str(tmp_path / "x")])
    memory = load(save(overlap.remember(cohort)))
    assert left_out(memory, cohort) == {cohort.scans[0].id: overlap.EXACT}
    with pytest.raises(BusError, match="another format"):
        left_out(memory | {"format": memory["format"] + 1}, cohort)


@pytest.fixture
def site(tmp_path, put, monkeypatch):
    """A cohort of new scans, one for each of the given patient ids."""
    monkeypatch.setattr(overlap, "SCRYPT_COST", 2)

    def load_site(name, patients, source=""):
        rows = [f"{put(f'{name}/{n}.png').name},{n % 2},{patient},{source}" for n, patient in enumerate(patients)]
        (tmp_path / name / "labels.csv").write_text("\n".join(["file,label,patient,source", *rows]))
        return load_cohort(tmp_path / name)

    return load_site


@pytest.mark.parametrize(("old", "new"), [("00120", "120"), ("120", "00120"), ("P007", "p7")])
def test_patients_are_found_across_lost_zeros_in_both_formats(site, old, new):
    memory, cohort = overlap.remember(site("old", [old])), site("new", [new, "1200"])
    hashed = hashlib.scrypt(f"/{old.lower()}".encode(), salt=memory["salt"].tobytes(), n=2, r=8, p=1, dklen=16)
    first_format = memory | {"format": np.array([1], np.int32), "patients": np.frombuffer(hashed, np.uint8)[None]}
    known = {scan.id: overlap.PATIENT for scan in cohort.scans if scan.patient == new}
    assert left_out(memory, cohort) == left_out(first_format, cohort) == known


def test_a_dicom_id_is_recognised_under_a_new_pseudonym(tmp_path, put, dicom):
    for name, pseudonym in (("old", "A"), ("new", "B")):
        dicom(f"{name}/a.dcm", np.array(Image.open(put("scratch.png"))), PatientID="00120")
        (tmp_path / name / "labels.csv").write_text(f"file,label,patient\na.dcm,0,{pseudonym}\n")
    memory = overlap.remember(load_cohort(tmp_path / "old"))
    assert [*left_out(memory, load_cohort(tmp_path / "new")).values()] == [overlap.PATIENT]


def test_another_site_that_numbers_its_patients_alike_is_kept_and_counted(site, tmp_path):
    memory = overlap.remember(site("oslo", range(1, 7), "Oslo"))
    kept = overlap.leave_out_seen(memory, site("bergen", range(1, 9), "Bergen"), ["oslo"])
    assert (len(kept.scans), kept.facts.left_out) == (8, {})
    assert "6 patients with a known number are included" in kept.facts.notes[0]

    for name, patients, source, known in (("later", range(1, 9), "oslo", 6), ("some", (2, 3, 5, 40, 41), "", 3)):
        rest = overlap.leave_out_seen(memory, site(name, patients, source), ["oslo"])
        assert (rest.facts.left_out, len(rest.facts.notes)) == ({overlap.PATIENT: known}, bool(source))

    # One training picture under its old number shows that the numbers are the same.
    shutil.copy(tmp_path / "oslo/0.png", tmp_path / "bergen/0.png")
    rest = overlap.leave_out_seen(memory, load_cohort(tmp_path / "bergen"), ["oslo"])
    assert rest.facts.left_out == {overlap.EXACT: 1, overlap.PATIENT: 5}


@pytest.mark.parametrize(("old", "new"), [("", ""), ("", "Oslo"), ("Oslo", "")])
def test_a_folder_is_no_evidence_of_another_site(site, old, new):
    memory = load(save(overlap.remember(site("2023", [f"{n:03}" for n in range(1, 7)], old))))
    rest = overlap.leave_out_seen(memory, site("2024", range(1, 9), new), [old or "2023"])
    assert rest.facts.left_out == {overlap.PATIENT: 6}
    assert "give its ids a prefix" in rest.facts.notes[0]


def test_added_scans_are_known_like_the_first(site, tmp_path):
    first, second, third = site("a", ["x"]), site("b", ["y"]), site("c", ["x", "y", "z"])
    memory = load(save(overlap.add_scans(overlap.remember(first), second)))
    assert {scan.patient for scan in overlap.leave_out_seen(memory, third).scans} == {"z"}
    assert [overlap.has_seen(memory, c.scans[0].pixels()) for c in (first, second, third)] == [overlap.EXACT] * 2 + [""]


def test_altered_pixels_of_a_training_scan_are_recognised(tmp_path, scan):
    (tmp_path / "x/benign").mkdir(parents=True)
    Image.fromarray(scan).save(tmp_path / "x/benign/a.png")
    assert overlap.has_seen(overlap.remember(load_cohort(tmp_path / "x")), scan[5:, ::-1].copy()) == overlap.NEAR
