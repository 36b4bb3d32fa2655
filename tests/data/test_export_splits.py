"""A split is read wherever an export keeps it, or the command asks about it."""

import pandas as pd
import pytest

from bus_core.data.cohort import load_cohort
from bus_core.data.splits import given
from bus_core.data.splits.folds import split_cohort
from bus_core.errors import BusError
from bus_core.study.locked_test import lock_test_set
from tests.data import exports
from tests.data.exports import LAST_FOUR, inverse, listing

sheet = exports.sheet


@pytest.mark.parametrize(
    ("columns", "mapped"),
    [
        ({"is_test": LAST_FOUR}, {}),
        ({"is_test": LAST_FOUR}, {"fold": "is_test"}),
        ({"Train": inverse(LAST_FOUR)}, {}),
        ({"Train": inverse(LAST_FOUR)}, {"split": "Train"}),
        ({"InTestSet": list(map(bool, LAST_FOUR))}, {}),
        ({"holdout": [("", "x")[n] for n in LAST_FOUR]}, {}),
        ({"train": [1] * 6 + [0] * 6, "val": [0] * 6 + [1, 1] + [0] * 4, "test": LAST_FOUR}, {}),
        ({"test_patient": LAST_FOUR}, {"test": "test_patient"}),
        ({"not_test": inverse(LAST_FOUR)}, {"train": "not_test"}),
        ({"Training": [("oui", "non")[n] for n in LAST_FOUR]}, {}),
        ({"Testdaten": [("F", "T")[n] for n in LAST_FOUR]}, {}),
        ({"分组": [("训练集", "测试集")[n] for n in LAST_FOUR]}, {}),
    ],
)
def test_a_column_of_membership_is_the_split(sheet, columns, mapped):
    images = sheet(columns, {"columns": mapped})
    assert [listed.split == "test" for listed in images] == LAST_FOUR
    assert all(listed.split_in_sheet and listed.split != "unused" for listed in images)


@pytest.mark.parametrize(
    ("header", "cells", "option"),
    [
        *((header, (0, 1), f"test={header}") for header in ("is_valid", "genetic test", "istest", "is_external")),
        ("is_test", ("nie", "tak"), "test=is_test"),
        ("purpose", ("", "test"), "split=purpose"),
        ("use", ("train", "val"), "split=use"),
    ],
)
def test_a_column_that_may_mark_a_split_is_asked_about(sheet, header, cells, option):
    column = {header: [cells[n] for n in LAST_FOUR]}
    with pytest.raises(BusError, match=rf"split may be in '{header}' .*{option}"):
        sheet(column)
    assert not any(listed.split for listed in sheet(column, {"columns": {"split": ""}}))


def test_a_header_alone_never_says_which_side_a_doubtful_mark_means(sheet):
    (first, *_) = sheet({"not_test": inverse(LAST_FOUR)}, {"columns": {"split": "not_test"}})
    assert (first.split, "--column train=not_test" in first.faults["split"]) == ("", True)
    with pytest.raises(BusError, match="--column test=is_valid"):
        sheet({"is_valid": LAST_FOUR}, {"columns": {"fold": "is_valid"}})


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (("1_train", "2_test"), ["train", "test"]),
        (("imagesTr", "imagesTs"), ["train", "test"]),
        (("BUS_train2017", "test_Bergen"), ["train", "test"]),
        (("Ada Quill", "Test Patient"), ["", ""]),
    ],
)
def test_a_word_in_the_names_of_folders_gives_the_split(tmp_path, folders, splits):
    images = listing(tmp_path, *(f"x/{name}/benign/a.png" for name in folders), data="x").images
    assert [listed.split for listed in images] == splits


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis"])
def test_a_sheet_without_labels_gives_class_folders_their_patients_and_split(tmp_path, encoding):
    (tmp_path / "x.csv").write_text("file,patient,split,note\na.png,7,train,、\nb.png,8,test,", encoding)
    images = listing(tmp_path, "benign/a.png", "malignant/b.png").images
    assert [(f.label, f.patient, f.split) for f in images] == [("benign", "7", "train"), ("malignant", "8", "test")]


@pytest.mark.parametrize("data", ["", "labels.csv"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.txt", "scans/b.png 1\n"),
        ("ImageSets/Main/val.txt", "b\n"),
        ("splits.json", '{"train": ["a"], "test": ["b"]}'),
        ("test_files.csv", "b.png\n"),
        ("parts.csv", "file,split\na.png,train\nb.png,test"),
        ("people.csv", "patient,is_test\n007,0\n008,1"),
    ],
)
def test_a_split_that_is_not_read_stops_what_would_train_on_its_test_scans(tmp_path, put, data, name, text):
    put("a.png"), put("b.png")
    (tmp_path / "labels.csv").write_text("file,label,patient\na.png,0,7\nb.png,1,8")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    cohort, question = load_cohort(tmp_path / data), f"may be in {name.rpartition('/')[2]}.*--column split="
    with pytest.raises(BusError, match=question):
        split_cohort(cohort, None, 3, 0)
    with pytest.raises(BusError, match=question):
        given.tested_part(cohort, None)
    assert len(given.tested_part(load_cohort(tmp_path / data, {"split": ""}), None).scans) == 2


def test_a_second_worksheet_with_the_split_or_the_patients_is_asked_about(tmp_path):
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        for name, column in {"A": {"label": [0, 1]}, "B": {"split": ["train", "test"]}, "C": {"patient": 7}}.items():
            pd.DataFrame({"file": ["a.png", "b.png"]} | column).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(BusError, match=r"patient of each scan may be in x\.xlsx, sheet 'C'.*--column patient="):
        listing(tmp_path, "a.png", "b.png")
    assert "sheet 'B'" in listing(tmp_path, columns={"patient": ""}).images[0].faults["split"]


def test_a_codebook_and_our_own_scores_raise_no_question(tmp_path):
    with pd.ExcelWriter(tmp_path / "external_test.xlsx") as book:
        pd.DataFrame({"file": ["1.png", "2.png"], "label": [0, 1]}).to_excel(book, sheet_name="Scans", index=False)
        pd.DataFrame({"code": [0, 1], "meaning": ["benign", "malignant"]}).to_excel(
            book, sheet_name="Codes", index=False
        )
    (tmp_path / "scores.csv").write_text("file,decision,patient,remarks\n1.png,benign,7,\n2.png,benign,8,")
    assert [listed.faults for listed in listing(tmp_path, "1.png", "2.png").images] == [{}, {}]


def test_lists_of_other_scans_or_of_all_scans_and_other_label_sheets_raise_no_question(tmp_path):
    files = {"test.txt": "z.png", "train.txt": "a.png\nb.png", "locked.csv": "file,label,split\na.png,0,test"}
    for name, text in (files | {"x.csv": "file,label\na.png,0\nb.png,1"}).items():
        (tmp_path / name).write_text(text)
    assert not any(listed.faults for listed in listing(tmp_path, "a.png", "b.png", data="x.csv").images)


def test_the_protocol_of_the_papers_study_does_not_train_on_a_given_test_set(tmp_path, put):
    for name in ("train/benign/a.png", "train/malignant/b.png", "test/benign/c.png"):
        put(name)
    with pytest.raises(BusError, match=r"holdout would train on it\. Pass --protocol given"):
        split_cohort(load_cohort(tmp_path), "holdout", 1, 0)


def test_a_sheet_for_each_part_is_one_source_with_a_split(tmp_path, put):
    for part in ("train", "valid", "test"):
        rows = [f"{put(f'export/{part}/{part}{n}.png').name},{1 - n},{n}" for n in range(2)]
        (tmp_path / f"export/{part}/_classes.csv").write_text("\n".join(["filename,benign,malignant", *rows]))
    for data in (tmp_path / "export", sorted(tmp_path.glob("export/*/*.csv"))):
        splits = split_cohort(load_cohort(data), None, 3, 0)
        assert [source.name for source in splits.cohort.facts.sources] == ["export"]
        assert {splits.cohort.scans[row].file.stem for row in splits.folds[0].test} == {"test0", "test1"}


def test_two_test_sets_keep_their_names(tmp_path, put):
    parts = ["train"] * 4 + ["Internal test"] * 2 + ["test_external"] * 2
    rows = [f"{put(f'x/{part}/{n}.png').relative_to(tmp_path)},{n % 2}" for n, part in enumerate(parts)]
    (tmp_path / "by_folder.csv").write_text("\n".join(["file,label", *rows]))
    (tmp_path / "by_column.csv").write_text(
        "\n".join(["file,label,split", *map(",".join, zip(rows, parts, strict=True))])
    )
    for name in ("by_folder.csv", "by_column.csv"):
        cohort = load_cohort(tmp_path / name)
        assert {scan.listed.test_set for scan in cohort.scans} == {"", "internal test", "external test"}
        for notes in (split_cohort(cohort, None, 3, 0).notes, given.tested_part(cohort, None).facts.notes):
            assert "pool external test and internal test" in str(notes[-1])


def test_two_years_of_one_clinic_keep_a_test_patient_out_of_training_without_a_question(tmp_path, put):
    for year in ("2023", "2024"):
        parts = ["test" if year == "2024" and n < 2 else "train" for n in range(6)]
        rows = [f"{put(f'{year}/{n}.png').name},{n % 2},{n},{part}" for n, part in enumerate(parts)]
        (tmp_path / year / "x.csv").write_text("\n".join(["file,label,patient,split", *rows]))
    cohort = split_cohort(load_cohort([tmp_path / "2023", tmp_path / "2024"]), None, 3, 0).cohort
    assert cohort.facts.left_out == {given.SHARES_TEST: 2}
    assert "--patient-ids per-source" in str(cohort.facts.notes[0])


def test_a_drawn_test_set_parts_no_patient_and_is_never_drawn_again(tmp_path, put):
    labels = [(n // 2) % 2 for n in range(20)] + ["normal", ""]
    files = [put(f"x/{n}.png", f"x/{n}_mask.png").name for n in range(22)]
    patients = [f"00{n // 2}" for n in range(20)] + ["000", "001"]
    pd.DataFrame({"Bild": files, "label": labels, "patient": patients, "age": 50}).to_csv(
        tmp_path / "x/a.csv", index=False
    )
    out, options = tmp_path / "study/locked.csv", {"file": "Bild"}
    assert "4 of 20 scans, in 2 groups" in lock_test_set(tmp_path / "x/a.csv", out, columns=options)
    table = pd.read_csv(out, dtype=str)
    assert (len(table), set(table.groupby("patient")["split"].nunique()), set(table["age"])) == (22, {1}, {"50"})
    for seed in (0, 1):
        splits = split_cohort(load_cohort(out), None, 3, seed)
        tested = [splits.cohort.scans[row] for row in splits.folds[0].test]
        assert sorted((scan.label, scan.has_outline) for scan in tested) == [(0, True)] * 2 + [(1, True)] * 2
        assert {scan.patient for scan in tested} == set(table["patient"][table["split"] == "test"])
    with pytest.raises(BusError, match="drawn only once"):
        lock_test_set(tmp_path / "x/a.csv", out, columns=options)
    with pytest.raises(BusError, match="has a split already"):
        lock_test_set(out, tmp_path / "again.csv")
