"""Real processes that are killed, interrupted, run twice at once, or lose their disk or server."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import yaml
from prefect.client.orchestration import get_client

from bus_core.cache.arrays import ArrayCache
from bus_core.cache.files import cache_dir
from bus_core.errors import Halt
from bus_core.tracking.tracker import connect
from flows.run import run_study
from tests.support import BIN, answers, bus, config, free_port, running, wait_for


def study_file(folder, study):
    (folder / "study.yaml").write_text(yaml.safe_dump(study.model_dump(mode="json")))
    return folder / "study.yaml"


def statuses(tracker, kind):
    return sorted(run.info.status for run in tracker.search(kind=kind))


def test_after_kills_and_ctrl_c_the_same_command_gives_the_same_numbers(
    tracker, sheet, tiny_vit, tmp_path, monkeypatch
):
    tuned = {"kind": "gcn", "settings": {"epochs": 30}, "search": {"trials": 8}}
    study = config(sheet, encoders=[tiny_vit], heads=[tuned], fine_tuning={"epochs": 6})
    command = [BIN / "bus", "run", "--study", study_file(tmp_path, study)]
    stages = [
        (signal.SIGKILL, lambda: any(cache_dir().glob("trunks/*/*.safetensors"))),
        (signal.SIGINT, lambda: "RUNNING" in statuses(tracker, "job")),
        (signal.SIGKILL, lambda: len(list(cache_dir().glob("searches/*.db"))) == 2),
    ]
    for stop, reached in stages:
        with running(*command, stderr=subprocess.PIPE, text=True) as process:
            wait_for(reached)
            process.send_signal(stop)
            error = process.communicate(timeout=60)[1]
        if stop == signal.SIGINT:
            assert (process.returncode, "Traceback" in error) == (130, False), error
            assert not tracker.select("attributes.status = 'RUNNING'")

    resumed = run_study(study, tmp_path / "resumed")
    assert statuses(tracker, "job") == ["FINISHED", "FINISHED", "KILLED", "KILLED"]
    assert statuses(tracker, "study") == ["FINISHED", "KILLED", "KILLED", "KILLED"]
    with get_client(sync_client=True) as client:
        flows = [client.read_flow_run(run.data.tags["bus.flow"]) for run in tracker.search(kind="study")]
    assert [flow.state_name for flow in flows] == ["Completed", "Crashed", "Crashed", "Crashed"]

    monkeypatch.setenv("BUS_CACHE_DIR", str(tmp_path / "other-cache"))
    unbroken = run_study(study.model_copy(update={"experiment": f"{tracker.experiment}-unbroken"}))
    pd.testing.assert_frame_equal(resumed.comparison.predictions, unbroken.comparison.predictions)


def test_two_studies_at_once_on_a_new_workspace(tmp_path, monkeypatch):
    command = [BIN / "bus", "run", "--head", "knn", "--folds", "2", "--experiment", "it's <new>", "--encoder"]
    options = {
        "cwd": tmp_path,
        "env": {"PREFECT_HOME": str(tmp_path / "prefect")},
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with running(*command, "clinical", **options) as one, running(*command, "clinical,hog", **options) as other:
        errors = [process.communicate(timeout=400)[1] for process in (one, other)]
    assert (one.returncode, other.returncode) == (0, 0), "\n".join(errors)
    assert "Traceback" not in "".join(errors)
    with closing(sqlite3.connect(tmp_path / ".bus/prefect.db")) as database:  # Two registrations of blocks may collide.
        assert database.execute("SELECT count(*) FROM block_type").fetchone() == (0,)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    assert statuses(connect("it's <new>"), "job") == ["FINISHED"] * 4


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_stops_the_study_with_one_message(tracker, sheet, monkeypatch):
    write = ArrayCache.write

    def write_to_a_full_disk(self, key, arrays):
        if self.folder.name == "embeddings":
            Path("/dev/full").write_bytes(b"embeddings")
        write(self, key, arrays)

    monkeypatch.setattr(ArrayCache, "write", write_to_a_full_disk)
    with pytest.raises(Halt, match="The disk is full"):
        run_study(config(sheet))
    assert statuses(tracker, "job") == ["FAILED"]
    monkeypatch.setattr(ArrayCache, "write", write)
    assert run_study(config(sheet)).comparison.failures.empty


@pytest.mark.parametrize(("variable", "path"), [("MLFLOW_TRACKING_URI", ""), ("PREFECT_API_URL", "/api")])
def test_a_server_that_is_not_there(tracker, variable, path):
    address = f"127.0.0.1:{free_port()}"
    result = bus("run", "--encoder", "hog", env=os.environ | {variable: f"http://me:secret@{address}{path}"})
    assert result.returncode == 2
    assert f"{address}{path} does not answer" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert "secret" not in result.stderr


def test_a_prefect_server_that_goes_away_in_a_study(tracker, sheet, tmp_path):
    study, port = config(sheet, folds=5), free_port()
    api = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_HOME": str(tmp_path / "prefect")}
    command = [BIN / "bus", "run", "--study", study_file(tmp_path, study)]
    with running(BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, env=api) as server:
        wait_for(lambda: answers(f"{api['PREFECT_API_URL']}/health"))
        with running(*command, env=api, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if line.startswith("Training"))
            server.kill()
            *progress, message = process.communicate(timeout=120)[1].splitlines()
    assert process.returncode == 2
    assert f"{port}/api does not answer" in message
    assert all(line.startswith("Training") for line in progress)
    assert statuses(tracker, "study") == ["FAILED"]
    run_study(study)
    assert statuses(tracker, "job") == ["FINISHED"] * 5
