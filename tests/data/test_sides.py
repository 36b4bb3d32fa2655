"""On which side of a fold the scans without a class, and the frames of a clip, are."""

import datetime
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from bus_core.data.cohort import load_cohort
from bus_core.data.demo import simulate, write_clip
from bus_core.data.scan_sheet import read_scan_sheet
from bus_core.data.splits.folds import sides, split_cohort


@pytest.fixture
def load(tmp_path, put):
    def write_and_load(rows, headers, **options):
        table = pd.DataFrame(rows, columns=headers)
        table.assign(file=[put(f"x/{n}.png").name for n in table.index]).to_csv(tmp_path / "x/a.csv", index=False)
        return load_cohort(tmp_path / "x/a.csv", **options)

    return write_and_load


def test_random_folds_test_each_normal_patient_once_and_train_on_unlabelled_ones(load):
    labelled = [(n % 2, f"p{n}") for n in range(9)]
    others = [("normal", f"n{n // 2}") for n in range(18)] + [("", "u"), ("", "p0"), ("normal", "p1")]
    cohort = load(labelled + others, ["label", "patient"])
    tested = Counter()
    for fold in split_cohort(cohort, "cv", 3, seed=0).folds:
        parts = {"train": fold.train, "validation": fold.validation, "test": fold.test}
        pairs = {(cohort.scans[row].patient, side) for side, rows in parts.items() for row in rows}
        own = sides(cohort.classless, cohort, fold)
        pairs |= {(scan.patient, side) for scan, side in zip(cohort.classless, own, strict=True)}
        assert len(pairs) == len(dict(pairs))
        assert dict(pairs)["u"] == "train"
        assert Counter(side for patient, side in pairs if patient[0] == "n") == {"train": 5, "validation": 1, "test": 3}
        assert sides(cohort.classless[:1], cohort, fold) == own[:1]
        tested.update(patient for patient, side in pairs if side == "test")
    assert all(tested[f"n{n}"] == 1 for n in range(9))


@pytest.mark.parametrize(
    ("column", "learned", "held_out", "protocol"),
    [
        ("split", "train", "test", None),
        ("split", "train", "validation", None),
        ("fold", "2", "1", None),
        ("source", "b", "a", "leave-source-out"),
        ("date", "2023-05-01", "2024-05-01", None),
    ],
)
def test_scans_without_a_class_follow_the_given_test_set(load, column, learned, held_out, protocol):
    labelled = [(n % 2, f"p{n}", held_out if n < 4 else learned) for n in range(8)]
    others = [
        ("", "alone", held_out, "test"),
        ("", "other", learned, "train"),
        ("normal", "both", held_out, "test"),
        ("normal", "both", learned, "unused"),
        ("", "p0", held_out, "test"),
        ("", "p1", learned, "unused"),
        ("normal", "p7", held_out, "unused"),
    ]
    cohort = load(labelled + [row[:3] for row in others], ["label", "patient", column], patient_ids="shared")
    splits = split_cohort(cohort, protocol, 3, 0, datetime.date(2024, 1, 1) if column == "date" else None)
    scans = sorted(cohort.classless, key=lambda scan: int(scan.file.stem))
    assert sides(scans, splits.cohort, splits.folds[0]) == [row[3] for row in others]


def test_beside_only_a_test_set_dev_scans_without_a_class_are_for_training(load):
    labelled = [(n % 2, f"p{n}", "test" if n < 4 else "dev") for n in range(12)]
    cohort = load([*labelled, ("", "u", "dev")], ["label", "patient", "split"])
    splits = split_cohort(cohort, None, 3, 0)
    assert sides(cohort.unlabelled, splits.cohort, splits.folds[0]) == ["train"]


def test_three_classes_are_in_every_part_of_a_given_split(load):
    classes = ("brain", "femur", "thorax")
    cohort = load(
        [(classes[n % 3], "test" if n < 3 else "train") for n in range(12)], ["label", "split"], classes=classes
    )
    (fold,) = split_cohort(cohort, None, 3, 0).folds
    for rows in (fold.train, fold.validation, fold.test):
        assert {cohort.scans[row].label for row in rows} == {0, 1, 2}


def test_a_clip_stays_on_one_side_and_its_row_of_a_sheet_is_that_of_each_frame(tmp_path):
    for number in range(6):
        (folder := tmp_path / "x" / ("benign", "malignant")[number % 2]).mkdir(parents=True, exist_ok=True)
        frames = [simulate(np.random.default_rng([number, n]), 0.5, (96, 112))[0] for n in range(3)]
        write_clip(folder / f"{number}.mp4", frames)
    cohort = load_cohort(tmp_path / "x")
    assert len(cohort.scans) == 18
    for fold in split_cohort(cohort, "cv", 3, 0).folds:
        assert [len({cohort.scans[row].file for row in rows}) for rows in (fold.train, fold.validation, fold.test)] == [
            2
        ] * 3
    (tmp_path / "scores.csv").write_text("\n".join(["file,score", *(f"{n}.mp4,{n}" for n in range(6))]))
    assert read_scan_sheet(tmp_path / "scores.csv", cohort)["score"].tolist() == [
        int(s.file.stem) for s in cohort.scans
    ]
