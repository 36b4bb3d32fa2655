import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version

import numpy as np
import pytest
from PIL import Image, ImageOps

from bus_core.cache import keys
from bus_core.cache.files import cache_dir
from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort, read_cohort, with_masks
from bus_core.data.demo import write_cohort
from bus_core.data.images.frame import Frame
from bus_core.data.images.reading import pixel_digest
from bus_core.data.masks.lesion import MaskState
from bus_core.data.quality import facts
from bus_core.errors import BusError
from bus_core.results.rows import ScanRow


@pytest.fixture
def sheet(tmp_path):
    return write_cohort(tmp_path / "cohort", count=12)


def test_the_demo_is_marked_and_its_scans_are_not_taken_for_duplicates():
    cohort = load_cohort(["demo"])
    assert (len(cohort.scans), cohort.facts.duplicate_groups, cohort.facts.left_out) == (120, 0, {})
    assert [source.simulated for source in cohort.facts.sources] == [True, True]
    assert len({scan.group for scan in cohort.scans}) == len({scan.patient for scan in cohort.scans}) < 120
    assert cohort.table().groupby("source")["label"].nunique().tolist() == [2, 2]
    assert cohort.scans[0].mask().shape == cohort.scans[0].pixels().shape


def test_ids_and_groups_ignore_place_order_and_patient_names(sheet, tmp_path):
    before = load_cohort([str(sheet)])
    header, *rows = sheet.read_text().replace("S0-P", "renamed").splitlines()
    sheet.write_text("\n".join([header, *reversed(rows)]))
    after = load_cohort([str(sheet.parent.rename(tmp_path / "moved"))])
    assert after.table().equals(before.table())
    assert after.facts == before.facts


def test_the_fingerprint_follows_the_labels(sheet):
    before = load_cohort([str(sheet)])
    sheet.write_text(sheet.read_text().replace("benign", "malignant", 1))
    after = load_cohort([str(sheet)])
    assert [scan.id for scan in after.scans] == [scan.id for scan in before.scans]
    assert after.facts.fingerprint != before.facts.fingerprint


def test_the_table_tells_patients_and_lesions_apart_without_their_ids(tmp_path, put):
    cells = ("Ada,1,50", "Ada,1,NA", "Ada,2,", "Bea,1,not available", ",,61")
    rows = [f"{put(f'{number}.png').name},0,{text}" for number, text in enumerate(cells)]
    (tmp_path / "x.csv").write_text("\n".join(["file,label,patient,lesion,Age (years)", *rows]))
    cohort = load_cohort(tmp_path / "x.csv")
    table = cohort.table().assign(age=cohort.column("age_years"))
    table = table.set_axis([scan.file.stem for scan in cohort.scans]).sort_index()
    assert list(cohort.table()) == list(ScanRow._fields)
    assert table["patient"].factorize()[0].tolist() == [0, 0, 0, 1, 2]
    assert table["lesion"].factorize()[0].tolist() == [0, 0, 1, 2, 3]
    assert table.loc["4", ["patient", "lesion"]].tolist() == ["", ""]
    assert table["age"].tolist() == ["50", "", "", "", "61"]
    assert "Ada" not in table.to_csv() + cohort.facts.model_dump_json()
    with pytest.raises(BusError, match=r"no column 'size'. Choose from: file, .* Age \(years\)"):
        cohort.column("size")


@pytest.mark.parametrize(
    "arguments", [{"data": 3}, {"data": []}, {"data": "demo", "classes": ("a", "A")}, {"data": "demo", "columns": "x"}]
)
def test_a_wrong_argument_is_a_bus_error(arguments):
    with pytest.raises(BusError):
        load_cohort(**arguments)


def test_without_counts_what_it_leaves_out(sheet):
    cohort = load_cohort([str(sheet)])
    rest = cohort.without([cohort.scans[0].id, "unknown"], "no mask")
    assert (rest.scans, rest.facts.left_out) == (cohort.scans[1:], {"no mask": 1})
    assert rest.facts.fingerprint != cohort.facts.fingerprint
    assert cohort.without([], "no mask") == cohort


def test_a_duplicate_joins_two_patients_and_own_data_shares_its_ids(tmp_path, put):
    ImageOps.mirror(Image.open(put("a.png"))).save(tmp_path / "b.png")
    put("c.png"), put("d.png")
    (tmp_path / "north.csv").write_text("file,label,patient,source\na.png,0,p1,north\nb.png,0,p2,north\n")
    (tmp_path / "south.csv").write_text("file,label,patient,source\nc.png,1,\uff302,south\nd.png,1,p3,south\n", "utf-8")
    cohort = load_cohort([str(tmp_path / "north.csv"), str(tmp_path / "south.csv")])
    a, b, c, d = (scan.group for scan in sorted(cohort.scans, key=lambda scan: scan.file))
    assert a == b == c != d
    assert cohort.facts.left_out == {}


def test_a_public_dataset_keeps_its_patient_ids_to_itself(tmp_path, put):
    put("public/images/ABCD_000.png", "public/masks/ABCD_000.png"), put("own/a.png")
    (tmp_path / "public/INFO.csv").write_text("Image;Label\nABCD_000.png;Benign\n")
    (tmp_path / "own/labels.csv").write_text("file,label,patient\na.png,benign,ABCD\n")
    assert load_cohort([str(tmp_path / "public"), str(tmp_path / "own")]).table()["group"].nunique() == 2


def test_of_exact_copies_the_one_with_a_mask_is_kept(tmp_path, put):
    shutil.copy(put("x/benign/b.png", "x/benign/b_mask.png"), tmp_path / "x/benign/a.png")
    cohort = load_cohort([str(tmp_path / "x")])
    assert ([scan.file.name for scan in cohort.scans], cohort.facts.left_out) == (
        ["b.png"],
        {"exact copy": 1},
    )


def test_a_changed_file_is_read_again(tmp_path, put):
    put("x/benign/a.png")
    before = load_cohort([str(tmp_path / "x")])
    put("x/benign/a.png")
    assert load_cohort([str(tmp_path / "x")]).scans[0].id != before.scans[0].id


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"a", b"\xff")])
def test_a_damaged_cache_heals(sheet, damage):
    before = load_cohort([str(sheet)])
    for file in filter(lambda path: path.is_file(), cache_dir().rglob("*")):
        file.write_bytes(damage(file.read_bytes()))
    assert load_cohort([str(sheet)]) == before


def test_two_processes_share_a_cold_cache_and_a_warm_one_imports_little(sheet):
    code = (
        "import sys; from bus_core.data.cohort import load_cohort; from bus_core.data.splits.folds import split_cohort;"
        "cohort = load_cohort(sys.argv[1:]); split_cohort(cohort, 'cv', 2, 0);"
        "print(cohort.facts.fingerprint, *{'pydicom', 'sklearn', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, str(sheet)]
    rivals = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (rival.communicate()[0].split()[0] for rival in rivals)
    assert subprocess.check_output(command, text=True).split() == [first] == [second]


@pytest.mark.parametrize("change", ["library", "code"])
def test_a_new_decoder_reads_every_file_again(sheet, tmp_path, monkeypatch, change):
    """With the facts of the old decoder, preparing the scans would fail in every later study too."""
    package = shutil.copytree(keys.PACKAGE / "data", tmp_path / "package/data").parent
    before = load_cohort(sheet)
    monkeypatch.setattr(Frame, "pixels", lambda frame: np.asarray(frame.picture) // 2)
    if change == "library":
        monkeypatch.setattr(facts, "version", lambda name: "99" if name == "pillow" else version(name))
    else:
        (package / "data/images/a_new_decoder.py").write_text("HALVE = True")
        monkeypatch.setattr(keys, "PACKAGE", package)
    monkeypatch.setattr(facts, "code_digest", keys.code_digest.__wrapped__)
    monkeypatch.setattr(facts, "decoding_key", cache(facts.decoding_key.__wrapped__))
    after = load_cohort(sheet)
    assert not {scan.id for scan in before.scans} & {scan.id for scan in after.scans}
    assert all(pixel_digest(scan.pixels()) == scan.content for scan in after.scans)


def test_a_mask_is_outlined_known_to_be_empty_or_unknown(tmp_path, put):
    put("a.png", "a_mask.png"), put("b.png"), put("c.png"), put("d.png"), put("e.png")
    Image.new("L", (112, 96)).save(tmp_path / "b_mask.png")
    rows = ["a.png,0,a_mask.png,", "b.png,0,b_mask.png,", "c.png,0,,", "d.png,0,gone.png,", "e.png,0,,5 5 50 50"]
    (tmp_path / "x.csv").write_text("\n".join(["file,label,mask,box", *rows]))
    scans = sorted(load_cohort(tmp_path / "x.csv").scans, key=lambda scan: scan.file)
    assert [(scan.facts.mask_state, bool(scan.masks), scan.mask_problem) for scan in scans] == [
        (MaskState.OUTLINED, True, ""),
        (MaskState.EMPTY, False, "empty mask"),
        (MaskState.UNKNOWN, False, ""),
        (MaskState.UNKNOWN, False, "missing mask"),
        (MaskState.UNKNOWN, True, ""),
    ]


def test_scans_without_a_class_have_groups_and_change_nothing_for_the_others(tmp_path, put):
    rows = [f"{put(f'{name}.png').name},{n % 2},p{n}" for n, name in enumerate("abcd")]
    (tmp_path / "few.csv").write_text("\n".join(["file,label,patient", *rows]))
    ImageOps.mirror(Image.open(tmp_path / "b.png")).save(tmp_path / "bridge.png")
    ImageOps.mirror(Image.open(tmp_path / "c.png")).save(tmp_path / "opposed.png")
    shutil.copy(tmp_path / "d.png", tmp_path / "copy.png")
    put("new.png"), put("healthy.png"), put("sibling.png")
    rows += [
        "bridge.png,,p0",
        "opposed.png,normal,",
        "copy.png,,",
        "new.png,,q",
        "sibling.png,,q",
        "healthy.png,normal,p3",
    ]
    (tmp_path / "all.csv").write_text("\n".join(["file,label,patient", *rows]))

    few, cohort = load_cohort(tmp_path / "few.csv"), load_cohort(tmp_path / "all.csv")
    assert (cohort.table().equals(few.table()), cohort.facts.fingerprint) == (True, few.facts.fingerprint)
    scans = {scan.file.stem: scan for scan in cohort.scans + cohort.unlabelled + cohort.normal}
    assert sorted(scan.file.stem for scan in cohort.unlabelled) == ["bridge", "new", "sibling"]
    assert (cohort.normal, scans["healthy"].group) == ([scans["healthy"]], scans["d"].group)
    assert set(scans["bridge"].identity.linked) == {scans["a"].group, scans["b"].group}
    assert (scans["new"].group, scans["new"].identity.linked) == (scans["sibling"].group, ())
    assert cohort.facts.left_out == {
        "no label": 3,
        "normal scan": 1,
        "exact copy": 1,
        "duplicate with opposite labels": 1,
    }


def test_data_without_any_label_is_read_on_request(tmp_path, put):
    put("x/a.png"), put("x/b.png")
    with pytest.raises(BusError, match="no label: 2"):
        load_cohort(tmp_path / "x")
    assert len(read_cohort(tmp_path / "x", DataOptions(), need_labels=False).unlabelled) == 2
    (tmp_path / "x.csv").write_text("file,patient,pixel_size_mm\nx/a.png,7,0.25\nx/b.png,7,0.25\n")
    first, second = read_cohort(tmp_path / "x.csv", DataOptions(), need_labels=False).unlabelled
    assert (first.group, first.pixel_size_mm) == (second.group, 0.25)


def test_normal_can_be_a_third_class_but_has_no_outline(tmp_path):
    classes = ("normal", "benign", "malignant")
    cohort = load_cohort(write_cohort(tmp_path, 16, classes=classes), classes=classes)
    assert repr(cohort).startswith("<Cohort of 6 normal, 6 benign and 4 malignant scans")
    assert {(scan.label, scan.has_outline, scan.mask_problem) for scan in cohort.scans} == {
        (0, False, ""),
        (1, True, ""),
        (2, True, ""),
    }
    with pytest.raises(BusError, match="No normal scan has an outline, and clinical needs"):
        with_masks(cohort, "clinical")
