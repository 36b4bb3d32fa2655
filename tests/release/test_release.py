"""What each release stored gives the same figures and scores today. `record.py` wrote the archives."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bus_core import BusError, load_graph, load_model
from ml_project.cli import app

ENTRY = ["encoder", "head", "context"]
SCORES = ["probability", "decision", "unfamiliar", "fold_1", "fold_2"]
MODELS = [(1, "hog"), (1, "clinical"), (1, "tuned"), (1, "lesion"), (2, "found"), (2, "column"), (2, "adapted")]
SERVE = """
import sys, mlflow, pandas
mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_pickle(sys.argv[2])).to_csv(sys.argv[3])
"""


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    folders = {number: tmp_path_factory.mktemp("release") for number in (1, 2)}
    for number, folder in folders.items():
        with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
    return {number: folder / "project" for number, folder in folders.items()}


@pytest.fixture
def bus(projects, number, monkeypatch, capsys):
    """Runs a command in the project of format `number`."""
    monkeypatch.chdir(projects[number])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{projects[number]}/mlflow.db")

    def run(*words):
        capsys.readouterr()
        app([str(word) for word in words], exit_on_error=False)
        return capsys.readouterr().out

    return run


def assert_same(old, new, keys, columns):
    old, new = (table if isinstance(table, pd.DataFrame) else pd.read_csv(table) for table in (old, new))
    if "file" in keys:
        old, new = (table.assign(file=[Path(file).name for file in table["file"]]) for table in (old, new))
    old, new = (table.sort_values(keys, ignore_index=True)[[*keys, *columns]] for table in (old, new))
    pd.testing.assert_frame_equal(new, old, atol=1e-3, check_dtype=False)


def stored_run(kind):
    from bus_core.tracking.tracker import connect

    return connect().search(kind=kind)[-1].info.run_id


@pytest.mark.parametrize("kind", ["study", "evaluation"])
@pytest.mark.parametrize("number", [1, 2])
def test_a_report_has_the_same_figures(bus, tmp_path, kind):
    bus("report", "--run", stored_run(kind), "--out", tmp_path)
    old = Path("expected", kind)
    figures = ["accuracy", "auc", "sensitivity", "specificity", "f1", "homophily"]
    assert_same(old / "results.csv", tmp_path / "results.csv", [*ENTRY, "fold"], figures)
    assert_same(old / "tables/summary.csv", tmp_path / "tables/summary.csv", ENTRY, ["auc", "auc_low", "auc_high"])
    assert_same(old / "predictions.csv", tmp_path / "predictions.csv", [*ENTRY, "probability"], ["fold", "label"])


@pytest.mark.parametrize(("number", "name"), MODELS)
def test_a_model_gives_the_same_scores(bus, name):
    scores = io.StringIO(bus("predict", f"models:/{name}@champion", "new/labels.csv"))
    assert_same(f"expected/{name}.csv", scores, ["file"], SCORES)
    table = load_model(f"models:/{name}@champion").predict_files("new/labels.csv")
    assert_same(f"expected/{name}.csv", table, ["file"], SCORES)


def requests_for(name):
    sheet = pd.read_csv("new/labels.csv")
    files = {"image": sheet["file"], "mask": sheet["mask"]}
    rows = pd.DataFrame({key: [Path("new", file).read_bytes() for file in column] for key, column in files.items()})
    return sheet["file"], rows.join(sheet[["age", "side"]]) if name == "column" else rows


@pytest.mark.parametrize(("number", "name"), MODELS)
def test_mlflow_runs_a_stored_model_in_a_program_that_has_imported_this_release(bus, name, monkeypatch):
    """The model's stored entry point then imports today's `bus_core`, and not the copy that is stored with it."""
    import mlflow

    stored_run("study")  # Opening the store corrects its paths.
    monkeypatch.setattr(sys, "path", list(sys.path))
    files, rows = requests_for(name)
    answers = mlflow.pyfunc.load_model(f"models:/{name}@champion").predict(rows)
    assert_same(f"expected/{name}.csv", answers.assign(file=files), ["file"], SCORES)


@pytest.mark.parametrize(("number", "name"), [(1, "lesion"), (2, "adapted")])
def test_mlflow_runs_a_stored_model_with_its_own_code(bus, name, tmp_path):
    stored_run("study")
    files, rows = requests_for(name)
    rows.to_pickle(tmp_path / "rows")
    command = [sys.executable, "-c", SERVE, f"models:/{name}@champion", tmp_path / "rows", tmp_path / "answers"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert_same(f"expected/{name}.csv", pd.read_csv(tmp_path / "answers").assign(file=files), ["file"], SCORES)


@pytest.mark.parametrize(
    ("number", "name", "data"), [(1, "hog", "train"), (2, "found", "train"), (2, "adapted", "local")]
)
def test_a_model_recognises_its_training_scans(bus, name, data):
    with pytest.raises(BusError, match="trained on all of these scans"):
        bus("evaluate", f"models:/{name}@champion", "--data", f"{data}/labels.csv")


@pytest.mark.parametrize(
    ("number", "name", "encoder", "head"),
    [
        (1, "lesion", "tiny@lesion", "gated-gnn"),
        (2, "found", "tiny@found", "gated-gnn"),
        (2, "column", "clinical+column:age+column:side", "forest"),
    ],
)
def test_a_stored_study_can_be_promoted_again(bus, name, encoder, head):
    bus("promote", "--name", "again", "--run", stored_run("study"), "--encoder", encoder, "--head", head, "--force")
    scores = io.StringIO(bus("predict", "models:/again@champion", "new/labels.csv"))
    assert_same(f"expected/{name}.csv", scores, ["file"], ["fold_1", "fold_2"])


@pytest.mark.parametrize(("number", "name"), [(1, "hog"), (2, "found")])
def test_a_model_scores_a_loops_middle_frame_and_withholds_no_decision(bus, name, tmp_path):
    model, files = load_model(f"models:/{name}@champion"), pd.read_csv("new/labels.csv")["file"][:3]
    frames = [Image.open(Path("new", file)).resize((128, 96)) for file in files]
    frames[0].save(tmp_path / "loop.tif", save_all=True, append_images=frames[1:])
    answer = model.predict(tmp_path / "loop.tif")
    assert (answer.probability, answer.frames) == (model.predict(np.array(frames[1])).probability, 1)
    blank = model.predict(np.zeros((96, 128), np.uint8))
    assert blank.unfamiliar
    assert blank.decision in model.classes


@pytest.mark.parametrize("number", [1, 2])
def test_a_stored_study_can_be_exported(bus, tmp_path):
    bus("export", "--run", stored_run("study"), "--out", tmp_path)
    results = pd.read_csv("expected/study/results.csv").query("context != 'joint'")
    assert results["homophily"].notna().any()
    for row in results.itertuples():
        data = load_graph(tmp_path, row.encoder, row.head, row.fold, row.context)
        assert len(data.x) == len(data.scan) == (data.train_mask | data.val_mask | data.test_mask).sum()
        ends = data.y[data.edge_index[:, data.test_mask[data.edge_index[1]]]]
        assert (ends[0] == ends[1]).float().mean().item() == pytest.approx(row.homophily, abs=1e-3, nan_ok=True)
