"""What the first release stored gives the same figures and scores today. `record.py` wrote the archive."""

import io
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from ml_project.cli import app

ENTRY = ["encoder", "head", "context"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder / "project"


@pytest.fixture
def bus(unpacked, monkeypatch, capsys):
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{unpacked}/mlflow.db")

    def run(*words):
        capsys.readouterr()
        app([str(word) for word in words], exit_on_error=False)
        return capsys.readouterr().out

    return run


def assert_same(old, new, keys, columns):
    old, new = (pd.read_csv(table).sort_values(keys, ignore_index=True) for table in (old, new))
    pd.testing.assert_frame_equal(new[[*keys, *columns]], old[[*keys, *columns]], atol=1e-3, check_dtype=False)


def stored_run(kind):
    from bus_core.tracking.tracker import connect

    return connect().search(kind=kind)[-1].info.run_id


@pytest.mark.parametrize("kind", ["study", "evaluation"])
def test_a_report_has_the_same_figures(bus, tmp_path, kind):
    bus("report", "--run", stored_run(kind), "--out", tmp_path)
    old = Path("expected", kind)
    figures = ["accuracy", "auc", "sensitivity", "specificity", "f1", "homophily"]
    assert_same(old / "results.csv", tmp_path / "results.csv", [*ENTRY, "fold"], figures)
    assert_same(old / "tables/summary.csv", tmp_path / "tables/summary.csv", ENTRY, ["auc", "auc_low", "auc_high"])
    assert_same(old / "predictions.csv", tmp_path / "predictions.csv", [*ENTRY, "probability"], ["fold", "label"])


@pytest.mark.parametrize("name", ["hog", "clinical", "tuned", "lesion"])
def test_a_model_gives_the_same_scores(bus, name):
    scores = io.StringIO(bus("predict", f"models:/{name}@champion", "new"))
    columns = ["probability", "decision", "unfamiliar", "fold_1", "fold_2"]
    assert_same(f"expected/{name}.csv", scores, ["file"], columns)


def test_a_model_recognises_its_training_scans(bus):
    from bus_core.errors import BusError

    with pytest.raises(BusError, match="trained on all of these scans"):
        bus("evaluate", "models:/hog@champion", "--data", "train/labels.csv")


def test_a_stored_study_can_be_promoted_again(bus):
    run = stored_run("study")
    bus("promote", "--name", "again", "--run", run, "--encoder", "tiny@lesion", "--head", "gated-gnn", "--force")
    scores = io.StringIO(bus("predict", "models:/again@champion", "new"))
    assert_same("expected/lesion.csv", scores, ["file"], ["fold_1", "fold_2"])
