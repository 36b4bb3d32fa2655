import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import ttest_ind
from statsmodels.stats.multitest import multipletests

import bus_core
from bus_core.cache.arrays import ArrayCache
from bus_core.cache.files import cache_dir, digest
from ml_project.cli import main
from ml_project.options import command_line
from tests.support import BIN, ROOT


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["bus", *map(str, words)])
        try:
            main()
        except SystemExit as leaving:
            return leaving.code, capsys.readouterr().err
        return 0, capsys.readouterr().out

    return call


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --encoder nonesuch", "no encoder"),
        ("run --encodr mae", "--encodr"),
        ("run --head gat", "no head"),
        ("run --k abc", "--k"),
        ("run --k 0", "greater than or equal to 1"),
        ("run --protocol random", "leave-source-out"),
        ("run --classes a", "`classes`"),
        ("run --column Befund", "OURS=YOURS"),
        ("run --data=", "`data`"),
        ("evaluate models:/m@champion --data one-class --test-from 20240301", "year-month-day"),
        ("run --study nonesuch", "clinical-features"),
        ("run --encoder hog --data nowhere", "nowhere"),
        ("run --encoder hog --data one-class", "one class only"),
        ("run --encoder hog --folds 500", "Too few groups"),
        ("run --encoder hog --out one-class/benign/scan-0001.png", "Choose another folder"),
        ("tune --head linear", "can be tuned"),
        ("promote --name a/b", "`name`"),
        ("predict nonsense one-class", "not a model"),
        ("predict models:/m@champion --page one-class/benign/scan-0001.png one-class", "page.html"),
        ("predict models:/m@champion one-class", "folder of your studies"),
        ("embed", "No data"),
        ("report", "folder of your studies"),
        ("cache --clear everything", "no section"),
    ],
)
def test_a_mistake_is_one_line_and_starts_nothing(call, sheet, words, message):
    Path("one-class/benign").mkdir(parents=True)
    shutil.copy(Path(sheet).parent / "images/scan-0001.png", "one-class/benign")
    code, error = call(*words.split())
    assert code == 2
    assert error.splitlines()[-1].startswith("Error: ")
    assert message in error.splitlines()[-1]
    assert not Path("mlflow.db").exists()


def test_the_recorded_command_is_quoted_and_has_no_output_folder():
    assert command_line(["run", "--out", "x", "--data", "a b;c", "--out=y"]) == "bus run --data 'a b;c'"


def test_features_and_their_statistics(call):
    assert call("features", "demo", "--out", "f")[0] == 0
    assert call("inspect", "demo", "--out", "f")[0] == 0
    features, statistics = pd.read_csv("f/features.csv"), pd.read_csv("f/statistics.csv")
    assert features.shape == (120, 13)
    assert "Simulated data" in Path("f/index.html").read_text()
    means = features.merge(pd.read_csv("f/scans.csv")[["file", "group"]]).groupby(["label", "group"])
    means = means[list(statistics["feature"])].mean()
    p = ttest_ind(means.loc["malignant"], means.loc["benign"], equal_var=False).pvalue
    assert statistics["p_holm"].to_numpy() == pytest.approx(multipletests(p, method="holm")[1], rel=1e-3)
    assert statistics.set_index("feature")["hedges_g"]["solidity"] < -1


def test_features_of_one_class_get_a_table_and_no_tests(call, sheet):
    Path("benign").mkdir()
    for kind, name in (("images", "a.png"), ("masks", "a_mask.png")):
        shutil.copy(Path(sheet).parent / kind / "scan-0001.png", Path("benign", name))
    assert "No tests" in call("features", "benign", "--out", "f")[1]
    assert len(pd.read_csv("f/features.csv")) == 1


def test_a_folder_without_labels_is_embedded_and_some_scans_are_suggested(call, sheet):
    shutil.copytree(Path(sheet).parent / "images", "pool")
    assert call("embed", "pool", "--encoder", "hog", "--out", "table.csv")[0] == 0
    assert call("suggest", "pool", "--encoder", "hog", "--count", "5", "--out", "first.csv")[0] == 0
    assert [len(pd.read_csv(name)) for name in ("table.csv", "first.csv", "first-rest.csv")] == [48, 5, 43]


def test_a_drawn_test_set_is_studied_and_exported(call, sheet):
    assert call("split", sheet, "--test", "0.25", "--out", "locked.csv")[0] == 0
    bus_core.run_study(bus_core.StudyConfig(data="locked.csv", encoders="hog", heads="knn", folds=1))
    assert call("export", "--out", "graphs")[0] == 0
    graph = bus_core.load_graph("graphs", "hog", "knn", fold=1)
    assert graph.test_mask.sum() == (pd.read_csv("locked.csv")["split"] == "test").sum() > 0


def test_clearing_the_cache_leaves_nothing_of_the_users_files(call, sheet):
    shutil.copytree(Path(sheet).parent, "clinic")
    pd.read_csv(sheet).to_excel("clinic/labels.xlsx", index=False)
    assert call("features", "clinic/labels.xlsx")[0] == call("cache", "--clear", "all")[0] == 0
    assert not [file for file in cache_dir().rglob("*") if file.is_file() and file.stat().st_size]


def test_the_cache_is_shown_and_cleared_without_touching_other_files(call):
    ArrayCache(f"trunks/{digest()}").write("scan", {"tokens": pd.Series(range(250_000)).to_numpy()})
    (cache_dir() / "trunks/thesis.txt").write_text("mine")
    assert "2.0 MB" in call("cache")[1]
    assert "2.0 MB" not in call("cache", "--clear", "all")[1]
    assert (cache_dir() / "trunks/thesis.txt").exists()


def test_only_one_entry_of_the_root_is_called_mlproject():
    assert [entry.name for entry in ROOT.iterdir() if entry.name.lower() == "mlproject"] == ["MLproject"]


def mlflow_run(*words):
    path = os.pathsep.join([str(BIN), *(p for p in os.environ["PATH"].split(os.pathsep) if "pyenv" not in p)])
    command = [BIN / "mlflow", "run", ".", *map(str, words)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_mlflow_run_needs_no_pyenv_and_its_run_is_the_parent(tracker, tmp_path):
    options = ["encoder=clinical,hog", "head=knn", "folds=2", "shuffle_labels=false", f"out={tmp_path / 'a b'}"]
    printed = mlflow_run(*(word for option in options for word in ("-P", option)))
    assert "Simulated data" in printed
    assert str(tmp_path / "a b" / "index.html") in printed
    (parent,) = [run for run in tracker.select("") if "mlflow.parentRunId" not in run.data.tags]
    assert (parent.info.status, parent.data.tags["mlflow.project.entryPoint"]) == ("FINISHED", "main")
    assert len(tracker.search(kind="job")) == 4
    assert "hog" in mlflow_run("-e", "report", "-P", f"out={tmp_path / 'again'}")
