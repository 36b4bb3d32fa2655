"""A project folder with an unusual name, or one that was moved or copied."""

import shutil
from pathlib import Path, PureWindowsPath

import mlflow
import psutil
import pytest
from mlflow import MlflowClient
from sqlalchemy import make_url

from bus_core.errors import BusError
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.store import SQLITE, open_store, with_file
from bus_core.tracking.tracker import connect

NAMES = ["bus-graph (1)", "prøve", "100%41 it's", "what? #1"]


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Made once, in a folder with an unusual name, while watching that no open file is renamed."""
    folder, replace = tmp_path_factory.mktemp("empty") / "".join(NAMES), Path.replace
    renamed = []

    def watched(path, target):
        renamed.append([file.path for file in psutil.Process().open_files() if path.name in file.path])
        return replace(path, target)

    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(Path, "replace", watched)
        connect(create=True)
    assert renamed == [[]]
    return folder / "mlflow.db"


@pytest.fixture
def project(empty_database, tmp_path, monkeypatch):
    def enter(name, database="mlflow.db"):
        (tmp_path / name / database).parent.mkdir(parents=True)
        shutil.copy(empty_database, tmp_path / name / database)
        monkeypatch.chdir(tmp_path / name)
        return tmp_path / name

    return enter


def store(text, experiment=""):
    """Register a file as the next version of a model."""
    tracker = connect(experiment, create=True)
    with open_run(tracker, text, {"kind": "model"}) as run_id, tracker.uploading(run_id) as folder:
        (folder / "model").mkdir()
        (folder / "model/text").write_text(text)
    if not tracker.client.search_registered_models():
        tracker.client.create_registered_model("m")
    tracker.client.create_model_version("m", f"{tracker.client.get_run(run_id).info.artifact_uri}/model", run_id)


def stored(experiment=""):
    tracker = connect(experiment)
    return [tracker.download(run, "model/text").decode() for run in reversed(tracker.search(kind="model"))]


def registered(version):
    """As MLflow alone reads it."""
    return Path(mlflow.artifacts.download_artifacts(f"models:/m/{version}"), "text").read_text()


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.mark.parametrize("name", NAMES)
def test_a_moved_folder_works_whatever_its_name(project, tmp_path, monkeypatch, name):
    first = project(name)
    store("one")
    store("two", "named")
    monkeypatch.chdir(first.rename(tmp_path / f"moved {name}"))
    store("three")
    assert (stored(), stored("named")) == (["one", "three"], ["two"])
    assert [registered(version) for version in (1, 2, 3)] == ["one", "two", "three"]
    assert [folder.name for folder in tmp_path.iterdir()] == [f"moved {name}"]


def test_a_copy_never_writes_into_the_original(project, tmp_path, monkeypatch):
    original = project("original")
    store("one")
    connect("unused", create=True)
    before = contents(original)
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    launcher = MlflowClient().create_run("0").info.run_id  # `mlflow run` does this before our code starts.
    tracker = connect()
    with open_run(tracker, "study", {}, adopt=launcher), tracker.uploading(launcher) as folder:
        (folder / "text").write_text("launched")
    store("two")
    store("three", "unused")
    assert contents(original) == before
    shutil.rmtree(original)
    assert (stored(), registered(1)) == (["one", "two"], "one")


def test_a_copy_of_the_database_alone_reads_the_original_and_never_writes_there(project, tmp_path, monkeypatch):
    original = project("original")
    store("one")
    before = contents(original)
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir(Path(shutil.copy(original / "mlflow.db", tmp_path / "copy")).parent)
    store("two")
    assert contents(original) == before
    assert stored() == ["one", "two"]


def test_another_working_folder_is_no_move(project, tmp_path, monkeypatch):
    home = project("home")
    store("one")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "elsewhere"))
    before = contents(Path.cwd())
    store("two")
    store("three", "named")
    assert contents(Path.cwd()) == before
    shutil.rmtree(tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    assert (stored(), stored("named")) == (["one", "two"], ["three"])


def as_first_released(root):
    """The first release kept artifacts in the working folder, under a plain path."""
    client = MlflowClient()
    run_id = client.create_run(
        client.create_experiment("old", f"{root}/mlruns/1"), tags={"bus.kind": "model"}
    ).info.run_id
    client.log_text(run_id, "one", "model/text")
    client.set_terminated(run_id)


def test_artifacts_far_from_the_database_stay_there_even_while_their_disk_is_away(project, tmp_path):
    project("home")
    as_first_released(disk := tmp_path / "disk")
    store("beside the database")
    disk.rename(tmp_path / "unmounted")
    connect("old")
    (tmp_path / "unmounted").rename(disk)
    assert stored("old") == ["one"]


@pytest.mark.parametrize(("database", "artifacts"), [("store/mlflow.db", "."), ("mlflow.db", "notebooks")])
def test_a_move_with_the_database_or_the_artifacts_in_a_subfolder(project, tmp_path, monkeypatch, database, artifacts):
    first = project("first", database)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{first / database}")
    as_first_released(first / artifacts)
    monkeypatch.chdir(first.rename(tmp_path / "second"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    assert stored("old") == ["one"]


def test_a_windows_path_survives_in_a_uri():
    file = PureWindowsPath(r"C:\Users\Åse Lie\100%\mlflow.db")
    assert PureWindowsPath(make_url(with_file(SQLITE, file)).database) == file


def test_a_uri_that_was_not_escaped_is_explained(project, monkeypatch):
    folder = project("what?")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    with pytest.raises(BusError, match=r"what%3F/mlflow\.db"):
        connect(create=True)


def test_a_file_that_is_no_database_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mlflow.db").write_text("no database")
    with pytest.raises(BusError, match=r"Cannot use .*mlflow\.db"):
        connect()


def test_another_spelling_of_the_folder_is_no_move(project, monkeypatch):
    folder = project("work")
    store("first")
    before = (folder / "mlflow.db").read_bytes()
    (folder / "notebooks").mkdir()
    monkeypatch.chdir(folder / "notebooks")
    assert open_store(f"{SQLITE}../mlflow.db", create=False) == with_file(SQLITE, folder / "mlflow.db")
    assert (folder / "mlflow.db").read_bytes() == before
