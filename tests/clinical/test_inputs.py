from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bus_core.config import ClinicalOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.demo import write_cohort
from bus_core.data.splits.folds import Fold
from bus_core.errors import BusError
from bus_core.evaluation.clinical.inputs import study_tables
from bus_core.results.rows import COLUMNS

COUNT = 36


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """A label sheet with the columns that a hospital's has, and two readers."""
    sheet, rng = write_cohort(tmp_path_factory.mktemp("cohort"), COUNT), np.random.default_rng(0)
    table = pd.read_csv(sheet, dtype=str)
    table.assign(
        Age=rng.integers(25, 90, COUNT).astype(str),
        Lebensjahre=rng.integers(25, 90, COUNT),
        Nummer=pd.factorize(table["patient"])[0] + 1,
        seen=pd.date_range("2021-01-05", periods=COUNT, freq="20D").strftime("%d/%m/%Y"),
        Tag=pd.date_range("2021-01-05", periods=COUNT).strftime("%Y%m%d"),
        hospital_number=rng.integers(10**6, 10**7, COUNT),
        Sex=["M"] * 30 + ["F"] * 6,
        Befund=table["label"],
        side=["Left", "left ", "right"] * 12,
        smoker=["yes", "no", "no"] * 12,
        R1=rng.integers(0, 2, COUNT),
        R2=rng.integers(0, 11, COUNT) * 10,
    ).to_csv(sheet, index=False)
    return sheet


@pytest.fixture(scope="module")
def cohort(labels, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return load_cohort([str(labels)])


def comparators(cohort, folder, **columns):
    """The first scans get the cells, and the others no row."""
    table = pd.DataFrame(columns)
    table.assign(file=[scan.file for scan in cohort.scans[: len(table)]]).to_csv(folder / "scores.csv", index=False)
    rows = study_tables(cohort, ClinicalOptions(scores=folder / "scores.csv", readers=list(columns)))["comparators"]
    return {name: own["score"].tolist() for name, own in rows.groupby("name")}


def levels(cohort, header):
    return study_tables(cohort, ClinicalOptions(subgroups=[header]))["subgroups"]


def test_without_options_only_the_appearance_is_stored(cohort):
    tables = study_tables(cohort, ClinicalOptions())
    assert {name: list(table.columns) for name, table in tables.items()} == {name: COLUMNS[name] for name in tables}
    assert [len(table) for table in tables.values()] == [0, 0, 6 * COUNT]


@pytest.mark.parametrize(
    ("header", "cells", "scores"),
    [
        ("R1", ["Yes", "no", "", "TRUE"], [1, 0, 1]),
        ("R1 (yes/no)", ["malignant", "Benign", "n/a", "1"], [1, 0, 1]),
        ("R1", ["1", "2", "2", "1"], [0, 1, 1, 0]),
        ("net", ["0,25", "0,5", "NA", "1"], [0.25, 0.5, 1]),
        ("net", ["25%", "90%"], [0.25, 0.9]),
        ("net", ["-2.5", "3"], [-2.5, 3]),
        ("risk", ["40", "95"], [0.4, 0.95]),
        ("R1", ["1", "5", "3"], [1, 5, 3]),
        ("R1", ["3", "BI-RADS 4A", "0", "4c", "6"], [3, 4.25, 4.75]),
        ("R1", ["0", "2", "3", "5"], [2, 3, 5]),
        ("R1", ["0", "50", "100", "50"], [0, 0.5, 1, 0.5]),
        ("R1", ["1", "4", "6", "7"], [1, 4, 6, 7]),
        ("age", ["4", "50"], [4, 50]),
        ("senior BI-RADS", ["1", "0", "5", "6"], [1, 5]),
    ],
)
def test_scores_are_read_as_people_write_them(cohort, tmp_path, header, cells, scores):
    assert comparators(cohort, tmp_path, **{header: cells}) == {header: scores}


@pytest.mark.parametrize("cells", [["yes", "no", "maybe"], ["0.2", "0.4", "maybe"], ["4a", "3", "maybe"]])
def test_a_cell_that_cannot_be_read_is_named(cohort, tmp_path, cells):
    with pytest.raises(BusError, match=rf"column 'R1': 'maybe' \(for {cohort.scans[2].file.name}\) is not"):
        comparators(cohort, tmp_path, R1=cells)


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ([0, 1, 9, 1], 9),
        ([0, 1, -1, 1], -1),
        ([0, 1, 2, 1], 2),
        ([1, 2, 9, 9], 9),
        ([1, 5, 9, 3], 9),
        ([2, 4, 99, 5], 99),
        ([0.2, 0.7, -1, 0.4], -1),
        ([15, 60, 999, 85], 999),
        ([-2.5, 0.3, -999, 1.5], -999),
    ],
)
def test_a_stray_code_is_refused(cohort, tmp_path, cells, code):
    with pytest.raises(BusError, match=rf"column 'R1': '{code}' \(for {cohort.scans[2].file.name}\).*leave .* empty"):
        comparators(cohort, tmp_path, R1=cells)


@pytest.mark.parametrize("noise", [0, 0.4])
def test_a_comparator_far_below_chance_is_refused(cohort, tmp_path, noise):
    benign = np.array([1 - scan.label for scan in cohort.scans]) + np.random.default_rng(0).normal(0, noise, COUNT)
    with pytest.raises(BusError, match=r"'prob_benign'.*far below chance.*higher.*malignant"):
        comparators(cohort, tmp_path, prob_benign=benign)
    assert len(comparators(cohort, tmp_path, prob=1 - benign)["prob"]) == COUNT


def test_only_the_named_columns_are_stored_with_their_kind(cohort, labels):
    stored = study_tables(cohort, ClinicalOptions(scores=labels, readers="r1", models=["R2"]))["comparators"]
    assert set(zip(stored["name"], stored["kind"], strict=True)) == {("R1", "reader"), ("R2", "model")}


@pytest.mark.parametrize(
    ("header", "line"), [("reader 1", "--readers 'reader 1'"), ("Anna", "--readers COLUMN,COLUMN --models COLUMN")]
)
def test_with_no_column_named_the_study_stops_and_suggests_no_private_one(cohort, tmp_path, header, line):
    columns = {header: 1, "HIV": "yes", "risk score": 0.3, "scanner model": 2}
    pd.DataFrame({"file": [cohort.scans[0].file], **columns}).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(BusError, match=f"{header}, HIV, risk score and scanner model") as error:
        study_tables(cohort, ClinicalOptions(scores=tmp_path / "s.csv"))
    assert str(error.value).endswith(f": {line}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readers": ["R3"]}, "has no column 'R3'.*R1 and R2"),
        ({"readers": ["R1"], "models": ["r1"]}, "'R1' is named twice"),
        ({"readers": ["R1"], "scores": ""}, "Give that sheet with --scores"),
        ({"readers": ["R1:R3"]}, "has no column 'R3'"),
        ({"readers": ["R1:R1"]}, "'R1' is named twice"),
        ({"readers": ["side"]}, "column 'side': 'Left'"),
    ],
)
def test_a_wrong_name_is_refused(cohort, labels, options, message):
    with pytest.raises(BusError, match=message):
        study_tables(cohort, ClinicalOptions(**{"scores": labels} | options))


def test_the_predictions_of_another_run_give_a_comparator_for_each_entry(cohort, tmp_path):
    columns = ["encoder", "head", "context", "fold", "probability", "leaks"]
    rows = [
        ("mae", "linear", "single", 1, 0.2, False),
        ("mae", "linear", "single", 2, 0.4, False),
        ("mae", "gcn", "joint", 1, 0.9, False),
        ("mae", "leak", "joint", 1, 1.0, True),
    ]
    file = tmp_path / "predictions.csv"
    pd.DataFrame(rows, columns=columns).assign(file=cohort.scans[3].file, patient=7).to_csv(file, index=False)
    stored = study_tables(cohort, ClinicalOptions(scores=str(file)))["comparators"]
    assert set(stored["scan"]) == {cohort.scans[3].id}
    assert dict(zip(stored["name"], stored["score"], strict=True)) == pytest.approx(
        {"mae with linear (other run)": 0.3, "mae with gcn/joint (other run)": 0.9}
    )
    one = study_tables(cohort, ClinicalOptions(scores=file, models=["mae with linear"]))["comparators"]
    assert one["name"].tolist() == ["mae with linear (other run)"]


def with_classes(cohort, *classes):
    return replace(cohort, facts=cohort.facts.model_copy(update={"classes": classes}))


def test_with_more_classes_scores_are_about_the_positive_one(cohort, tmp_path):
    three = with_classes(cohort, "benign", "malignant", "normal")
    assert comparators(three, tmp_path, R1=["normal", "Malignant", "benign"]) == {"R1": [0, 1, 0]}
    row = {
        "encoder": "mae",
        "head": "mlp",
        "context": "single",
        "probability_benign": 0.7,
        "probability_malignant": 0.2,
    }
    pd.DataFrame({"file": [cohort.scans[0].file], **row}).to_csv(tmp_path / "other.csv", index=False)
    assert study_tables(three, ClinicalOptions(scores=tmp_path / "other.csv"))["comparators"]["score"].tolist() == [0.2]
    with pytest.raises(BusError, match="Name that class with --positive"):
        comparators(with_classes(cohort, "brain", "femur", "thorax"), tmp_path, R1=[0, 1])


def test_ages_become_three_ranges_that_hold_them(cohort):
    rows, ages = levels(cohort, "age"), dict(zip((s.id for s in cohort.scans), cohort.column("age"), strict=True))
    spans = rows["scan"].map(ages).astype(int).groupby(rows["level"], sort=False).agg(["min", "max", "size"])
    _, low, high = spans["min"]
    assert spans.index.tolist() == [f"under {low}", f"{low} to under {high}", f"from {high}"]
    assert (spans["max"].iloc[:2] < [low, high]).all()
    assert spans["size"].between(9, 15).all()


def test_a_numeric_subgroup_has_the_quartiles_of_each_class_and_no_value_of_a_scan(cohort):
    scans = cohort.table().assign(age=list(map(int, cohort.column("age")))).merge(levels(cohort, "age"))
    for _, own in scans.groupby("label"):
        patients = own.groupby("group")["age"].mean()
        expected = np.percentile(patients, [25, 50, 75]) if len(patients) >= 10 else []
        [quartiles] = set(own["quartiles"])
        assert quartiles == pytest.approx(tuple(expected), abs=0.006)
    assert scans["quartiles"].map(len).max() == 3
    assert set(levels(cohort, "side")["quartiles"]) == {()}

    split = Fold(1, "fold 1", np.arange(30), np.arange(30, 33), np.arange(33, COUNT))
    stored = study_tables(cohort, ClinicalOptions(subgroups=["age"]), [split])["subgroups"].set_index("scan")
    assert set(stored.loc[[scan.id for scan in cohort.scans[30:]], "quartiles"]) == {()}


def test_a_colon_pairs_a_readers_unaided_and_aided_calls(cohort, tmp_path):
    columns = {"A": [0, 1], "A_with_AI": [1, 1], "B: senior": [0, 1], "Average reader": [1, 0]}
    pd.DataFrame({"file": [scan.file for scan in cohort.scans[:2]], **columns}).to_csv(tmp_path / "s.csv", index=False)
    options = ClinicalOptions(scores=tmp_path / "s.csv", readers=["a:A_with_AI", "B: senior", "Average reader"])
    stored = study_tables(cohort, options)["comparators"][["name", "kind", "unaided"]].drop_duplicates()
    assert stored.to_numpy().tolist() == [
        ["A", "reader", ""],
        ["A_with_AI", "aided", "A"],
        ["B: senior", "reader", ""],
        ["Average reader (scores)", "reader", ""],
    ]


@pytest.mark.parametrize(
    ("last", "counts"), [("external test", {"internal test": 9, "external test": 9}), ("train", {})]
)
def test_several_test_sets_become_a_subgroup(labels, tmp_path, last, counts):
    table = pd.read_csv(labels, dtype=str)[["file", "label"]]
    table["file"] = [Path(labels).parent / file for file in table["file"]]
    table.assign(split=["train", "train", "internal test", last] * 9).to_csv(tmp_path / "sets.csv", index=False)
    rows = study_tables(load_cohort([str(tmp_path / "sets.csv")]), ClinicalOptions())["subgroups"]
    assert rows.query("name == 'test set'")["level"].value_counts().to_dict() == counts


def test_dates_become_ranges_of_months(cohort):
    assert levels(cohort, "seen")["level"].unique().tolist() == [
        "before 2021-09",
        "2021-09 to before 2022-04",
        "from 2022-04",
    ]


def test_spellings_of_one_level_are_joined(cohort):
    assert levels(cohort, "side")["level"].value_counts().to_dict() == {"Left": 24, "right": 12}


def test_a_subgroup_with_a_level_for_each_patient_is_refused(cohort):
    with pytest.raises(BusError, match="27 values for 27 patients"):
        levels(cohort, "patient")


@pytest.mark.parametrize(("cell", "readable"), [(">89", True), ("045Y", True), ("not available", True), ("4o", False)])
def test_an_odd_age_is_read_or_named(labels, tmp_path, cell, readable):
    table = pd.read_csv(labels, dtype=str)
    table.loc[0, "Age"] = cell
    table.assign(file=[Path(labels).parent / file for file in table["file"]], mask="").to_csv(tmp_path / "odd.csv")
    cohort = load_cohort([str(tmp_path / "odd.csv")])
    if readable:
        assert levels(cohort, "Age")["level"].nunique() == 3
    else:
        with pytest.raises(BusError, match="also '4o'"):
            levels(cohort, "Age")
