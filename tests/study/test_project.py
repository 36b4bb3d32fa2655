"""What a project keeps in its own folder, and what it keeps from the tracker and from other projects."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load

from bus_core import evaluate, load_model, promote, run_study
from bus_core.cache.files import cache_dir
from bus_core.data.demo import write_cohort
from bus_core.model.promotion.assembly import read_fingerprints
from bus_core.reporting.build import build_report
from bus_core.study.plan import make_plan
from bus_core.study.study import open_study
from bus_core.tracking.tracker import connect
from bus_core.utils.folders import local_folder
from tests.support import config


@pytest.fixture
def enter(monkeypatch):
    def enter(folder):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")

    return enter


def test_a_report_names_its_own_files_whatever_other_projects_do_and_wherever_it_moves(enter, tmp_path):
    enter(tmp_path / "pseudonymised")
    sheet = write_cohort(Path("scans"), count=32)
    first = run_study(config(str(sheet), heads=["linear"])).predictions

    enter(tmp_path / "clinic")
    named = shutil.copytree(tmp_path / "pseudonymised/scans", tmp_path / "clinic/Zyxwold") / sheet.name
    named.write_text(named.read_text().replace("S0-P", "Qwertzen"))
    assert "Qwertzen" in run_study(config(str(named), heads=["linear"])).predictions.to_csv()

    enter((tmp_path / "pseudonymised").rename(tmp_path / "moved"))
    shutil.rmtree(cache_dir())
    again = build_report(connect(), tmp_path / "again").predictions
    assert again["patient"].tolist() == first["patient"].tolist()
    assert again["file"].tolist() == first["file"].str.replace("pseudonymised", "moved").tolist()


def test_patient_ids_reach_the_tracker_only_with_a_model(enter, tmp_path):
    enter(tmp_path)
    sheet = write_cohort(Path("scans"), count=200, seed=1)
    report = run_study(config(str(sheet), heads=["linear"], folds=5))
    tracker = connect()
    assert len(load(tracker.download(tracker.client.get_run(report.run_id), "memory.safetensors"))["patients"]) == 0
    assert (
        len(load_model(promote(name="here").uri).fingerprints.arrays["patients"])
        == pd.read_csv(sheet)["patient"].nunique()
    )

    shutil.rmtree(local_folder())
    without_ids = promote(name="elsewhere")
    assert "folder in which its study ran" in without_ids.objection
    new = write_cohort(Path("new"), count=12, seed=2)
    assert "recognises only their pictures" in evaluate(without_ids.uri, new).page.read_text()


def test_normal_scans_that_are_added_later_join_the_signatures(enter, tmp_path):
    enter(tmp_path)
    sheet = write_cohort(Path("scans"), count=72, classes=("normal", "benign", "malignant"))
    table = pd.read_csv(sheet)
    table[table["label"] != "normal"].to_csv(lesions := sheet.with_name("lesions.csv"), index=False)
    known = []
    for data in (lesions, sheet):
        plan = make_plan(config(str(data), heads=["linear"]))
        with open_study(plan) as study:
            study.remember_scans()
        known.append(set(read_fingerprints(study.tracker, plan.comparison)[0].scan_ids))
    assert known[0] < known[1] <= known[0] | {scan.id for scan in plan.cohort.normal}
    assert len({run.data.tags["bus.comparison"] for run in study.tracker.search(kind="study")}) == 1
