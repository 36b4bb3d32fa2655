"""`--together`, `combine` and the served model never average two patients."""

import mlflow
import numpy as np
import pandas as pd
import pytest

from bus_core import BusError, load_model
from bus_core.data.demo import simulate
from bus_core.model.predicting import predict
from tests.data.conftest import dicom, put  # noqa: F401 - fixtures


@pytest.fixture
def together(models):
    model = load_model(models.plain)

    return lambda *paths: predict(model, paths, together=True)


@pytest.fixture
def export(dicom):  # noqa: F811
    """Write a DICOM file for each pair of a patient id and an exam's number."""

    def write(folder, *pairs):
        return [
            dicom(
                f"{folder}/IM{number}.dcm",
                simulate(np.random.default_rng(number), 0.5, (96, 112))[0],
                PatientID=patient,
                StudyInstanceUID=f"1.2.{exam}",
            )
            for number, (patient, exam) in enumerate(pairs)
        ]

    return write


@pytest.mark.parametrize(
    ("pairs", "views"),
    [
        ([("P1", 1), ("P2", 2), ("P01", 1), ("P3", 3)], [2, 1, 1]),
        ([("anonymous", 1), ("anonymous", 1), ("anonymous", 2)], [2, 1]),
        ([("12345", exam) for exam in range(5)], [1] * 5),
        ([("P1", 1)] * 8, [8]),
    ],
)
def test_dicom_files_are_joined_by_patient(together, export, tmp_path, pairs, views):
    files = export("export", *pairs)
    assert together(tmp_path / "export")["views"].tolist() == views
    assert together(*files)["views"].tolist() == views


def test_equal_dicom_ids_in_two_folders_or_exams_stay_apart_unless_a_sheet_joins_them(together, export, tmp_path):
    files = export("oslo", ("1", 1), ("1", 2))
    export("bergen", ("1", 1))
    assert together(tmp_path / "oslo", tmp_path / "bergen")["views"].tolist() == [1, 1, 1]
    pd.DataFrame({"file": files, "patient": "one"}).to_csv(tmp_path / "sheet.csv", index=False)
    assert "come from 2 exams" in together(tmp_path / "sheet.csv")["remarks"].item()


@pytest.mark.parametrize(
    ("columns", "views"),
    [
        ({"patient": [1, 1, 2, 1, 2], "source": ["Oslo"] * 3 + ["Bergen"] * 2}, [2, 1, 1, 1]),
        ({"patient": ["007", "7", "7", "8"], "lesion": [1, 1, 2, 1]}, [2, 1, 1]),
        ({"patient": ["a", "a", "", ""]}, [2, 1, 1]),
        ({"patient": ["2.02401E+13"] * 2}, [1, 1]),
        ({"lesion": ["L1", "L2", "L1"]}, [2, 1]),
        ({"lesion": [1] * 10}, [1] * 10),
        ({"note": ["x"] * 3}, [1] * 3),
    ],
)
def test_a_sheet_is_joined_by_site_patient_and_lesion(together, put, tmp_path, columns, views):  # noqa: F811
    table = pd.DataFrame(columns)
    table.insert(0, "file", [put(f"{number}.png").name for number in table.index])
    table.to_csv(tmp_path / "sheet.csv", index=False)
    assert together(tmp_path / "sheet.csv")["views"].tolist() == views


def test_a_harmless_lesion_does_not_outvote_a_cancer_of_the_same_patient(models, export, tmp_path):
    files, model = export("exam", *[("P1", 1)] * 4), load_model(models.plain)
    model.manifest = model.manifest.model_copy(update={"withholds": False})
    model.threshold = predict(model, files)["probability"].nlargest(2).mean()

    def joined(*paths):
        return predict(model, paths, together=True).iloc[0]

    for name, columns in {"patient.csv": {}, "lesion.csv": {"lesion": "A"}}.items():
        pd.DataFrame({"file": files, "patient": "P1"} | columns).to_csv(tmp_path / name, index=False)
    for unsure in (joined(tmp_path / "exam"), joined(tmp_path / "patient.csv")):
        assert (unsure["views"], unsure["decision"], unsure["probability"]) == (4, "", joined(*files)["probability"])
        assert "may show different lesions" in unsure["remarks"]
    assert joined(*files)["decision"] == joined(tmp_path / "lesion.csv")["decision"] == "benign"
    model.threshold = 1
    assert joined(tmp_path / "exam")["decision"] == "benign"


def test_files_without_ids_are_one_lesion_only_if_they_are_named(together, put, tmp_path):  # noqa: F811
    files = [put(f"folder/{name}.png") for name in "abc"]
    assert together(*files)["views"].tolist() == [3]
    assert together(tmp_path / "folder")["remarks"].str.contains("scored alone, because").tolist() == [True] * 3


def test_what_a_caller_calls_one_lesion_is_not_joined_across_patients(models, together, export, tmp_path):
    files, model = export("export", ("A", 1), ("B", 2), ("A", 1)), load_model(models.plain)
    alone = [model.predict(file) for file in files]
    with pytest.raises(BusError, match="2 different patient ids"):
        model.combine(alone)
    joined = model.combine(alone[::2]).probability

    pd.DataFrame({"file": files, "patient": "one"}).to_csv(tmp_path / "sheet.csv", index=False)
    table = together(tmp_path / "sheet.csv")
    assert table["probability"].tolist() == [joined, alone[1].probability]
    assert table["remarks"].str.contains("other patient ids").all()

    served = mlflow.pyfunc.load_model(models.plain)
    rows = pd.DataFrame({"image": [file.read_bytes() for file in files], "lesion": "1"})
    assert served.predict(rows)["probability"].tolist() == [joined, alone[1].probability, joined]
    sites = served.predict(rows.assign(source=["Oslo", "Oslo", "Bergen"]))
    assert sites["probability"].tolist() == [view.probability for view in alone]
