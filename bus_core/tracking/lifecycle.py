"""Opens and closes runs, so that none stays RUNNING: not after an error, Ctrl-C or `kill -9`."""

import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil
from mlflow.entities import Run

from bus_core.cache.keys import code_version
from bus_core.errors import BusError
from bus_core.formats.run import FORMAT
from bus_core.tracking.tracker import Tracker, Unreachable

HEARTBEAT_SECONDS = 60
SILENCE_SECONDS = 600
"""How long a run on another machine may be silent before it counts as dead."""


@contextmanager
def open_run(tracker: Tracker, name: str, tags: Mapping[str, str], parent: str = "", adopt: str = "") -> Iterator[str]:
    """Yield the id of a new run with these `bus.*` tags, or of `adopt`, a run that `mlflow run` has opened."""
    client = tracker.client
    own = {"format": str(FORMAT), "code": code_version(), "owner": _owner(), "heartbeat": str(time.time()), **tags}
    all_tags = {f"bus.{key}": value for key, value in own.items()} | ({"mlflow.parentRunId": parent} if parent else {})
    with tracker.explaining():
        if adopt:
            tracker.log(adopt, tags=all_tags)
            client.update_run(adopt, status="RUNNING", name=name)
        run_id = adopt or client.create_run(tracker.experiment_id, tags=all_tags, run_name=name).info.run_id
    stop = threading.Event()
    threading.Thread(target=_beat, args=(tracker, run_id, stop), daemon=True).start()
    try:
        with tracker.explaining():
            yield run_id
            client.set_terminated(run_id)
    except Unreachable:
        raise  # The next study closes the run.
    except BaseException as error:
        with suppress(Exception):
            if parent:  # Only jobs: the errors of a study may name files.
                client.set_tag(run_id, "bus.reason", reason(error))
            client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            close_children(tracker, run_id)
        raise
    finally:
        stop.set()


def reason(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "it was interrupted"
    text = " ".join(str(error).split())[:500]
    return text if isinstance(error, BusError) else f"{type(error).__name__}: {text}"


def close_abandoned(tracker: Tracker, launcher: str = "") -> list[Run]:
    """Mark as KILLED the runs whose process is gone, and return them.

    `mlflow run` opens a run before our code starts. One that was killed that early has no owner, and is
    recognised by coming from the same project as `launcher`; were it alive after all, it would reopen itself.
    """
    running = {run.info.run_id: run for run in tracker.select("attributes.status = 'RUNNING'")}
    project = running[launcher].data.tags.get("mlflow.source.name") if launcher in running else None
    abandoned = []
    for run_id, run in running.items():
        tags = run.data.tags
        never_started = project and "bus.owner" not in tags and tags.get("mlflow.source.name") == project
        if run_id != launcher and (never_started or ("bus.owner" in tags and not _is_alive(tags))):
            tracker.client.set_terminated(run_id, "KILLED")
            close_children(tracker, run_id)
            abandoned.append(run)
    return abandoned


def close_children(tracker: Tracker, parent: str) -> None:
    """A worker that died or was cut off leaves its job's run open."""
    for run in tracker.select(f"attributes.status = 'RUNNING' and tags.`mlflow.parentRunId` = '{parent}'"):
        tracker.client.set_terminated(run.info.run_id, "KILLED")


def _owner() -> str:
    process = psutil.Process()
    return f"{socket.gethostname()} {process.pid} {process.create_time()}"


def _is_alive(tags: Mapping[str, str]) -> bool:
    host, pid, born = tags["bus.owner"].rsplit(" ", 2)
    if host != socket.gethostname():
        return time.time() - float(tags["bus.heartbeat"]) < SILENCE_SECONDS
    try:
        process = psutil.Process(int(pid))
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - float(born)) < 2
    except psutil.NoSuchProcess:
        return False


def _beat(tracker: Tracker, run_id: str, stop: threading.Event) -> None:
    while not stop.wait(HEARTBEAT_SECONDS):
        with suppress(Exception):  # The work itself reports a lost server.
            tracker.client.set_tag(run_id, "bus.heartbeat", str(time.time()))
