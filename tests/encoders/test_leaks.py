"""Columns and tables that give the label away are refused when a study is planned."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bus_core.encoders.inputs.leaks import gives_label_away
from bus_core.errors import BusError
from bus_core.study.plan import make_plan
from tests.support import config


def noise(*shape):
    return np.random.default_rng(len(shape)).normal(size=(48, *shape))


def one_wrong(labels):
    return np.r_[1 - labels[0], labels[1:]]


@pytest.fixture
def plan(sheet, tmp_path):
    """Plans a study of `column:extra`, or of a table, with the values that a function makes from the labels."""
    rows = pd.read_csv(sheet)[["file", "label"]]
    rows["file"] = [str(Path(sheet).parent / file) for file in rows["file"]]
    labels, file = rows["label"].eq("malignant").to_numpy(int), tmp_path / "labels.csv"

    def planned(kind, make):
        if kind == "column":
            rows.assign(extra=make(labels)).to_csv(file, index=False)
            return make_plan(config(str(file), encoders=["hog+column:extra"], columns={"patient": ""}))
        rows.to_csv(file, index=False)
        table = pd.DataFrame(np.column_stack(make(labels))).add_prefix("e").assign(file=rows["file"])
        table.to_csv(tmp_path / "table.csv", index=False)
        return make_plan(config(str(file), encoders=[f"table:{tmp_path / 'table.csv'}"]))

    return planned


def test_the_label_is_no_input(sheet):
    with pytest.raises(BusError, match=r"`label` gives the label away.*Leave `column:label` out"):
        make_plan(config(sheet, encoders=["column:label"]))


@pytest.mark.parametrize(
    ("kind", "make", "message"),
    [
        ("column", one_wrong, "its values give"),
        ("column", lambda y: y + noise() / 20, "its values give"),
        ("column", lambda y: y + 2 * (np.arange(48) % 3), "its values give"),
        ("column", lambda y: [f"diagnosis {code}" for code in y + 2 * (np.arange(48) % 7)], "its values give"),
        ("column", lambda y: np.where(np.arange(48) % 3, y, np.nan), "its values give"),
        ("column", lambda y: np.where(y, np.arange(48) % 3, np.nan), "empty for the others"),
        ("table", lambda y: [noise(8), np.arange(48) + 1], "`e8` of table.csv counts the rows"),
        ("table", lambda y: [noise(8), one_wrong(y)], "`e8` of table.csv gives the label"),
        ("table", lambda y: [noise(8), y + noise() / 20], "`e8` of table.csv gives the label"),
        ("table", lambda y: [noise(8) + 4 * y[:, None], one_wrong(y)], "`e8` of table.csv gives the label"),
    ],
)
def test_what_nearly_gives_the_label_is_refused(plan, kind, make, message):
    with pytest.raises(BusError, match=message):
        plan(kind, make)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("column", lambda y: (3 + 1.3 * y + 0.6 * noise()).round().clip(2, 5)),
        ("column", lambda y: [f"ward {number % 46}" for number in range(48)]),
        ("table", lambda y: [noise(32) + 5 * y[:, None]]),
        ("table", lambda y: [noise(2000), (3000 + 1000 * noise()).round()]),
    ],
)
def test_a_strong_input_stays_usable(plan, kind, make):
    assert len(plan(kind, make).jobs) == 2


@pytest.mark.parametrize("label", range(3))
def test_among_three_classes_a_column_may_give_none_away(label):
    labels = np.arange(48) % 3
    assert gives_label_away((labels == label) + noise() / 20, labels, categorical=False)
    assert not gives_label_away((labels == label) + noise(), labels, categorical=False)


@pytest.mark.real_scans
def test_the_radiologists_birads_is_usable_and_the_diagnosis_is_not(real_data):
    data = str(real_data / "breast-lesions-usg")
    assert make_plan(config(data, encoders=["column:BIRADS+column:Age"])).jobs
    with pytest.raises(BusError, match="gives the label away"):
        make_plan(config(data, encoders=["column:Diagnosis"]))
