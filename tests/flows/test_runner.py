"""The public API and its runner, with and without Prefect."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import bus_core
from bus_core import BusError, run_study
from bus_core.study.worker import Worker
from bus_core.utils.environment import Environment
from bus_core.utils.folders import local_folder
from bus_core.utils.machine import listen
from tests.support import config


def python(code, *arguments, **options):
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    return result.stdout.strip()


def test_importing_loads_no_library_and_leaves_aws_alone():
    code = """
import os, sys, bus_core, flows
print({"numpy", "pydantic", "mlflow", "prefect"} & set(sys.modules), [n for n in os.environ if n.startswith("AWS")])
"""
    assert python(code, env={n: v for n, v in os.environ.items() if not n.startswith("AWS")}) == "set() []"


def test_every_public_name_is_there():
    assert [getattr(bus_core, name).__name__ for name in bus_core.__all__] == bus_core.__all__
    assert not hasattr(bus_core, "nonesuch")


def test_variables_are_read_on_each_use(monkeypatch):
    for device in ("cpu", "cuda:1"):
        monkeypatch.setenv("BUS_DEVICE", device)
        assert Environment().device == device


def test_a_study_from_a_file_into_the_home_folder(tracker, sheet, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path.home().mkdir()
    Path("~/study.yaml").expanduser().write_text(config(sheet, heads=["knn"]).model_dump_json())
    assert run_study("~/study.yaml", "~/report").page == tmp_path / "home/report/index.html"
    assert not Path("~").exists()
    assert "bus.flow" not in tracker.search(kind="study")[0].data.tags


def test_mistakes_are_refused_before_a_run_is_opened(tracker, sheet):
    Path("file").touch()
    for study, out, message in [
        (config(sheet), "file", "Cannot write the report to file"),
        (config(sheet), "file/below", "Cannot write the report"),
        ("nonesuch.yaml", None, "nonesuch.yaml"),
        ({"data": [sheet]}, None, "not a dict"),
    ]:
        with pytest.raises(BusError, match=message):
            run_study(study, out)
    assert not tracker.select("")


def test_a_failed_job_lets_the_others_finish(tracker, sheet, monkeypatch):
    run_job = Worker.run_job
    monkeypatch.setattr(Worker, "run_job", lambda self, job: run_job(self, job) if job.fold.number == 2 else 1 / 0)
    with pytest.raises(BusError):
        run_study(config(sheet, heads=["knn"]))
    assert [(run.info.run_name, run.info.status) for run in tracker.search(kind="job")] == [
        ("clinical fold 2", "FINISHED")
    ]


def test_our_servers_send_short_answers_without_waiting():
    with listen(0) as listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as connection:
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_both_runners_in_an_event_loop_with_a_new_prefect_database(tracker, sheet, tmp_path):
    code = """
import asyncio, pathlib, sys, psutil, bus_core

def replace(path, target, replace=pathlib.Path.replace):
    if pathlib.Path(target).suffix == ".db":
        print("open:", [file.path for file in psutil.Process().open_files() if path.name in file.path])
    return replace(path, target)

async def notebook():
    study = bus_core.StudyConfig(data=[sys.argv[1]], encoders=["clinical"], heads=["knn"], folds=2)
    print(bus_core.run_study(study).page.exists(), "prefect" in sys.modules)
    from flows.run import run_study
    print(run_study(study.model_copy(update={"heads": ["linear"], "name": "{braces}"})).page.exists())

pathlib.Path.replace = replace
asyncio.run(notebook())
"""
    home = tmp_path / "prøve? 100%41" / "prefect"
    home.parent.mkdir()
    printed = python(code, sheet, env=os.environ | {"PREFECT_HOME": str(home), "PREFECT_API_URL": ""})
    assert printed.splitlines() == ["True False", "open: []", "open: []", "True"]
    assert (local_folder() / "prefect.db").exists()
    assert not (home / "prefect.db").exists()
    assert not (tmp_path / "prøve").exists()
    assert ["bus.flow" in run.data.tags for run in tracker.search(kind="study")] == [True, False]
