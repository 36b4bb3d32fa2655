"""The user's own split."""

import datetime
import random
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bus_core.data.cohort import load_cohort, with_masks
from bus_core.data.demo import simulate
from bus_core.data.splits import given
from bus_core.data.splits.folds import split_cohort
from bus_core.errors import BusError

DAY = datetime.date(2024, 1, 17)


@pytest.fixture
def rows(put):
    """Twenty patients, of whom the last four are the test set."""
    table = pd.DataFrame({"file": [put(f"x/{n}.png", f"x/{n}_mask.png").name for n in range(20)]})
    return table.assign(label=[0, 1] * 10, patient=[f"M{n}" for n in range(20)], split=["train"] * 16 + ["test"] * 4)


@pytest.fixture
def load(tmp_path):
    def write_and_load(table):
        table.to_csv(tmp_path / "x/labels.csv", index=False)
        return load_cohort(tmp_path / "x/labels.csv")

    return write_and_load


def parts(splits, number=0):
    fold, scans = splits.folds[number], splits.cohort.scans
    return [{scans[row].file.stem for row in part} for part in (fold.train, fold.validation, fold.test)]


def numbers(*bounds):
    return set(map(str, range(*bounds)))


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("split", ("train", "val", "test")),
        ("Subset", ("Training set", "Valid", "Hold-out")),
        ("dataset", ("TRAIN", "dev", "Testing")),
    ],
)
def test_a_split_column_is_used_by_default(rows, load, header, words):
    cohort = load(rows.drop(columns="split").assign(**{header: np.repeat(words, (12, 4, 4))}))
    splits = split_cohort(cohort, None, 3, 0)
    assert (splits.protocol, splits.notes, splits.cohort) == ("given", [], cohort)
    assert parts(splits) == [numbers(12), numbers(12, 16), numbers(16, 20)]
    assert "is not used, because the protocol is cv" in str(split_cohort(cohort, "cv", 3, 0).notes[0])


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("set", ("cv", "cv", "test")),
        ("subset", ("fold0", "fold1", "test")),
        ("Train or test", ("train", "train", "test")),
        ("fold", ("train", "train", "test")),
        ("split", ("dev", "dev", "test")),
        ("cohort", ("training", "training", "validation")),
    ],
)
def test_a_locked_test_set_is_found_however_it_is_marked(rows, load, header, words):
    cohort = load(rows.drop(columns="split").assign(**{header: np.repeat(words, (8, 8, 4))}))
    train, validation, test = parts(split_cohort(cohort, None, 3, 0))
    assert (train | validation, test) == (numbers(16), numbers(16, 20))
    assert len(given.tested_part(cohort, None).scans) == 4


def test_the_names_of_sheets_give_the_split(rows, tmp_path):
    files = [tmp_path / "x/labels_test.csv", tmp_path / "x/train.csv"]
    with pd.ExcelWriter(tmp_path / "x/all.xlsx") as book:
        for file, (name, part) in zip(files, rows.groupby("split"), strict=True):
            part.drop(columns="split").to_excel(book, sheet_name=name, index=False)
            part.drop(columns="split").to_csv(file, index=False)
    for data in (files, tmp_path / "x/all.xlsx"):
        assert parts(split_cohort(load_cohort(data), None, 3, 0))[2] == numbers(16, 20)
    for cohort in (load_cohort(files[1]), load_cohort(files, {"split": ""})):
        assert split_cohort(cohort, None, 3, 0).protocol == "cv"


def test_an_empty_split_column_is_none_and_an_unclear_one_is_asked_about(rows, load):
    assert split_cohort(load(rows.assign(split="", fold="")), None, 3, 0).protocol == "cv"
    with pytest.raises(BusError, match=r"unknown split '[a-r]' under 'note'"):
        split_cohort(load(rows.assign(split="", note=["train", "test", *"abcdefghijklmnopqr"])), None, 3, 0)


@pytest.mark.parametrize(("protocol", "day"), [(None, None), (None, DAY), ("cv", None)])
def test_an_excluded_scan_is_never_used(rows, load, protocol, day):
    table = rows.assign(split=["exclude"] * 2 + ["train"] * 18, fold=[1] * 10 + [2] * 10)
    splits = split_cohort(load(table.assign(date=["2020-01-01"] * 16 + [DAY] * 4)), protocol, 3, 0, day)
    assert set.union(*parts(splits)) == numbers(2, 20)
    assert splits.cohort.facts.left_out == {"excluded in the sheet": 2}


def test_empty_cells_are_training_only_where_no_scan_is_marked_so(rows, load):
    train, validation, test = parts(split_cohort(load(rows.replace("train", "")), None, 3, 0))
    assert (train | validation, test) == (numbers(16), numbers(16, 20))
    rows.loc[0, "split"] = ""
    assert split_cohort(load(rows), None, 3, 0).cohort.facts.left_out == {given.NO_SPLIT: 1}


@pytest.fixture
def tangled(rows, tmp_path):
    """Scan 0 is a copy of test scan 16, and 1 is its patient's; 2 is a near-duplicate of 17; 3 is 18's patient's."""
    folder = tmp_path / "x"
    shutil.copy(folder / "16.png", folder / "0.png")
    pixels = simulate(np.random.default_rng(99), 0.5, (160, 192))[0]
    Image.fromarray(pixels).save(folder / "17.png")
    Image.fromarray(pixels[:, ::-1]).save(folder / "2.png")
    rows.loc[1, "patient"], rows.loc[3, "patient"] = "M0", "M18"
    return rows


def test_the_test_set_stays_whole_and_its_twins_leave_training(tangled, load):
    splits = split_cohort(load(tangled), None, 3, 0)
    train, validation, test = parts(splits)
    assert (train | validation, test) == (numbers(4, 16), numbers(16, 20))
    assert splits.cohort.facts.left_out == {given.SHARES_TEST: 4}
    assert list(map(str, splits.notes)) == [
        "Left out of training or validation: 4 scans of 3 patients with the same patient or picture as a test scan."
    ]


@pytest.mark.parametrize("way", ["split", "fold", "date"])
def test_test_labels_change_no_training_or_validation_row(tangled, load, way):
    tested = tangled.pop("split") == "test"
    tangled[way] = tested.map({True: "test", False: "train"} if way == "split" else {True: 1, False: -1})
    if way == "date":
        tangled[way] = tested.map({True: DAY, False: DAY - datetime.timedelta(1)})
    results, draw = [], random.Random(0)
    for labels in ([0] * 4, [1] * 4, *(draw.choices((0, 1), k=4) for _ in range(3))):
        tangled.loc[tested, "label"] = labels
        results.append(parts(split_cohort(load(tangled), None, 3, 0, DAY if way == "date" else None)))
    # With folds, a test scan is also a training scan, so duplicates with opposite labels are left out of all sets.
    compared = 2 if way == "fold" else 3
    assert all(result[:compared] == results[0][:compared] for result in results)


def test_a_test_scan_without_a_mask_still_keeps_its_patient_out_of_training(tangled, load, tmp_path):
    (tmp_path / "x/18_mask.png").unlink()
    train, validation, test = parts(split_cohort(with_masks(load(tangled), "clinical"), None, 3, 0))
    assert (train | validation, test) == (numbers(4, 16), {"16", "19"})


def test_a_validation_patient_is_not_trained_on(rows, load):
    rows.loc[14:15, "split"], rows.loc[0, "patient"] = "validation", "M14"
    splits = split_cohort(load(rows), None, 3, 0)
    assert parts(splits)[:2] == [numbers(1, 14), {"14", "15"}]
    assert splits.cohort.facts.left_out == {given.SHARES_VALIDATION: 1}


def test_a_fold_column_gives_the_folds(rows, load):
    rows.loc[0, "patient"] = "M19"
    splits = split_cohort(load(rows.drop(columns="split").assign(fold=["Fold 0"] * 10 + [10] * 10)), None, 3, 0)
    for number, (rest, tested) in enumerate([(numbers(10, 19), numbers(10)), (numbers(1, 10), numbers(10, 20))]):
        train, validation, test = parts(splits, number)
        assert (train | validation, test) == (rest, tested)
    assert str(splits.notes[0]) == "Folds 1 to 2 are the given folds 0 and 10, in that order."
    assert str(splits.notes[1]).endswith("1 scan when fold 1 is tested and 1 scan when fold 2 is tested.")


def test_scans_are_tested_from_a_day_on(rows, load):
    cohort = load(rows.drop(columns="split").assign(**{"Study date": ["", *(f"{n}/01/2024" for n in range(2, 21))]}))
    assert split_cohort(cohort, None, 3, 0).protocol == "cv"
    splits = split_cohort(cohort, None, 3, 0, DAY)
    assert (splits.protocol, parts(splits)[2]) == ("given", numbers(16, 20))
    assert splits.cohort.facts.left_out == {given.NO_DATE: 1}
    assert {scan.file.stem for scan in given.tested_part(cohort, DAY).scans} == numbers(16, 20)


def test_a_dicom_file_gives_its_own_date(dicom, scan, tmp_path):
    dicom("x/benign/a.dcm", scan, StudyDate="20240117")
    assert load_cohort(tmp_path / "x").scans[0].listed.date == DAY


def test_a_model_is_evaluated_on_the_test_part_alone(rows, load):
    assert given.tested_part(load(rows), None).facts.left_out == {given.NOT_TESTED: 16}
    assert len(given.tested_part(load(rows.drop(columns="split").assign(fold=1)), None).scans) == 20


def test_train_and_test_folders_are_obeyed(tmp_path, put):
    for number, part in enumerate(["train"] * 4 + ["valid"] * 2 + ["test"] * 2):
        put(f"x/{part}/{('benign', 'malignant')[number % 2]}/{number}.png")
    cohort = load_cohort(tmp_path / "x")
    assert parts(split_cohort(cohort, None, 2, 0)) == [numbers(4), {"4", "5"}, {"6", "7"}]
    assert {scan.file.stem for scan in given.tested_part(cohort, None).scans} == {"6", "7"}
    assert len(given.tested_part(load_cohort(tmp_path / "x/test"), None).scans) == 2
    for unsplit in (load_cohort(tmp_path / "x", {"split": ""}), load_cohort(tmp_path / "x/train")):
        assert not any(scan.split for scan in unsplit.scans)


def test_what_cannot_be_used_says_why_and_stops_no_other_protocol(rows, load):
    bare = rows.drop(columns="split")
    for table, protocol, day, message in [
        (rows.replace("test", "tset"), None, None, r"row \d+: unknown split 'tset'"),
        (rows.assign(split=[1, 2] * 10), None, None, "unknown split '[12]'"),
        (bare.assign(set=["Oslo", "test"] * 10), None, None, "unknown split 'Oslo' under 'set'"),
        (rows.assign(old=["train", "test"] * 10), None, None, "'split' .* and 'old' .* could each be"),
        (rows.assign(set="train"), None, None, "'split' .* and 'set' .* could each be"),
        (rows.replace("test", "train"), None, None, "no usable scan is marked"),
        (rows.assign(split="test"), None, None, "no scan is left to train on"),
        (rows.assign(split=["val", *rows["split"][1:]]), None, None, "given validation set has no malignant scan"),
        (bare.assign(fold="first"), None, None, r"row \d+: 'first' is not a fold"),
        (bare, "given", None, "needs test scans"),
        (bare, None, DAY, "needs the dates"),
        (bare.assign(date="01/02/2024"), None, DAY, "could be 2024-01-02 or 2024-02-01"),
        (bare.assign(date="2020-01-01"), None, DAY, "Choose an earlier day"),
        (bare.assign(date="2030-01-01"), None, DAY, "Choose a later day"),
        (bare, "cv", DAY, "Drop one of the two"),
    ]:
        cohort = load(table)
        with pytest.raises(BusError, match=message):
            split_cohort(cohort, protocol, 3, 0, day)
        assert len(split_cohort(cohort, "cv", 3, 0).folds) == 3
