import shutil

import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load, save

from bus_core.cache.files import cache_dir
from bus_core.data import overlap
from bus_core.data.cohort import load_cohort
from bus_core.data.demo import write_cohort
from bus_core.errors import BusError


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
    reasons = overlap.seen_before(load(stored), cohort)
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
    assert overlap.seen_before(memory, cohort) == {cohort.scans[0].id: overlap.EXACT}
    with pytest.raises(BusError, match="another format"):
        overlap.seen_before(memory | {"format": memory["format"] + 1}, cohort)
