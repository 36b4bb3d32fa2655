"""`bus ui`: the two servers and the deployments as child processes that end together."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import requests

from bus_core.cache.files import cache_dir
from bus_core.errors import BusError
from bus_core.tracking.store import artifact_root
from bus_core.tracking.tracker import connect_server
from bus_core.utils.progress import say
from flows.server import create_database

HOST = "127.0.0.1"
START_SECONDS = 180


def run_services(mlflow_port: int, prefect_port: int) -> None:
    """A server that MLFLOW_TRACKING_URI or PREFECT_API_URL already names is used, not started."""
    signal.signal(signal.SIGHUP if hasattr(signal, "SIGHUP") else signal.SIGTERM, signal.default_int_handler)
    tracker = connect_server(create=True)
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
        create_database()

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        children = {name: _start(stack, name, command, environment) for name, command in commands.items()}
        deadline = time.monotonic() + START_SECONDS
        while not all(map(_answers, health)):
            _watch(children)
            if time.monotonic() > deadline:
                raise BusError(
                    f"The servers did not start in {START_SECONDS} seconds. See the logs in {_log('').parent}."
                )
        children["deployments"] = _start(stack, "deployments", ["ml_project", "serve"], environment)
        say(
            f"MLflow:  {mlflow_ui}\nPrefect: {prefect_api.removesuffix('/api')}\n"
            f"Logs:    {_log('').parent}\nCtrl-C stops them."
        )
        while True:
            _watch(children)


def _address(port: int, option: str) -> list[str]:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise BusError(f"Port {port} is in use or not allowed. Choose another with {option}.") from None
    return ["--host", HOST, "--port", str(port)]


def _log(name: str) -> Path:
    return cache_dir() / "logs" / f"{name}.log"


def _start(stack: ExitStack, name: str, command: list[str], environment: dict[str, str]) -> psutil.Popen:
    _log(name).parent.mkdir(parents=True, exist_ok=True)
    with _log(name).open("wb") as log:
        # In a session of its own, Ctrl-C reaches only us, and we end the children in order.
        child = psutil.Popen(
            [sys.executable, "-m", *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    stack.callback(_stop, child)
    return child


def _stop(child: psutil.Popen) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not leave the rest running.
    family = []
    with suppress(psutil.NoSuchProcess):
        family = [child, *child.children(recursive=True)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                end(process)
        family = psutil.wait_procs(family, timeout=3)[1]


def _answers(url: str) -> bool:
    try:
        return requests.get(url, timeout=2).ok
    except requests.RequestException:
        return False


def _watch(children: dict[str, psutil.Popen]) -> None:
    time.sleep(0.5)
    for name, child in children.items():
        if child.poll() is not None:
            raise BusError(f"The process for {name} ended by itself. See {_log(name)}.")
