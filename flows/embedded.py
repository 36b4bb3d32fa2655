"""`bus ui`: the two servers and the deployments as child processes that end together."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import requests

from bus_core.errors import BusError, without_password
from bus_core.tracking.store import artifact_root
from bus_core.tracking.tracker import Tracker, connect_server
from bus_core.utils.folders import local_folder
from bus_core.utils.machine import HOST, listen
from bus_core.utils.progress import say
from flows.server import create_database
from flows.shutdown import stop


class Children:
    """Processes that end when this one does: flows/shutdown.py, which is one of them, ends the others."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.shutdown = self._open("shutdown", ["flows.shutdown"], subprocess.PIPE)

    def start(self, name: str, command: list[str]) -> None:
        assert self.shutdown.stdin
        self.shutdown.stdin.write(b"%d\n" % self._open(name, command, subprocess.DEVNULL).pid)

    def watch(self) -> None:
        time.sleep(0.5)
        for name, process in self.processes.items():
            if process.poll() is not None:
                last = _log(name).read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
                raise BusError(f"The process for {name} ended by itself. The last line of {_log(name)} is: {last}")

    def close(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not leave the rest running.
        self.shutdown.communicate()
        stop([psutil.Process(process.pid) for process in self.processes.values() if process.poll() is None])

    def _open(self, name: str, command: list[str], stdin: int) -> subprocess.Popen[bytes]:
        _log(name).parent.mkdir(parents=True, exist_ok=True)
        with _log(name).open("ab", buffering=0) as log:  # Failed flow runs point here, also after a restart.
            log.write(f"\n--- Started at {time.strftime('%Y-%m-%d %H:%M:%S')} ---\n".encode())
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", *command],  # Without -P, a user's flows.py would replace our package.
                bufsize=0,
                env=self.environment,
                cwd=local_folder() if name == "mlflow" else None,  # Its web server imports from there in any case.
                stdin=stdin,
                stdout=log,
                stderr=log,
                # Ctrl-C must reach only us, so that the children end in order: on POSIX, and on Windows.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        return self.processes[name]


def run_services(mlflow_port: int, prefect_port: int) -> None:
    """A server that MLFLOW_TRACKING_URI or PREFECT_API_URL already names is used, not started."""
    signal.signal(signal.SIGHUP if hasattr(signal, "SIGHUP") else signal.SIGTERM, signal.default_int_handler)
    tracker = connect_server(create=True)
    say(f"Starting the servers. Their logs are in {_log('').parent}.")
    mlflow_ui = tracker.uri if tracker.is_remote else f"http://{HOST}:{mlflow_port}"
    prefect_api = os.environ.get("PREFECT_API_URL") or f"http://{HOST}:{prefect_port}/api"
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": tracker.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "BUS_MLFLOW_UI": mlflow_ui,
        "PREFECT_API_URL": prefect_api,
        "PREFECT_SERVER_UI_API_URL": "/api",
    }
    commands, health = {}, []
    if not tracker.is_remote:
        store = ["--backend-store-uri", tracker.uri, "--default-artifact-root", artifact_root(tracker.uri)]
        commands["mlflow"] = ["mlflow", "server", *store, "--workers", "1", *_address(mlflow_port, "--mlflow-port")]
        health.append(f"{mlflow_ui}/health")
    if not os.environ.get("PREFECT_API_URL"):
        commands["prefect"] = ["prefect", "server", "start", *_address(prefect_port, "--prefect-port")]
        health.append(f"{prefect_api}/health")
        environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = create_database()

    with closing(Children(environment)) as children, suppress(KeyboardInterrupt):
        for name, command in commands.items():
            children.start(name, command)
        while not all(map(_answers, health)):
            children.watch()
        children.start("deployments", ["ml_project", "serve"])
        say(f"MLflow:  {_runs_page(tracker, mlflow_ui)}\nPrefect: {prefect_api.removesuffix('/api')}")
        say("Ctrl-C stops them.")
        while True:
            children.watch()


def _runs_page(tracker: Tracker, address: str) -> str:
    """The runs of the experiment that was used last. MLflow's first page is for language models, and lists no runs."""
    with tracker.explaining():
        experiments = [experiment.experiment_id for experiment in tracker.client.search_experiments()]
        latest = tracker.client.search_runs(experiments, max_results=1)
    experiment = latest[0].info.experiment_id if latest else "0"
    return f"{without_password(address).rstrip('/')}/#/experiments/{experiment}/runs?workflowType=machine_learning"


def _address(port: int, option: str) -> list[str]:
    listen(port, option).close()
    return ["--host", HOST, "--port", str(port)]


def _log(name: str) -> Path:
    return local_folder(create=True) / "logs" / f"{name}.log"


def _answers(url: str) -> bool:
    try:
        return requests.get(url, timeout=2).ok
    except requests.RequestException:
        return False
